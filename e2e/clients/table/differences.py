"""Where scenarios expect one result of halfmq and another of Apache RocketMQ."""

from enum import Enum


class Difference(Enum):
    """Each value is a row of docs/compatibility.md: the case, halfmq, Apache RocketMQ, and why."""

    REPEATED_DECISION = (
        "A second commit",
        "`OK`, and nothing happens",
        "`INTERNAL_SERVER_ERROR`",
        "P3: a repeat is harmless, so a producer can retry",
    )
    OPPOSITE_DECISION = (
        "A commit after a rollback",
        "`PRECONDITION_FAILED`, and the transaction is listed as conflicted",
        "`INTERNAL_SERVER_ERROR`",
        "P3: the first decision stands, and the loser is kept",
    )
    STUCK_GROUP = (
        "A FIFO message that is not acknowledged",
        "Holds up its message group",
        "Holds up its whole queue",
        "P11 promises order per message group, which needs no more",
    )
    LONGEST_DELAY = (
        "The longest delay",
        "A year",
        "24 hours",
        "P8: a waiting timer outlives retention",
    )
    DELAYED_HALF = (
        "A half with a delivery time",
        "`MESSAGE_PROPERTY_CONFLICT_WITH_TYPE`, with the reason",
        "`OK`",
        "A half cannot be delayed, and its sender should learn that",
    )
    BAD_RECALL = (
        "A recall that is too late, or has a malformed handle",
        "`PRECONDITION_FAILED`, `BAD_REQUEST`",
        "`INTERNAL_SERVER_ERROR`",
        "The caller must be able to tell that the message went out",
    )
    BAD_SQL = (
        "A bad SQL expression",
        "`ILLEGAL_FILTER_EXPRESSION`, with the position",
        "`INTERNAL_SERVER_ERROR`",
        "Bad input gets an error that names its cause",
    )
    BAD_RECEIPT = (
        "A malformed receipt handle",
        "`INVALID_RECEIPT_HANDLE`",
        "`INTERNAL_SERVER_ERROR`",
        "Push consumers repeat the call for ever on any other error",
    )
    UNKNOWN_TOPIC = (
        "A send to a topic that does not exist, without asking for its route",
        "`TOPIC_NOT_FOUND`",
        "`MESSAGE_PROPERTY_CONFLICT_WITH_TYPE`",
        "Bad input gets an error that names its cause",
    )
    EMPTY_POLL = (
        "A receive with no messages",
        "`OK`",
        "`MESSAGE_NOT_FOUND`",
        "Go's SimpleConsumer returns that as an error, and its push consumer then closes slowly",
    )
    SHORTEST_INVISIBLE = (
        "The shortest invisible time on a receive",
        "1 s",
        "10 s",
        "It takes every time that Apache RocketMQ takes",
    )
    KILLED_CONSUMER = (
        "The messages of a push consumer that is killed",
        "Return when its connection ends",
        "Stay hidden until its heartbeats are missed",
        "A consumer that leaves gives its messages back promptly",
    )
    DEAD_LETTER_ATTEMPT = (
        "A dead letter's first delivery from `%DLQ%group`",
        "Attempt 1",
        "Counts on from the attempts that failed",
        "Dead letters are read as any topic is, with all of the reader's attempts",
    )
    ADDED_PROPERTIES = (
        "User properties",
        "Those that were sent, and in a check `TRANSACTION_CHECK_TIMES`",
        "Also its own `__SHARDINGKEY` and `__transactionId__`",
        "Messages arrive intact",
    )
    BATCH_REPLY = (
        "The reply to a batch",
        "An entry for each message, with its id",
        "One entry, with an id that no message has",
        "A sender needs each message's id to look it up",
    )
    LATE_ACK = (
        "An acknowledgement after the invisible time",
        "Counts, unless a FIFO message has been delivered again",
        "`INVALID_RECEIPT_HANDLE`",
        "Work that is done is not done again, also when a failover held up its acknowledgement",
    )
    PUSH_POLL = (
        "A push consumer's long poll",
        "5 s",
        "20 s",
        "Clients wait for it to end before they close and give their messages back",
    )
    UNKNOWN_GROUP = (
        "A consumer of a group that does not exist",
        "Starts, and creates the group",
        "Its Telemetry stream ends with gRPC's `INVALID_ARGUMENT`",
        "Groups are created on first use, unless `autoCreate.groups` is off",
    )
