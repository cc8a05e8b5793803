"""Delayed messages and their recall."""

from table.differences import Difference
from table.matrix import scenario
from table.messages import contents, in_seconds, message
from table.stage import Stage, outcome
from table.waiting import sleep_until

DAY = 24 * 3600


@scenario()
def delay(stage: Stage) -> None:
    """A delayed message is never early, and shows its time. One from the past is delivered."""
    topic = stage.topic("delay")
    producer, consumer = stage.producer(topic), stage.simple(topic)
    producer.send(message(topic, "in-an-hour", deliver_at=in_seconds(3600)))
    times = {"last": in_seconds(6), "first": in_seconds(3), "past": in_seconds(-3600)}
    sent = [producer.send(message(topic, name, deliver_at=at)) for name, at in times.items()]

    received = consumer.drain(len(sent))

    assert contents(received) == contents(sent)
    for each in received:
        assert each.received_at >= times[each.name]
        assert each.deliver_at_ms == times[each.name] * 1000


@scenario("recall")
def recall(stage: Stage) -> None:
    """A recalled message is never delivered, and its neighbour is."""
    topic = stage.topic("delay")
    producer, consumer = stage.producer(topic), stage.simple(topic)
    due = in_seconds(10)
    recalled = producer.send(message(topic, "recalled", deliver_at=due))
    assert producer.recall(recalled) == recalled.message_id
    kept = producer.send(message(topic, "kept", deliver_at=due))

    sleep_until(due)
    assert contents(consumer.drain(1)) == contents([kept])
    assert outcome(lambda: producer.recall(kept)) == stage.expected(
        Difference.BAD_RECALL, halfmq="PRECONDITION_FAILED", upstream="INTERNAL_SERVER_ERROR"
    )


@scenario(raw=True)
def longest_delay(stage: Stage) -> None:
    """A delay of up to a year is taken, and a longer one refused."""
    topic, raw = stage.topic("delay"), stage.raw()

    def send(seconds: int) -> str:
        return raw.send(message(topic, "far", deliver_at=in_seconds(seconds)))

    assert send(DAY - 60) == "OK"
    assert send(364 * DAY) == stage.expected(
        Difference.LONGEST_DELAY, halfmq="OK", upstream="ILLEGAL_DELIVERY_TIME"
    )
    assert send(367 * DAY) == "ILLEGAL_DELIVERY_TIME"
