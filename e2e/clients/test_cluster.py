"""What the official Python client sees of several processes behind one nameserver."""

import pytest
from rocketmq import ClientConfiguration, Credentials, Producer, TransactionResolution

from nodes import CHECKED_TOPIC, UNCHECKED_TOPIC, node_config, wait_for
from sdk import Checker, contents, drain, send_half


@pytest.mark.parametrize("halfmq", [1], indirect=True)
def test_halves_outlive_a_killed_broker(halfmq, start_producer, start_consumer):
    checker = Checker({"checked": TransactionResolution.COMMIT})
    producer = start_producer(UNCHECKED_TOPIC, checker)
    consumer = start_consumer(UNCHECKED_TOPIC)
    checked = send_half(producer, UNCHECKED_TOPIC, "checked")
    decided = send_half(producer, UNCHECKED_TOPIC, "decided")

    [broker] = halfmq.brokers
    broker.kill()
    assert not checker.checks
    # The broker returns on new ports, with a policy that makes the halves overdue.
    broker.config = node_config(UNCHECKED_TOPIC, **broker.config["cluster"])
    broker.start()
    halfmq.wait_until_serving()

    # This client takes minutes to open another stream, so the check came over the first one.
    wait_for("a check", lambda: checker.checks["checked"])
    decided.transaction.commit()
    assert contents(drain(consumer, 2)) == contents([checked.message, decided.message])
    assert halfmq.transactions("pending") == []


@pytest.mark.parametrize("halfmq", [2], indirect=True)
def test_every_shard_checks_and_delivers(halfmq, start_producer, start_consumer):
    # With this many, the odds that one shard gets no half are negligible.
    keys = [f"payment-{n}" for n in range(32)]
    checker = Checker(dict.fromkeys(keys, TransactionResolution.COMMIT))
    producer = start_producer(CHECKED_TOPIC, checker)
    sent = [send_half(producer, CHECKED_TOPIC, key).message for key in keys]

    assert contents(drain(start_consumer(CHECKED_TOPIC), len(sent))) == contents(sent)
    for broker in halfmq.brokers:
        labels = {"topic": CHECKED_TOPIC, "outcome": "committed"}
        assert sum(broker.samples("halfmq_transactions_total", **labels)) > 0


@pytest.mark.parametrize("halfmq", [1], indirect=True)
def test_the_endpoint_may_be_a_list_of_addresses(halfmq, start_consumer, cleanup):
    nodes = [halfmq.gateway, *halfmq.brokers]
    addresses = ";".join(node.addresses["grpc"] for node in nodes)
    producer = Producer(
        ClientConfiguration(addresses, Credentials()), [UNCHECKED_TOPIC], Checker({})
    )
    producer.startup()
    cleanup.callback(producer.shutdown)
    # The header is compressed, and so differs between the first request and later ones.
    halves = [send_half(producer, UNCHECKED_TOPIC, f"order-{n}") for n in range(100)]
    for half in halves:
        half.transaction.commit()

    sent = [half.message for half in halves]
    assert contents(drain(start_consumer(UNCHECKED_TOPIC), len(sent))) == contents(sent)
