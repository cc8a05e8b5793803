"""Limits, and the status codes of what is refused."""

from dataclasses import replace
from datetime import timedelta

import grpc
from rocketmq.grpc_protocol import Code

from table.differences import Difference
from table.matrix import MAX_BODY_BYTES, scenario
from table.messages import contents, in_seconds, message
from table.raw import wire
from table.stage import Stage, outcome

TYPE_CONFLICT = "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"
SERVER_ERROR = "INTERNAL_SERVER_ERROR"


@scenario()
def refusals(stage: Stage) -> None:
    """The application sees the status code of a refused send or receive, which changes nothing."""
    topic = stage.topic()
    producer, consumer = stage.producer(topic), stage.simple(topic)

    def send(tag: str = "paid", **properties: str) -> str:
        bad = message(topic, "bad", tag=tag)
        bad.properties.update(properties)
        return outcome(lambda: producer.send(bad))

    assert send(TAGS="reserved") == "ILLEGAL_MESSAGE_PROPERTY_KEY"
    assert send(long="x" * 16 * 1024) == "MESSAGE_PROPERTIES_TOO_LARGE"
    assert send(tag="a\nb") == "ILLEGAL_MESSAGE_TAG"
    good = producer.send(message(topic, "good"))
    assert outcome(lambda: consumer.poll(13 * 3600)) == "ILLEGAL_INVISIBLE_TIME"

    received = consumer.drain(1)
    assert contents(received) == contents([good])
    assert received[0].attempt == 1


@scenario(raw=True)
def send_limits(stage: Stage) -> None:
    """Each limit on a message has its status code, and a message at the limit is taken."""
    topic, ordered, raw = stage.topic(), stage.topic("fifo"), stage.raw()
    plain, elsewhere = message(topic, "plain"), message(stage.topic(), "elsewhere")

    def with_properties(count: int) -> str:
        return raw.send(replace(plain, properties={f"p{n}": "v" for n in range(count)}))

    def with_group(group: str) -> str:
        return raw.send(message(ordered, "step", group=group))

    cases = {
        "empty body": (raw.send(replace(plain, body=b"")), "MESSAGE_BODY_EMPTY"),
        "long body": (
            raw.send(replace(plain, body=bytes(MAX_BODY_BYTES + 1))),
            "MESSAGE_BODY_TOO_LARGE",
        ),
        "128 properties": (with_properties(128), "OK"),
        "129 properties": (with_properties(129), "MESSAGE_PROPERTIES_TOO_LARGE"),
        "control character": (
            raw.send(replace(plain, properties={"a": "\x01"})),
            "ILLEGAL_MESSAGE_PROPERTY_KEY",
        ),
        "bar in a tag": (raw.send(replace(plain, tag="a|b")), "ILLEGAL_MESSAGE_TAG"),
        "blank tag": (raw.send(replace(plain, tag=" ")), "ILLEGAL_MESSAGE_TAG"),
        "blank key": (raw.send(replace(plain, keys=[" "])), "ILLEGAL_MESSAGE_KEY"),
        "no id": (raw.send(plain, message_id=""), "ILLEGAL_MESSAGE_ID"),
        "group of 63 bytes": (with_group("g" * 63), "OK"),
        "group of 64 bytes": (with_group("g" * 64), "ILLEGAL_MESSAGE_GROUP"),
        "control character in a group": (with_group("a\x01"), "ILLEGAL_MESSAGE_GROUP"),
        "bad topic": (raw.send(replace(plain, topic="a b")), "ILLEGAL_TOPIC"),
        "long topic": (raw.send(replace(plain, topic="t" * 128)), "ILLEGAL_TOPIC"),
        "system topic": (raw.send(replace(plain, topic="TBW102")), "ILLEGAL_TOPIC"),
        "unknown topic's route": (Code.Name(raw.route("nowhere").status.code), "TOPIC_NOT_FOUND"),
        "unknown topic": (
            raw.send(replace(plain, topic="nowhere")),
            stage.expected(
                Difference.UNKNOWN_TOPIC, halfmq="TOPIC_NOT_FOUND", upstream=TYPE_CONFLICT
            ),
        ),
        "no message": (raw.code("SendMessage"), "MESSAGE_CORRUPTED"),
        "two topics": (
            raw.code("SendMessage", messages=[wire(plain), wire(elsewhere)]),
            "MESSAGE_CORRUPTED",
        ),
    }
    assert_codes(cases)


def assert_codes(cases: dict[str, tuple[str, str]]) -> None:
    """Each case is a status code, and the one that it should be."""
    assert {case: codes for case, codes in cases.items() if codes[0] != codes[1]} == {}


