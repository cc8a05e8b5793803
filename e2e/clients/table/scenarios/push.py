"""PushConsumer."""

import time

from table.clients import LONG_SECONDS
from table.differences import Difference
from table.matrix import scenario
from table.messages import Message, contents, message, names
from table.stage import Stage
from table.waiting import until

# halfmq's first lease on a pushed message lasts 10 s. Before that ends it is renewed, again and
# again, for 30 s at a time.
FIRST_LEASE_SECONDS = 10
RENEWED_LEASE_SECONDS = 30


def hold(_: Message) -> None:
    return None


@scenario("push")
def push(stage: Stage) -> None:
    """Three consumers share a group's messages, each delivered once. Another group gets all."""
    topic, group = stage.topic(), stage.group()
    sharing = [stage.push(topic, group) for _ in range(3)]
    other, producer = stage.push(topic), stage.producer(topic)
    sent: list[Message] = []

    def all_have_a_share() -> bool:
        sent.append(producer.send(message(topic, f"event-{len(sent)}")))
        return len(sent) >= 30 and all(consumer.calls for consumer in sharing)

    def shared() -> list[Message]:
        return [each for consumer in sharing for each in consumer.calls]

    until("each consumer to get a message", all_have_a_share)
    until("the group to get every message", lambda: len(shared()) >= len(sent))
    other.await_calls(len(sent))
    time.sleep(FIRST_LEASE_SECONDS + 2)

    assert contents(shared()) == contents(sent)
    assert contents(other.calls) == contents(sent)
    assert {each.attempt for each in shared()} == {1}


@scenario("push")
def slow_listener(stage: Stage) -> None:
    """A listener keeps its message for 40 s, and then its acknowledgement counts."""
    topic = stage.topic("fifo")
    producer, groups = stage.producer(topic), [stage.group(), stage.group(fifo=True)]
    plain, fifo = (stage.push(topic, group, hold) for group in groups)
    producer.send(message(topic, "slow", group="订单🧾"))
    plain.await_calls(1)
    fifo.await_calls(1)
    plain_rival, fifo_rival = (stage.push(topic, group) for group in groups)

    time.sleep(FIRST_LEASE_SECONDS + RENEWED_LEASE_SECONDS)
    assert names(plain.calls + plain_rival.calls) == ["slow"]

    # Only an acknowledgement that counts lets the next message through.
    fifo.release("success")
    producer.send(message(topic, "next", group="订单🧾"))
    until("the next message", lambda: "next" in names(fifo.calls + fifo_rival.calls))
    assert names(fifo.calls + fifo_rival.calls) == ["slow", "next"]


@scenario("push")
def killed_consumer(stage: Stage) -> None:
    """The messages of a killed process go to another consumer before their leases end."""
    topic, group, doomed = stage.topic(), stage.group(), stage.spare_driver()
    first, producer = stage.push(topic, group, hold, driver=doomed), stage.producer(topic)
    sent = [producer.send(message(topic, f"event-{n}")) for n in range(4)]
    first.await_calls(len(sent))
    heir = stage.push(topic, group)
    time.sleep(FIRST_LEASE_SECONDS)

    lease_end = time.time() + stage.server.least_lease
    doomed.kill()

    returned = stage.expected(Difference.KILLED_CONSUMER, halfmq=sent, upstream=[])
    heir.await_calls(len(returned))
    time.sleep(stage.server.lateness)
    assert contents(heir.calls) == contents(returned)
    assert [each.attempt for each in heir.calls] == [2] * len(returned)
    assert all(each.received_at < lease_end for each in heir.calls)


@scenario("push")
def closed_consumer(stage: Stage) -> None:
    """A consumer that has closed takes no more messages from its group."""
    topic, group = stage.topic(), stage.group()
    first, producer = stage.push(topic, group), stage.producer(topic)
    producer.send(message(topic, "before"))
    first.await_calls(1)
    # Lets its acknowledgement leave, which not every client waits for.
    time.sleep(2)
    first.close()

    sent = [producer.send(message(topic, f"after-{n}")) for n in range(8)]

    received = stage.push(topic, group).await_calls(len(sent))
    assert contents(received) == contents(sent)
    assert {each.attempt for each in received} == {1}


@scenario("push", "close_in_retry")
def closed_in_retry(stage: Stage) -> None:
    """A FIFO consumer that closes gives back the message that it was going to try again."""
    topic, group = stage.topic("fifo"), stage.group(fifo=True, backoff=[LONG_SECONDS])
    first = stage.push(topic, group, lambda _: "failure")
    sent = stage.producer(topic).send(message(topic, "unfinished", group="订单🧾"))
    first.await_calls(1)
    heir = stage.push(topic, group)
    time.sleep(FIRST_LEASE_SECONDS)
    assert heir.calls == []

    # Java says goodbye, and then blocks until the attempt would have been due.
    first.begin_close()
    lease_end = time.time() + stage.server.least_lease

    assert contents(heir.await_calls(1)) == contents([sent])
    assert heir.calls[0].received_at < lease_end
