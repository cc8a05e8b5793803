"""Order within a message group."""

import time

from table.clients import Producer
from table.differences import Difference
from table.matrix import scenario
from table.messages import Message, contents, message, names
from table.stage import Stage
from table.waiting import until


def send_others(producer: Producer, topic: str) -> list[Message]:
    """So many message groups that some share a shard, and so a queue, with any other."""
    return [producer.send(message(topic, f"other-{n}", group=f"other-{n}")) for n in range(12)]


@scenario()
def fifo_simple(stage: Stage) -> None:
    """A message that is not acknowledged comes again before the next of its message group."""
    topic = stage.topic("fifo")
    producer, consumer = stage.producer(topic), stage.simple(topic, stage.group(fifo=True))
    sent = [producer.send(message(topic, f"step-{n}", group="订单🧾")) for n in range(4)]

    received = consumer.receive(1, ack=True, most=1)
    received += consumer.receive(1, stage.server.min_invisible, most=1)
    received += consumer.receive(3, ack=True, most=1)

    assert names(received) == ["step-0", "step-1", "step-1", "step-2", "step-3"]
    assert [each.attempt for each in received] == [1, 1, 2, 1, 1]
    assert contents(received) == contents([*sent, sent[1]])
    assert set(received[0].added) == stage.expected(
        Difference.ADDED_PROPERTIES, halfmq=set(), upstream={"__SHARDINGKEY"}
    )


@scenario("push")
def fifo_push(stage: Stage) -> None:
    """Two push consumers keep each message group in order, through a failed attempt."""
    topic, group = stage.topic("fifo"), stage.group(fifo=True)
    seen: dict[str | None, list[str]] = {key: [] for key in "abc"}

    def listener(step: Message) -> str:
        history = seen[step.message_group]
        history.append(step.name)
        return "failure" if history == ["0", "1"] else "success"

    consumers = [stage.push(topic, group, listener) for _ in range(2)]
    producer = stage.producer(topic)
    for step in "0123":
        for key in seen:
            producer.send(message(topic, step, group=key))

    until(lambda: f"more than {seen}", lambda: sum(len(c.calls) for c in consumers) >= 15)
    assert seen == {key: ["0", "1", "1", "2", "3"] for key in "abc"}


@scenario()
def stuck_group_simple(stage: Stage) -> None:
    """A message in flight holds up its own message group, and no other in its queue."""
    topic = stage.topic("fifo", queues=1)
    producer, consumer = stage.producer(topic), stage.simple(topic, stage.group(fifo=True))
    producer.send(message(topic, "stuck", group="stuck"))
    [stuck] = consumer.receive(1)
    behind = producer.send(message(topic, "behind", group="stuck"))
    others = send_others(producer, topic)

    passing = stage.expected(Difference.STUCK_GROUP, halfmq=others, upstream=[])
    assert contents(consumer.drain(len(passing))) == contents(passing)

    consumer.ack(stuck)
    waiting = [each for each in [behind, *others] if each not in passing]
    assert contents(consumer.drain(len(waiting))) == contents(waiting)


@scenario("push")
def stuck_group_push(stage: Stage) -> None:
    """A listener that is stuck holds up its own message group, and no other in its queue."""
    topic = stage.topic("fifo", queues=1)
    producer = stage.producer(topic)
    consumer = stage.push(
        topic, stage.group(fifo=True), lambda each: None if each.name == "stuck" else "success"
    )
    stuck = producer.send(message(topic, "stuck", group="stuck"))
    consumer.await_calls(1)
    behind = producer.send(message(topic, "behind", group="stuck"))
    others = send_others(producer, topic)

    passing = stage.expected(Difference.STUCK_GROUP, halfmq=others, upstream=[])
    consumer.await_calls(1 + len(passing))
    time.sleep(stage.server.lateness)
    assert contents(consumer.calls) == contents([stuck, *passing])

    consumer.release("success")
    assert contents(consumer.await_calls(2 + len(others))) == contents([stuck, behind, *others])