@scenario(raw=True)
def topic_types(stage: Stage) -> None:
    """A topic takes only its own type of message, and a half cannot be delayed."""
    raw = stage.raw()
    topics = {kind: stage.topic(kind) for kind in ("normal", "fifo", "delay", "transaction")}

    def send(kind: str, topic: str) -> str:
        group = "订单🧾" if kind == "fifo" else None
        at = in_seconds(60) if kind == "delay" else None
        sent = message(topic, kind, group=group, deliver_at=at)
        return raw.send(sent, message_type=kind.upper())

    cases = {
        f"{kind} to {taken}": (send(kind, topic), "OK" if kind == taken else TYPE_CONFLICT)
        for kind in topics
        for taken, topic in topics.items()
    }
    delayed = message(topics["transaction"], "delayed", deliver_at=in_seconds(60))
    cases["delayed half"] = (
        raw.send(delayed, message_type="TRANSACTION"),
        stage.expected(Difference.DELAYED_HALF, halfmq=TYPE_CONFLICT, upstream="OK"),
    )
    assert_codes(cases)


@scenario(raw=True)
def receive_limits(stage: Stage) -> None:
    """A bad receive, acknowledgement or recall has its status code."""
    topic, group, raw = stage.topic(), stage.group(), stage.raw()
    raw.introduce(group)
    queue = raw.route(topic).message_queues[0]
    target = {"topic": {"name": topic}, "group": {"name": group}}

    def receive(group: str = group, invisible_ms: int = 60_000) -> str:
        return raw.code(
            "ReceiveMessage",
            group={"name": group},
            message_queue=queue,
            filter_expression={"type": "TAG", "expression": "*"},
            batch_size=1,
            invisible_duration=timedelta(milliseconds=invisible_ms),
            long_polling_timeout={"seconds": stage.server.min_poll},
        )

    empty = stage.expected(Difference.EMPTY_POLL, halfmq="OK", upstream="MESSAGE_NOT_FOUND")
    bad_receipt = stage.expected(
        Difference.BAD_RECEIPT, halfmq="INVALID_RECEIPT_HANDLE", upstream=SERVER_ERROR
    )
    garbled = {"message_id": "1", "receipt_handle": "garbled"}
    minute = {"invisible_duration": {"seconds": 60}}
    cases = {
        "nothing to receive": (receive(), empty),
        "invisible for 0.5 s": (receive(invisible_ms=500), "ILLEGAL_INVISIBLE_TIME"),
        "invisible for 9 s": (
            receive(invisible_ms=9000),
            stage.expected(
                Difference.SHORTEST_INVISIBLE, halfmq="OK", upstream="ILLEGAL_INVISIBLE_TIME"
            ),
        ),
        "bad group": (receive("a b"), "ILLEGAL_CONSUMER_GROUP"),
        "long group": (receive("g" * 121), "ILLEGAL_CONSUMER_GROUP"),
        "unknown group": (receive(stage.name("group")), empty),
        "garbled ack": (raw.code("AckMessage", entries=[garbled], **target), bad_receipt),
        "garbled change": (
            raw.code("ChangeInvisibleDuration", **garbled, **minute, **target),
            bad_receipt,
        ),
        "garbled recall": (
            raw.code("RecallMessage", topic={"name": stage.topic("delay")}, recall_handle="x"),
            stage.expected(Difference.BAD_RECALL, halfmq="BAD_REQUEST", upstream=SERVER_ERROR),
        ),
    }
    raw.headers = []
    cases["no client id"] = (receive(), "CLIENT_ID_REQUIRED")
    assert_codes(cases)


@scenario(raw=True)
def unknown_group(stage: Stage) -> None:
    """A consumer can start with a group that nobody has created."""
    try:
        stage.raw().introduce(stage.name("group"))
        code = "OK"
    except grpc.RpcError as error:
        code = error.code().name

    assert code == stage.expected(
        Difference.UNKNOWN_GROUP, halfmq="OK", upstream="INVALID_ARGUMENT"
    )


@scenario(raw=True)
def batch_reply(stage: Stage) -> None:
    """The reply to a batch has an entry for each message."""
    topic = stage.topic()
    sent = [message(topic, f"event-{n}") for n in range(3)]

    reply = stage.raw().call("SendMessage", messages=[wire(each) for each in sent])

    assert len(reply.entries) == stage.expected(Difference.BATCH_REPLY, halfmq=3, upstream=1)
    ids = [entry.message_id for entry in reply.entries]
    assert (ids == [each.message_id for each in sent]) == stage.expected(
        Difference.BATCH_REPLY, halfmq=True, upstream=False
    )
