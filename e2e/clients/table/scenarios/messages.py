"""Normal messages."""

import gzip
from dataclasses import replace

from table.matrix import scenario
from table.messages import contents, message, names
from table.stage import Stage


@scenario(alone=True)
def normal(stage: Stage) -> None:
    """With every setting at its default, each of two groups gets each message once."""
    stage.request_timeout_ms = None
    topic = stage.topic()
    producer = stage.producer(topic)
    sent = [producer.send(message(topic, f"event-{n}")) for n in range(39)]
    sent.append(producer.send(message(topic, "untagged", tag=None)))

    for _ in range(2):
        received = stage.simple(topic).drain(len(sent))
        assert contents(received) == contents(sent)
        assert {each.attempt for each in received} == {1}


@scenario("batch")
def batch(stage: Stage) -> None:
    """Each message of a batch arrives under its own id, and a FIFO batch in order."""
    topic, ordered = stage.topic(), stage.topic("fifo")
    producer = stage.producer(topic, ordered)
    sent = [message(topic, f"event-{n}") for n in range(8)]
    steps = [message(ordered, f"step-{n}", group="订单🧾") for n in range(8)]
    producer.send_batch(sent)
    producer.send_batch(steps)

    assert contents(stage.simple(topic).drain(len(sent))) == contents(sent)
    received = stage.simple(ordered, stage.group(fifo=True)).drain(len(steps))
    assert names(received) == names(steps)


@scenario()
def gzip_body(stage: Stage) -> None:
    """A body that was sent compressed, by raw gRPC, arrives as the original."""
    topic = stage.topic()
    original = message(topic, "compressed", body="压缩 🗜 ".encode() * 10_000)
    compressed = replace(original, body=gzip.compress(original.body))
    assert stage.raw().send(compressed, body_encoding="GZIP") == "OK"
    original.message_id = compressed.message_id

    assert contents(stage.simple(topic).drain(1)) == contents([original])


@scenario("namespace")
def namespaces(stage: Stage) -> None:
    """Clients work in a namespace, which does not isolate: a topic is the same in all of them."""
    topic = stage.topic()
    stage.namespace = "shop"
    sent = [stage.producer(topic).send(message(topic, "from-shop"))]
    stage.namespace = None
    sent.append(stage.producer(topic).send(message(topic, "from-nowhere")))

    for stage.namespace in ("shop", "bank", None):
        assert contents(stage.simple(topic).drain(2)) == contents(sent)
