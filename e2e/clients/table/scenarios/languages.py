"""Messages from the producers of all chosen languages, to a consumer of the one under test."""

import random

from table.matrix import scenario
from table.messages import contents, message, names
from table.stage import Stage


@scenario()
def any_text(stage: Stage) -> None:
    """From every language: Chinese and emoji in body, keys, tag, properties and message group."""
    topic = stage.topic("fifo")
    sent = [
        stage.producer(topic, driver=driver).send(message(topic, name, group=f"顾客🙂{name}"))
        for name, driver in stage.drivers.items()
    ]

    consumer = stage.simple(topic, stage.group(fifo=True), only=("tag", "已付款💰"))
    assert contents(consumer.drain(len(sent))) == contents(sent)


@scenario()
def largest_body(stage: Stage) -> None:
    """From every language: 4 MiB, or the most that both clients can take."""
    topic = stage.topic()
    sent = []
    for name, driver in stage.drivers.items():
        size = min(driver.client.max_body_bytes, stage.driver.client.max_body_bytes)
        large = message(topic, name, body=random.Random(name).randbytes(size))
        sent.append(stage.producer(topic, driver=driver).send(large))

    assert contents(stage.simple(topic, poll=10).drain(len(sent))) == contents(sent)


@scenario()
def shared_order(stage: Stage) -> None:
    """From every language in turn: a message group stays in order, though their hashes differ."""
    topic = stage.topic("fifo")
    producers = {name: stage.producer(topic, driver=each) for name, each in stage.drivers.items()}
    groups = [f"订单🧾{n}" for n in range(4)]
    sent = [
        producer.send(message(topic, f"{n}-{turn}-{name}", group=group))
        for turn in range(3)
        for name, producer in producers.items()
        for n, group in enumerate(groups)
    ]

    received = stage.simple(topic, stage.group(fifo=True)).drain(len(sent))
    assert contents(received) == contents(sent)
    for group in groups:
        in_order = names(each for each in sent if each.message_group == group)
        assert names(each for each in received if each.message_group == group) == in_order
