"""The official Python client's transactions, on one process and through a nameserver."""

import time

import pytest
from rocketmq import TransactionResolution
from rocketmq.grpc_protocol import Code
from rocketmq.v5.exception import ClientException

from nodes import CHECKED_TOPIC, MAX_CHECKS, UNCHECKED_TOPIC, wait_for
from sdk import Checker, contents, drain, send_half

COMMIT = TransactionResolution.COMMIT
ROLLBACK = TransactionResolution.ROLLBACK
UNKNOWN = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED

pytestmark = pytest.mark.parametrize(
    "halfmq", [None, 1], ids=["standalone", "nameserver"], indirect=True
)


def outcomes(halfmq, topic):
    return [
        halfmq.metric("halfmq_transactions_total", topic=topic, outcome=outcome)
        for outcome in ("committed", "rolled_back")
    ]


def test_only_a_committed_half_is_delivered(halfmq, start_producer, start_consumer):
    producer = start_producer(UNCHECKED_TOPIC, Checker({}))
    consumer = start_consumer(UNCHECKED_TOPIC)
    committed = send_half(producer, UNCHECKED_TOPIC, "committed")
    rolled_back = send_half(producer, UNCHECKED_TOPIC, "rolled-back")

    assert drain(consumer) == []
    assert halfmq.metric("halfmq_half_messages_pending", topic=UNCHECKED_TOPIC) == 2

    # Repeating a decision is harmless.
    for _ in range(2):
        committed.transaction.commit()
        rolled_back.transaction.rollback()

    assert contents(drain(consumer, 1)) == contents([committed.message])
    assert halfmq.metric("halfmq_half_messages_pending", topic=UNCHECKED_TOPIC) == 0
    assert outcomes(halfmq, UNCHECKED_TOPIC) == [1, 1]


def test_a_check_settles_an_undecided_half(halfmq, start_producer, start_consumer):
    checker = Checker({"committed": COMMIT, "rolled-back": ROLLBACK})
    producer = start_producer(CHECKED_TOPIC, checker)
    halves = {key: send_half(producer, CHECKED_TOPIC, key) for key in checker.answers}

    wait_for("both answers", lambda: outcomes(halfmq, CHECKED_TOPIC) == [1, 1])

    for key, half in halves.items():
        asked = checker.checks[key][0].message
        assert asked.properties.pop("TRANSACTION_CHECK_TIMES") == "1"
        assert contents([asked]) == contents([half.message])
    received = drain(start_consumer(CHECKED_TOPIC), 1)
    assert contents(received) == contents([halves["committed"].message])
    assert halfmq.transactions("pending") == []


def test_an_unanswered_half_is_parked(halfmq, start_producer, start_consumer):
    checker = Checker({"unknown": UNKNOWN})
    producer = start_producer(CHECKED_TOPIC, checker)
    consumer = start_consumer(CHECKED_TOPIC)
    halves = {key: send_half(producer, CHECKED_TOPIC, key) for key in ("unknown", "silent")}

    wait_for(
        "both to be parked",
        lambda: halfmq.metric("halfmq_half_messages_parked", topic=CHECKED_TOPIC) == 2,
    )

    # This empty poll lasts one more interval, in which no further check may come.
    assert drain(consumer) == []
    assert [len(checker.checks[key]) for key in halves] == [MAX_CHECKS, MAX_CHECKS]
    assert halfmq.metric("halfmq_transaction_checks_total", topic=CHECKED_TOPIC) == 2 * MAX_CHECKS
    assert halfmq.metric("halfmq_half_messages_pending", topic=CHECKED_TOPIC) == 0
    parked = [
        (t["id"], t["topic"], t["messageId"], t["checks"]) for t in halfmq.transactions("parked")
    ]
    assert sorted(parked) == sorted(
        (h.transaction_id, CHECKED_TOPIC, h.message.message_id, MAX_CHECKS) for h in halves.values()
    )

    # A late decision still counts.
    halves["silent"].transaction.commit()
    assert contents(drain(consumer, 1)) == contents([halves["silent"].message])


def test_a_commit_after_a_rollback_is_a_conflict(halfmq, start_producer, start_consumer):
    half = send_half(start_producer(UNCHECKED_TOPIC, Checker({})), UNCHECKED_TOPIC, "disputed")
    half.transaction.rollback()

    with pytest.raises(ClientException) as refusal:
        half.transaction.commit()

    assert refusal.value.code == Code.PRECONDITION_FAILED
    assert [t["id"] for t in halfmq.transactions("conflicted")] == [half.transaction_id]
    assert halfmq.metric("halfmq_half_messages_conflicted", topic=UNCHECKED_TOPIC) == 1
    conflicts = "halfmq_transaction_conflicting_decisions_total"
    assert halfmq.metric(conflicts, topic=UNCHECKED_TOPIC) == 1
    assert drain(start_consumer(UNCHECKED_TOPIC)) == []


def test_immunity_delays_the_first_check(start_producer):
    checker = Checker({"immune": COMMIT})
    producer = start_producer(CHECKED_TOPIC, checker)
    before_send = time.monotonic()
    send_half(producer, CHECKED_TOPIC, "immune", CHECK_IMMUNITY_TIME_IN_SECONDS="3")

    first = wait_for("the first check", lambda: checker.checks["immune"])[0]

    assert first.monotonic_seconds - before_send >= 3
