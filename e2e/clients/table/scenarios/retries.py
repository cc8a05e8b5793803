"""Attempts, back-off and dead letters."""

import time
from dataclasses import replace
from itertools import pairwise

from table.differences import Difference
from table.matrix import scenario
from table.messages import Message, contents, message, names
from table.stage import Stage
from table.waiting import until


def assert_dead_letter(stage: Stage, group: str, sent: Message, upstream_attempt: int) -> None:
    topic = f"%DLQ%{group}"
    stage.server.await_topic(topic)
    received = stage.simple(topic).drain(1)
    assert contents(received) == contents([replace(sent, topic=topic)])
    assert received[0].attempt == stage.expected(
        Difference.DEAD_LETTER_ATTEMPT, halfmq=1, upstream=upstream_attempt
    )


def fail_poison(each: Message) -> str:
    return "failure" if each.name == "poison" else "success"


@scenario("push")
def dead_letter_push(stage: Stage) -> None:
    """A failing message returns after each step of the back-off, then goes to `%DLQ%group`."""
    backoff = (1, 3)
    topic, group = stage.topic(), stage.group(attempts=3, backoff=backoff)
    producer, consumer = stage.producer(topic), stage.push(topic, group, fail_poison)
    poison, fine = (producer.send(message(topic, name)) for name in ("poison", "fine"))

    consumer.await_calls(4)
    assert_dead_letter(stage, group, poison, upstream_attempt=5)

    assert contents(consumer.calls) == contents([fine, poison, poison, poison])
    attempts = [each for each in consumer.calls if each.name == "poison"]
    assert [each.attempt for each in attempts] == [1, 2, 3]
    for (earlier, later), step in zip(pairwise(attempts), backoff, strict=True):
        assert later.received_at - earlier.received_at >= step


@scenario("push")
def dead_letter_fifo(stage: Stage) -> None:
    """A failing FIFO message goes to `%DLQ%group`, and only then does its message group go on."""
    topic, group = stage.topic("fifo"), stage.group(fifo=True, attempts=3)
    producer, consumer = stage.producer(topic), stage.push(topic, group, fail_poison)
    poison, _ = (producer.send(message(topic, name, group="订单🧾")) for name in ("poison", "next"))

    until("the next message", lambda: "next" in names(consumer.calls))
    assert_dead_letter(stage, group, poison, upstream_attempt=2)

    assert names(consumer.calls) == ["poison", "poison", "poison", "next"]


@scenario()
def dead_letter_simple(stage: Stage) -> None:
    """A message that a SimpleConsumer never acknowledges goes to `%DLQ%group`."""
    topic, group = stage.topic(), stage.group(attempts=2)
    consumer, invisible = stage.simple(topic, group), stage.server.min_invisible
    poison = stage.producer(topic).send(message(topic, "poison"))

    assert [each.attempt for each in consumer.receive(2, invisible)] == [1, 2]
    time.sleep(invisible + stage.server.lateness)

    # The receive that would have been the third attempt moves it.
    assert consumer.poll() == []
    assert_dead_letter(stage, group, poison, upstream_attempt=4)


@scenario(raw=True)
def default_backoff(stage: Stage) -> None:
    """By default a group has 17 attempts, and back-off steps from 1 s to 2 h."""
    group = stage.name("group")
    stage.server.create_default_group(group)

    settings = stage.raw().introduce(group, "PUSH_CONSUMER")

    minutes = [*range(1, 11), 20, 30, 60, 120]
    steps = [step.seconds for step in settings.backoff_policy.customized_backoff.next]
    assert steps == [1, 5, 10, 30, *(60 * each for each in minutes)]
    assert settings.backoff_policy.max_attempts == 17
    assert not settings.subscription.fifo
    assert settings.subscription.receive_batch_size == 32
    assert settings.subscription.long_polling_timeout.seconds == stage.expected(
        Difference.PUSH_POLL, halfmq=5, upstream=20
    )
