"""What halfmq refuses, with the status codes that docs/clients.md lists."""

import grpc
import pytest
from rocketmq.grpc_protocol import Code, FilterType, service_pb2, service_pb2_grpc
from rocketmq.v5.exception import ClientException

from nodes import DEADLINE_SECONDS, UNCHECKED_TOPIC
from sdk import Checker, drain, message, receive, send_half

TOPIC = "events"


def refusal(call, *args, **kwargs):
    with pytest.raises(ClientException) as raised:
        call(*args, **kwargs)
    return Code.Name(raised.value.code)


@pytest.fixture
def call(halfmq):
    """Calls the service directly, for requests that the client itself would not let through."""
    with grpc.insecure_channel(halfmq.endpoint) as channel:
        stub = service_pb2_grpc.MessagingServiceStub(channel)

        def call_one(method, **fields):
            request = getattr(service_pb2, f"{method}Request")(**fields)
            headers = [("x-mq-client-id", "direct")]
            reply = getattr(stub, method)(request, DEADLINE_SECONDS, headers)
            return (next(reply) if isinstance(reply, grpc.Call) else reply).status

        yield call_one


def send(call, body=b"body", **system):
    system = {"message_id": "1", **system}
    sent = {"topic": {"name": TOPIC}, "body": body, "system_properties": system}
    return call("SendMessage", messages=[sent])


def test_a_bad_message_is_refused_and_not_stored(call, start_producer, start_consumer):
    producer = start_producer(TOPIC, Checker({}))
    bad_properties = {
        "ILLEGAL_MESSAGE_PROPERTY_KEY": {"TAGS": "reserved"},
        "MESSAGE_PROPERTIES_TOO_LARGE": {"long": "x" * 16 * 1024},
    }
    for code, properties in bad_properties.items():
        assert refusal(producer.send, message(TOPIC, "key", **properties)) == code
    assert refusal(producer.send, message(TOPIC, "key", "a\nb")) == "ILLEGAL_MESSAGE_TAG"
    immunity = {"CHECK_IMMUNITY_TIME_IN_SECONDS": "soon"}
    assert refusal(send_half, producer, TOPIC, "key", **immunity) == "BAD_REQUEST"

    assert send(call, b"").code == Code.MESSAGE_BODY_EMPTY
    too_large = send(call, bytes(5 << 20))
    assert too_large.code == Code.MESSAGE_BODY_TOO_LARGE
    assert "4 MiB" in too_large.message

    assert drain(start_consumer(TOPIC)) == []


def test_a_bad_receive_loses_no_message(start_producer, start_consumer):
    start_producer(TOPIC).send(message(TOPIC, "key"))
    consumer = start_consumer(TOPIC)
    sql = start_consumer(TOPIC, "amount > > 1", FilterType.SQL)

    assert refusal(sql.receive, 1, 10) == "ILLEGAL_FILTER_EXPRESSION"
    assert refusal(start_consumer(TOPIC, "a | b").receive, 1, 10) == "ILLEGAL_FILTER_EXPRESSION"
    assert refusal(consumer.receive, 1, 13 * 3600) == "ILLEGAL_INVISIBLE_TIME"

    [received] = receive(consumer, 1)
    assert received.delivery_attempt == 1
    received.receipt_handle = "0-garbled"
    assert refusal(consumer.ack, received) == "INVALID_RECEIPT_HANDLE"


def test_a_decision_needs_both_ids_of_its_half(halfmq, call, start_producer):
    half = send_half(start_producer(UNCHECKED_TOPIC, Checker({})), UNCHECKED_TOPIC, "key")
    ids = {"transaction_id": half.transaction_id, "message_id": half.message.message_id}

    for wrong in ids:
        request = {**ids, wrong: "0-other", "topic": {"name": UNCHECKED_TOPIC}}
        status = call("EndTransaction", resolution="COMMIT", **request)
        assert status.code == Code.INVALID_TRANSACTION_ID

    assert [t["id"] for t in halfmq.transactions("pending")] == [half.transaction_id]


def test_what_is_not_served_says_so(call):
    methods = ["PullMessage", "QueryOffset", "GetOffset", "UpdateOffset", "SyncLiteSubscription"]
    statuses = {method: call(method) for method in methods}
    for kind in ("LITE", "PRIORITY"):
        statuses[kind] = send(call, message_type=kind)

    codes = {what: Code.Name(status.code) for what, status in statuses.items()}
    assert codes == dict.fromkeys(statuses, "NOT_IMPLEMENTED")
