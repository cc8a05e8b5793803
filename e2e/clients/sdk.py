"""Small helpers around the official Python client."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rocketmq import Message, Producer, SimpleConsumer, Transaction, TransactionChecker

from nodes import DEADLINE_SECONDS

# Long enough that no message comes back during a test.
INVISIBLE_SECONDS = 600


def message(topic: str, key: str, tag: str = "created", **properties: str) -> Message:
    """A message that `key` identifies, with a body that is not UTF-8 and text that is not ASCII."""
    built = Message()
    built.topic = topic
    built.body = key.encode() + bytes(range(256))
    built.tag = tag
    # The setter adds a key.
    built.keys = key
    built.keys = "订单"
    for name, value in {"key": key, "note": 'größe = "1"; 大', **properties}.items():
        built.add_property(name, value)
    return built


def contents(messages: list[Message]) -> list[tuple[Any, ...]]:
    """Everything that must reach a consumer or checker intact, in an order fit for comparing."""
    return sorted(
        (m.message_id, m.topic, m.body, m.tag, sorted(m.keys), sorted(m.properties.items()))
        + (m.corrupted,)
        for m in messages
    )


@dataclass
class Half:
    message: Message
    transaction: Transaction
    transaction_id: str


def send_half(producer: Producer, topic: str, key: str, **properties: str) -> Half:
    sent, transaction = message(topic, key, **properties), producer.begin_transaction()
    return Half(sent, transaction, producer.send(sent, transaction).transaction_id)


@dataclass
class Check:
    message: Message
    monotonic_seconds: float


class Checker(TransactionChecker):  # type: ignore[misc]
    """Answers by message key, and records each check. A key with no answer gets silence."""

    def __init__(self, answers: Mapping[str, int]) -> None:
        self.answers = answers
        self.checks: defaultdict[str, list[Check]] = defaultdict(list)

    def check(self, message: Message) -> int:
        key = message.properties["key"]
        self.checks[key].append(Check(message, time.monotonic()))
        # The client sends nothing when its checker raises.
        return self.answers[key]


def receive(consumer: SimpleConsumer, count: int, invisible: int = INVISIBLE_SECONDS) -> list[Any]:
    """Polls until at least `count` messages have come."""
    received: list[Message] = []
    deadline = time.monotonic() + DEADLINE_SECONDS
    while len(received) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"received {len(received)} of {count} messages")
        received += consumer.receive(32, invisible)
    return received


def drain(consumer: SimpleConsumer, at_least: int = 0) -> list[Any]:
    """Receives and acknowledges `at_least` messages, and then more until a poll is empty."""
    received = receive(consumer, at_least)
    while more := consumer.receive(32, INVISIBLE_SECONDS):
        received += more
    for each in received:
        consumer.ack(each)
    return received
