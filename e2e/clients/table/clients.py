"""A driver's producers and consumers, as scenarios use them."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from table.driver import Driver, Json
from table.messages import Message, names
from table.servers import Server
from table.waiting import until

# Long enough that no message comes back during a scenario.
LONG_SECONDS = 600

# Gives a listener's or a checker's result. None holds the call until `release`.
Script = Callable[[Message], str | None]

_names = (f"n{n}" for n in itertools.count())
_naming = threading.Lock()
# A driver's reader must not write: both pipes could be full.
_answering = ThreadPoolExecutor(8)


def _new_name() -> str:
    with _naming:
        return next(_names)


class Client:
    def __init__(
        self, server: Server, driver: Driver, op: str, settings: Json, script: Script | None
    ) -> None:
        self.server = server
        self.driver, self.name, self.script = driver, _new_name(), script
        # What its listener or checker was called with, in order.
        self.calls: list[Message] = []
        self._held: list[int] = []
        self._closing: Future[Json] | None = None
        self._lock = threading.Lock()
        driver.listeners[self.name] = self._on_event
        self.call(op, **settings)

    def call(self, op: str, **fields: object) -> Json:
        return self.driver.call(op, client=self.name, **fields)

    def _on_event(self, event: Json) -> None:
        message = Message.from_json(event["message"], self.server.own_properties)
        with self._lock:
            assert self.script
            result = self.script(message)
            self.calls.append(message)
            if result is None:
                self._held.append(event["call"])
            else:
                _answering.submit(self.driver.begin, "answer", call=event["call"], result=result)

    def await_calls(self, count: int) -> list[Message]:
        until(lambda: f"{count} calls, after {names(self.calls)}", lambda: len(self.calls) >= count)
        return list(self.calls)

    def release(self, result: str) -> None:
        """Gives this result to the calls that are held, and to all later ones."""
        with self._lock:
            self.script = lambda _: result
            held, self._held = self._held, []
        for call in held:
            self.driver.begin("answer", call=call, result=result)

    def begin_close(self) -> Future[Json]:
        self._closing = self._closing or self.driver.begin("close", client=self.name)
        return self._closing

    def close(self) -> None:
        until("the client to close", self.begin_close().done)
        self.begin_close().result()


@dataclass
class Half:
    producer: "Producer"
    message: Message
    transaction: str

    def commit(self) -> None:
        self.producer.call("commit", transaction=self.transaction)

    def rollback(self) -> None:
        self.producer.call("rollback", transaction=self.transaction)


class Producer(Client):
    def send(self, message: Message, transaction: str | None = None) -> Message:
        receipt = self.call("send", message=message.to_json(), transaction=transaction)
        message.message_id = receipt["message_id"]
        message.recall_handle = receipt.get("recall_handle")
        return message

    def send_batch(self, messages: list[Message]) -> None:
        receipt = self.call("send_batch", messages=[each.to_json() for each in messages])
        for message, message_id in zip(messages, receipt["message_ids"], strict=True):
            message.message_id = message_id

    def send_half(self, message: Message) -> Half:
        transaction = _new_name()
        return Half(self, self.send(message, transaction), transaction)

    def recall(self, message: Message) -> str:
        receipt = self.call("recall", topic=message.topic, recall_handle=message.recall_handle)
        return str(receipt["message_id"])


class SimpleConsumer(Client):
    def poll(self, invisible: int = LONG_SECONDS, most: int = 32) -> list[Message]:
        reply = self.call("receive", max=most, invisible_ms=invisible * 1000)
        return [Message.from_json(each, self.server.own_properties) for each in reply["messages"]]

    def receive(
        self, count: int, invisible: int = LONG_SECONDS, ack: bool = False, most: int = 32
    ) -> list[Message]:
        """Polls until at least `count` messages have come."""
        received: list[Message] = []

        def has_enough() -> bool:
            for message in self.poll(invisible, most):
                received.append(message)
                if ack:
                    self.ack(message)
            return len(received) >= count

        until(lambda: f"{count} messages, after {names(received)}", has_enough)
        return received

    def drain(self, count: int) -> list[Message]:
        """Receives and acknowledges `count` messages, and whatever one more poll brings."""
        return self.receive(count, ack=True) + self.poll()

    def ack(self, message: Message) -> None:
        self.call("ack", receipt=message.receipt)

    def change_invisible(self, message: Message, seconds: int) -> None:
        self.call("change_invisible", receipt=message.receipt, invisible_ms=seconds * 1000)
