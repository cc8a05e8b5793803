"""Tag and SQL filters."""

import time

from table.differences import Difference
from table.matrix import scenario
from table.messages import Message, contents, message, names
from table.stage import Stage, outcome


def send_orders(stage: Stage, topic: str) -> dict[str, Message]:
    producer = stage.producer(topic)
    orders = [
        message(topic, "small", tag="paid", amount="9", region="华东"),
        message(topic, "large", tag="paid", amount="100", region="华南"),
        message(topic, "unpaid", tag="unpaid", amount="50", region="华东"),
        message(topic, "twice", tag="paid-twice", amount="10"),
        message(topic, "shipped", tag="已发货🚚", region="west"),
        message(topic, "untagged", tag=None, amount="1000"),
    ]
    return {order.name: producer.send(order) for order in orders}


@scenario()
def tag_filter(stage: Stage) -> None:
    """`A || B` selects whole tags."""
    topic = stage.topic()
    sent = send_orders(stage, topic)

    received = stage.simple(topic, only=("tag", "paid || 已发货🚚")).drain(3)

    assert contents(received) == contents(sent[name] for name in ("small", "large", "shipped"))


@scenario()
def sql_filter(stage: Stage) -> None:
    """SQL selects by properties and tag. A missing property is unknown, also under `NOT`."""
    topic = stage.topic()
    send_orders(stage, topic)
    selections = {
        "amount BETWEEN 10 AND 100 AND TAGS <> 'unpaid'": ["large", "twice"],
        "region IN ('华东', 'west') OR amount >= 1000": ["shipped", "small", "unpaid", "untagged"],
        "NOT (amount > 10)": ["small", "twice"],
        "region IS NULL OR region STARTSWITH 'we'": ["shipped", "twice", "untagged"],
    }

    for expression, selected in selections.items():
        received = stage.simple(topic, only=("sql", expression)).drain(len(selected))
        assert sorted(names(received)) == selected, expression


@scenario()
def bad_sql_filter(stage: Stage) -> None:
    """A bad expression is refused, and the group loses no message by it."""
    topic, group = stage.topic(), stage.group()
    sent = stage.producer(topic).send(message(topic, "order", amount="1"))

    consumer = stage.simple(topic, group, only=("sql", "amount > > 1"))

    assert outcome(consumer.poll) == stage.expected(
        Difference.BAD_SQL, halfmq="ILLEGAL_FILTER_EXPRESSION", upstream="INTERNAL_SERVER_ERROR"
    )
    assert contents(stage.simple(topic, group).drain(1)) == contents([sent])


@scenario("push")
def push_filters(stage: Stage) -> None:
    """Push consumers filter by tag and by SQL too."""
    topic = stage.topic()
    by_tag = stage.push(topic, only=("tag", "paid"))
    by_sql = stage.push(topic, only=("sql", "amount >= 100"))
    send_orders(stage, topic)

    by_tag.await_calls(2)
    by_sql.await_calls(2)
    time.sleep(stage.server.lateness)

    assert sorted(names(by_tag.calls)) == ["large", "small"]
    assert sorted(names(by_sql.calls)) == ["large", "untagged"]
