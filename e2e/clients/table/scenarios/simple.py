"""SimpleConsumer."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

from table.clients import LONG_SECONDS
from table.differences import Difference
from table.matrix import scenario
from table.messages import contents, message
from table.stage import Stage, outcome

# Time enough to act on a message that was just received, on a slow machine too.
AMPLE_SECONDS = 5


@scenario()
def simple(stage: Stage) -> None:
    """A message returns after each invisible time, one attempt higher, until it is acknowledged."""
    topic = stage.topic()
    consumer, short = stage.simple(topic), stage.server.min_invisible
    ample = max(short, AMPLE_SECONDS)
    sent = stage.producer(topic).send(message(topic, "retried"))

    before = time.time()
    deliveries = consumer.receive(2, short) + consumer.receive(1, ample, ack=True)

    assert contents(deliveries) == contents([sent] * 3)
    assert [each.attempt for each in deliveries] == [1, 2, 3]
    assert deliveries[1].received_at >= before + short
    assert deliveries[2].received_at >= before + 2 * short
    time.sleep(ample + stage.server.lateness)
    assert consumer.poll() == []


@scenario("change_invisible")
def change_invisible(stage: Stage) -> None:
    """The invisible time can be extended, and cut short."""
    topic = stage.topic()
    consumer, ample = stage.simple(topic), max(stage.server.min_invisible, AMPLE_SECONDS)
    sent = stage.producer(topic).send(message(topic, "slow"))
    [first] = consumer.receive(1, ample)

    consumer.change_invisible(first, LONG_SECONDS)
    time.sleep(ample + stage.server.lateness)
    assert consumer.poll() == []

    before = time.time()
    consumer.change_invisible(first, 2)
    [second] = consumer.receive(1)
    assert contents([second]) == contents([sent])
    assert second.attempt == 2
    assert second.received_at >= before + 2


@scenario()
def long_poll(stage: Stage) -> None:
    """A poll waits while there is nothing, and ends with a message that is sent meanwhile."""
    topic = stage.topic()
    # On halfmq this poll outlasts the runner's deadline, so only a wake-up ends it in time.
    producer, consumer = stage.producer(topic), stage.simple(topic, poll=60)

    with ThreadPoolExecutor() as thread:
        poll = thread.submit(consumer.poll)
        assert not wait([poll], timeout=2).done
        sent = producer.send(message(topic, "awaited"))

        assert contents(poll.result()) == contents([sent])


@scenario()
def late_ack(stage: Stage) -> None:
    """An acknowledgement after the invisible time still counts."""
    topic = stage.topic()
    consumer, short = stage.simple(topic), stage.server.min_invisible
    sent = stage.producer(topic).send(message(topic, "late"))
    [first] = consumer.receive(1, short)
    time.sleep(short + 1)

    assert outcome(lambda: consumer.ack(first)) == stage.expected(
        Difference.LATE_ACK, halfmq="OK", upstream="INVALID_RECEIPT_HANDLE"
    )
    again = stage.expected(Difference.LATE_ACK, halfmq=[], upstream=[sent])
    assert contents(consumer.drain(len(again))) == contents(again)
