"""Half messages, decisions and checks."""

from collections import Counter

from table.differences import Difference
from table.matrix import scenario
from table.messages import Message, contents, message, names
from table.stage import Stage, outcome
from table.waiting import until


def unknown(_: Message) -> str:
    return "unknown"


def unchecked(topic: str, name: str) -> Message:
    return message(topic, name, CHECK_IMMUNITY_TIME_IN_SECONDS="600")


@scenario()
def transaction(stage: Stage) -> None:
    """A half is hidden until it is committed, and for ever if it is rolled back."""
    topic = stage.topic("transaction")
    producer, consumer = stage.producer(topic, checker=unknown), stage.simple(topic)
    committed = producer.send_half(message(topic, "committed"))
    rolled_back = producer.send_half(message(topic, "rolled-back"))
    assert consumer.poll() == []

    rolled_back.rollback()
    committed.commit()

    assert contents(consumer.drain(1)) == contents([committed.message])


@scenario()
def check_back(stage: Stage) -> None:
    """The checker gets the whole half, and settles it. After "unknown" it is asked again."""
    answers = {"yes": ["commit"], "no": ["rollback"], "later": ["unknown", "commit"]}
    asked: Counter[str] = Counter()

    def checker(half: Message) -> str:
        asked[half.name] += 1
        return answers[half.name][: asked[half.name]][-1]

    topic = stage.topic("transaction")
    producer = stage.producer(topic, checker=checker)
    sent = {name: producer.send_half(message(topic, name)).message for name in answers}

    until("every answer", lambda: all(asked[name] >= len(answers[name]) for name in answers))
    checked = {half.name: half for half in list(producer.calls)}
    assert contents(checked.values()) == contents(sent.values())
    counts = [
        half.added["TRANSACTION_CHECK_TIMES"]
        for half in list(producer.calls)
        if half.name == "later"
    ]
    assert sorted(counts)[:2] == ["1", "2"]
    assert checked["yes"].added.keys() - {"TRANSACTION_CHECK_TIMES"} == stage.expected(
        Difference.ADDED_PROPERTIES, halfmq=set(), upstream={"__transactionId__"}
    )
    assert contents(stage.simple(topic).drain(2)) == contents([sent["yes"], sent["later"]])


@scenario()
def check_elsewhere(stage: Stage) -> None:
    """When the sender has closed, another producer of the topic is asked."""
    topic = stage.topic("transaction")
    sender = stage.producer(topic, checker=unknown)
    half = sender.send_half(message(topic, "orphan"))
    sender.close()

    heir = stage.producer(topic, checker=lambda _: "commit")

    assert contents(heir.await_calls(1)[:1]) == contents([half.message])
    assert contents(stage.simple(topic).drain(1)) == contents([half.message])


@scenario("second_decision")
def second_decision(stage: Stage) -> None:
    """A second commit delivers nothing more, and a commit after a rollback delivers nothing."""
    topic = stage.topic("transaction")
    producer = stage.producer(topic, checker=unknown)
    twice = producer.send_half(unchecked(topic, "twice"))
    disputed = producer.send_half(unchecked(topic, "disputed"))
    twice.commit()
    disputed.rollback()

    assert outcome(twice.commit) == stage.expected(
        Difference.REPEATED_DECISION, halfmq="OK", upstream="INTERNAL_SERVER_ERROR"
    )
    assert outcome(disputed.commit) == stage.expected(
        Difference.OPPOSITE_DECISION, halfmq="PRECONDITION_FAILED", upstream="INTERNAL_SERVER_ERROR"
    )
    assert names(stage.simple(topic).drain(1)) == ["twice"]
