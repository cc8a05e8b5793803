"""The official Python client's normal messages and SimpleConsumer, on `halfmq standalone`."""

import time

import pytest

from nodes import DEADLINE_SECONDS
from sdk import INVISIBLE_SECONDS, contents, drain, message, receive

TOPIC = "events"


@pytest.fixture
def send(start_producer):
    producer = start_producer(TOPIC)

    def send_one(key, tag="created", body=None):
        sent = message(TOPIC, key, tag)
        if body:
            sent.body = body
        assert producer.send(sent).message_id == sent.message_id
        return sent

    return send_one


def test_each_group_gets_every_message(send, start_consumer):
    sent = [send(f"event-{n}") for n in range(40)]

    for group in ("billing", "shipping"):
        received = drain(start_consumer(TOPIC, group=group), len(sent))
        assert contents(received) == contents(sent)
        assert {each.delivery_attempt for each in received} == {1}


def test_the_largest_body_arrives_intact(send, start_consumer):
    sent = send("large", body=bytes(range(256)) * 16 * 1024)

    assert contents(receive(start_consumer(TOPIC), 1)) == contents([sent])


def test_a_waiting_poll_gets_a_new_message(send, start_consumer):
    # The poll outlasts the deadline below, so only a wake-up can end it in time.
    consumer = start_consumer(TOPIC, await_duration=2 * DEADLINE_SECONDS)
    poll = consumer.receive_async(1, INVISIBLE_SECONDS)
    with pytest.raises(TimeoutError):
        poll.result(timeout=0.5)

    sent = send("awaited")

    assert contents(poll.result(timeout=DEADLINE_SECONDS)) == contents([sent])


def test_a_tag_filter_selects_whole_tags(send, start_consumer):
    sent = {tag: send(tag, tag) for tag in ("paid", "unpaid", "shipped", "paid-twice")}

    received = drain(start_consumer(TOPIC, "paid || shipped"), 2)

    assert contents(received) == contents([sent["paid"], sent["shipped"]])


def test_a_message_returns_until_it_is_acknowledged(send, start_consumer):
    sent = send("retried")
    consumer = start_consumer(TOPIC)

    before_receive = time.monotonic()
    deliveries = [*receive(consumer, 1, invisible=1), *receive(consumer, 1, invisible=1)]
    deliveries += receive(consumer, 1, invisible=2)
    assert time.monotonic() - before_receive >= 2
    assert [each.delivery_attempt for each in deliveries] == [1, 2, 3]
    assert contents(deliveries) == contents([sent] * 3)

    consumer.ack(deliveries[-1])
    # This poll outlasts the invisible time.
    assert drain(start_consumer(TOPIC, await_duration=3)) == []


def test_invisibility_can_be_extended_and_cut_short(send, start_consumer):
    sent = send("slow")
    consumer = start_consumer(TOPIC)
    [first] = receive(consumer, 1, invisible=2)

    consumer.change_invisible_duration(first, INVISIBLE_SECONDS)
    assert drain(start_consumer(TOPIC, await_duration=3)) == []

    consumer.change_invisible_duration(first, 1)
    [second] = receive(consumer, 1)
    assert contents([second]) == contents([sent])
    assert second.delivery_attempt == 2
