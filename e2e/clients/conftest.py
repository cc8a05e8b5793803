"""Fixtures: a fresh halfmq for each test, and official clients with their default settings."""

import os
from contextlib import ExitStack
from unittest import mock

import pytest

from nodes import CHECKED_TOPIC, REPO, UNCHECKED_TOPIC, Deployment, Node, node_config

# On import, the client opens a log file under $HOME/logs.
with mock.patch.dict(os.environ, HOME=str(REPO / ".cache")):
    from rocketmq import (
        ClientConfiguration,
        Credentials,
        FilterExpression,
        Producer,
        SimpleConsumer,
    )
    from rocketmq.v5.util import Misc

# The client finds its own address by connecting a UDP socket to a public one. Filling in its
# cache keeps these tests on loopback.
Misc._Misc__LOCAL_IP = "127.0.0.1"


def pytest_addoption(parser):
    add = parser.getgroup("scenario table").addoption
    add("--languages", default="java,python", help="the clients to run it with, comma-separated")
    add("--at-once", type=int, default=10, help="how many of its cells run at a time")
    add("--upstream", action="store_true", help="run it on Apache RocketMQ; see ./compare")


@pytest.fixture
def cleanup():
    """Unwinds in reverse, so that clients stop before the nodes they talk to."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def halfmq(request, tmp_path, cleanup):
    """`halfmq standalone`, or, given a shard count as its parameter, a nameserver and brokers."""

    def start(role, name, **cluster):
        node = Node(role, tmp_path / name, node_config(**cluster))
        cleanup.callback(node.stop)
        node.start()
        return node

    shards = getattr(request, "param", None)
    if shards is None:
        node = start("standalone", "standalone")
        deployment = Deployment(node, [node])
        deployment.wait_until_serving()
        return deployment

    nameserver = start("nameserver", "nameserver", shards=shards)
    cluster = {"shards": shards, "nameservers": [nameserver.addresses["cluster"]]}
    brokers = [start("broker", f"broker-{n}", shard=n, **cluster) for n in range(shards)]
    deployment = Deployment(nameserver, brokers)
    deployment.wait_until_serving()
    for topic in (UNCHECKED_TOPIC, CHECKED_TOPIC):
        deployment.cli("topic", "create", topic, "--type", "transaction")
    return deployment


@pytest.fixture
def start_producer(halfmq, cleanup):
    def start(topic, checker=None):
        producer = Producer(ClientConfiguration(halfmq.endpoint, Credentials()), [topic], checker)
        producer.startup()
        cleanup.callback(lambda: producer.is_running and producer.shutdown())
        return producer

    return start


@pytest.fixture
def start_consumer(halfmq, cleanup):
    def start(topic, *expression):
        configuration = ClientConfiguration(halfmq.endpoint, Credentials())
        subscription = {topic: FilterExpression(*expression)}
        consumer = SimpleConsumer(configuration, "billing", subscription, await_duration=1)
        consumer.startup()
        cleanup.callback(consumer.shutdown)
        return consumer

    return start
