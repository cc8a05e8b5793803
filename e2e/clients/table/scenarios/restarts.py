"""Servers that are killed under running clients."""

import time

from table.clients import Producer
from table.driver import ClientError
from table.matrix import scenario
from table.messages import Message, contents, in_seconds, message, names
from table.stage import Stage
from table.waiting import until


def send_when_back(producer: Producer, topic: str, name: str) -> Message:
    """A client's calls fail until its channel has reconnected."""

    def send() -> Message | None:
        try:
            return producer.send(message(topic, name))
        except ClientError:
            time.sleep(0.5)
            return None

    return until("a send to succeed", send)


@scenario(alone=True)
def broker_restart(stage: Stage) -> None:
    """Messages, acks, attempts, invisible times, timers and halves outlive killed brokers."""
    topic, delayed, halves = stage.topic(), stage.topic("delay"), stage.topic("transaction")
    answer = "unknown"
    producer = stage.producer(topic, delayed, halves, checker=lambda _: answer)
    consumer, short = stage.simple(topic), stage.server.min_invisible

    def send_and_receive(name: str, invisible: int) -> Message:
        producer.send(message(topic, name))
        [received] = consumer.receive(1, invisible)
        return received

    consumer.ack(send_and_receive("acked", max(short, 5)))
    send_and_receive("in-flight", 600)
    retried = send_and_receive("retried", short)
    assert [each.attempt for each in consumer.receive(1, short)] == [2]
    unread = producer.send(message(topic, "unread"))
    half = producer.send_half(message(halves, "half")).message
    due = in_seconds(stage.server.save_delay + 5)
    timer = producer.send(message(delayed, "timer", deliver_at=due))
    time.sleep(stage.server.save_delay)

    stage.server.crash_brokers()

    answer = "commit"
    after = send_when_back(producer, topic, "after")
    fired = stage.simple(delayed).drain(1)
    assert contents(fired) == contents([timer])
    assert fired[0].received_at >= due
    assert contents(stage.simple(halves).drain(1)) == contents([half])
    received = consumer.drain(3)
    assert contents(received) == contents([retried, unread, after])
    assert {m.name: m.attempt for m in received} == {"retried": 3, "unread": 1, "after": 1}


@scenario("push", alone=True)
def push_restart(stage: Stage) -> None:
    """A producer and a push consumer carry on after the brokers, and the node they dial, die."""
    topic = stage.topic()
    producer, consumer = stage.producer(topic), stage.push(topic)
    producer.send(message(topic, "before"))
    consumer.await_calls(1)

    stage.server.crash_brokers()
    send_when_back(producer, topic, "second")
    until("a delivery after the brokers' restart", lambda: "second" in names(consumer.calls))

    stage.server.crash_gateway()
    send_when_back(producer, topic, "third")
    until("a delivery after the gateway's restart", lambda: "third" in names(consumer.calls))
