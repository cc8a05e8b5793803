"""Messages as scenarios send, receive and compare them."""

import base64
import hashlib
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from table.driver import Json


@dataclass
class Message:
    topic: str
    body: bytes = field(repr=False)
    tag: str | None
    keys: list[str]
    properties: dict[str, str]
    message_group: str | None = None
    deliver_at_ms: int | None = None
    # Known once it is sent.
    message_id: str = ""
    recall_handle: str | None = None
    # Known once it is received.
    attempt: int | None = None
    corrupted: bool = False
    receipt: str | None = None
    received_at: float = 0
    # The properties that the server has added, which `properties` leaves out.
    added: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.properties["name"]

    def to_json(self) -> Json:
        names = "topic", "tag", "keys", "properties", "message_group", "deliver_at_ms"
        fields = {name: getattr(self, name) for name in names}
        return {**fields, "body": base64.b64encode(self.body).decode()}

    @staticmethod
    def from_json(fields: Json, server_properties: set[str]) -> "Message":
        properties = fields["properties"]
        return Message(
            topic=fields["topic"],
            body=base64.b64decode(fields["body"]),
            tag=fields.get("tag") or None,
            keys=fields["keys"],
            properties={name: properties[name] for name in properties.keys() - server_properties},
            message_group=fields.get("message_group") or None,
            deliver_at_ms=fields.get("deliver_at_ms") or None,
            message_id=fields["message_id"],
            attempt=fields.get("attempt"),
            corrupted=bool(fields.get("corrupted")),
            receipt=fields.get("receipt"),
            received_at=time.time(),
            added={name: properties[name] for name in properties.keys() & server_properties},
        )


def message(
    topic: str,
    name: str,
    *,
    body: bytes | None = None,
    tag: str | None = "已付款💰",
    group: str | None = None,
    deliver_at: int | None = None,
    **properties: str,
) -> Message:
    """A message with Chinese and emoji in every text, and a body that is not all UTF-8."""
    return Message(
        topic=topic,
        body=f"{name} 你好，世界 👩‍👩‍👧".encode() + bytes(range(256)) if body is None else body,
        tag=tag,
        keys=[name, "订单🧾"],
        properties={"name": name, "备注📝": 'größe = "1"; 大 🚚', **properties},
        message_group=group,
        deliver_at_ms=deliver_at and deliver_at * 1000,
    )


def in_seconds(seconds: int) -> int:
    """A Unix time at least this far ahead, in the whole seconds that every client can send."""
    return math.ceil(time.time()) + seconds


def names(messages: Iterable[Message]) -> list[str]:
    return [each.name for each in messages]


def contents(messages: Iterable[Message]) -> list[Json]:
    """Everything that must arrive intact, sorted by name."""
    return [
        {
            "id": m.message_id,
            "topic": m.topic,
            "body": (len(m.body), hashlib.sha256(m.body).hexdigest()),
            "tag": m.tag,
            "keys": sorted(m.keys),
            "properties": m.properties,
            "message_group": m.message_group,
            "corrupted": m.corrupted,
        }
        for m in sorted(messages, key=lambda each: each.name)
    ]
