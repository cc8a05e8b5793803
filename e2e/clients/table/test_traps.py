"""Faults of the Go, Node and Rust clients, which halfmq keeps from their applications.

They are no rows of the table, as Apache RocketMQ does not work around them.
"""

import time
from itertools import pairwise

import pytest

from table.driver import ClientError, Driver, build
from table.matrix import Cell, Client, Scenario
from table.messages import contents, message
from table.servers import Halfmq
from table.stage import Stage, outcome
from table.waiting import until


@pytest.fixture
def stage(request, tmp_path, cleanup):
    """A cluster and a driver of the test's own."""
    language = request.param
    if request.config.getoption("upstream"):
        pytest.skip("only halfmq works around this")
    if language not in request.config.getoption("languages").split(","):
        pytest.skip(f"--languages leaves out {language}")
    client = Client.load(language)
    build(client)
    server = Halfmq(tmp_path, cleanup)
    driver = Driver(client, tmp_path / language)
    cleanup.callback(driver.kill)
    cell = Cell(Scenario(request.function, needs=(), alone=True, raw=False), language)
    return Stage(cell, server, {language: driver}, tmp_path, cleanup)


def trap_of(*languages):
    return pytest.mark.parametrize("stage", languages, indirect=True)


def go_errors(tmp_path, text):
    """Go's push consumer reports a refused call only in its log."""
    log = (tmp_path / "go/logs/rocketmq/rocketmq_client_go.log").read_text()
    return [line for line in log.splitlines() if "\tERROR\t" in line and text in line]


@trap_of("node")
def test_a_producer_of_many_topics_starts(stage):
    """Node misses the Settings that arrive while it fetches routes, and waits for the next."""
    topics = [stage.topic(queues=1) for _ in range(6)]

    sent = [stage.producer(*topics).send(message(topics[0], f"start-{n}")) for n in range(5)]

    assert contents(stage.simple(topics[0]).drain(len(sent))) == contents(sent)


@trap_of("node")
def test_a_closed_client_does_not_die_with_its_gateway(stage):
    """A closed client's stream has no listener, so an error on it would end the process."""
    topic = stage.topic()
    sender = stage.producer(topic)
    sent = sender.send(message(topic, "before"))
    sender.close()
    # The two directions of the stream close in the background.
    time.sleep(1)

    stage.server.crash_gateway()

    assert contents(stage.simple(topic).drain(1)) == contents([sent])


@trap_of("go", "node")
def test_a_fifo_retry_waits_for_the_backoff(stage):
    """These retries never reach the server, and Node reads a policy's seconds as milliseconds."""
    backoff = (1, 2)
    topic, group = stage.topic("fifo"), stage.group(fifo=True, attempts=3, backoff=backoff)
    consumer = stage.push(topic, group, lambda _: "failure")
    stage.producer(topic).send(message(topic, "poison", group="订单🧾"))

    for (earlier, later), step in zip(pairwise(consumer.await_calls(3)), backoff, strict=True):
        assert later.received_at - earlier.received_at >= step


@trap_of("go")
def test_a_refused_change_of_invisibility_keeps_the_receipt(stage):
    """Go stores the reply's handle, whatever its status."""
    topic = stage.topic()
    consumer = stage.simple(topic)
    stage.producer(topic).send(message(topic, "slow"))
    [first] = consumer.receive(1)

    too_long = outcome(lambda: consumer.change_invisible(first, 13 * 3600))
    consumer.change_invisible(first, 1)

    assert too_long == "ILLEGAL_INVISIBLE_TIME"
    assert [each.attempt for each in consumer.receive(1)] == [2]


@trap_of("go")
def test_a_poll_without_a_wait_ends_before_its_deadline(stage):
    """By default Go's SimpleConsumer names no polling time, and gives up after 3 s."""
    stage.request_timeout_ms, stage.server.min_poll = None, 0
    topic = stage.topic()
    consumer = stage.simple(topic)
    assert consumer.poll() == []

    sent = stage.producer(topic).send(message(topic, "event"))

    assert contents(consumer.receive(1)) == contents([sent])


@trap_of("go")
def test_a_refused_push_consumer_is_slowed_down(stage, tmp_path):
    """Go repeats a refused receive after 20 ms, for ever."""
    topic = stage.topic()
    stage.push(topic, only=("sql", "amount > > 1"))
    began = time.monotonic()

    until("four refusals", lambda: len(go_errors(tmp_path, "ILLEGAL_FILTER_EXPRESSION")) >= 4)
    time.sleep(2)

    # About one a second for each of the two shards, where it would be 50.
    assert len(go_errors(tmp_path, "ILLEGAL_FILTER_EXPRESSION")) < 4 * (time.monotonic() - began)


@trap_of("go")
def test_a_late_nack_is_not_refused(stage, tmp_path):
    """Go repeats a refused nack for ever, and its message keeps a place in the client's cache."""
    topic = stage.topic()
    consumer = stage.push(topic, listener=lambda _: None)
    stage.producer(topic).send(message(topic, "slow"))
    consumer.await_calls(1)
    # The lease is then renewed by nobody.
    stage.server.crash_gateway()
    assert [each.attempt for each in consumer.await_calls(2)] == [1, 2]

    consumer.release("failure")

    assert consumer.await_calls(3)[2].attempt == 3
    assert go_errors(tmp_path, "invisible duration") == []


@trap_of("go", "rust")
def test_checks_go_on_after_a_send_failed_in_an_outage(stage):
    """Go drops its Telemetry stream on gRPC's UNAVAILABLE, and neither reopens one in time."""
    topic = stage.topic("transaction")
    stage.request_timeout_ms = None
    producer = stage.producer(topic, checker=lambda _: "commit")
    # Go sends its Settings once more, 1 s after its start, and that would reopen the stream.
    time.sleep(2)

    with stage.server.brokers_down(), pytest.raises(ClientError):
        producer.send_half(message(topic, "refused"))
    half = producer.send_half(message(topic, "after")).message

    until("a check", lambda: half.message_id in [each.message_id for each in producer.calls])


@trap_of("rust")
def test_an_empty_body_is_an_error_and_no_panic(stage):
    """The crate panics on MESSAGE_BODY_EMPTY, which is newer than it."""
    topic = stage.topic()
    producer = stage.producer(topic)

    assert outcome(lambda: producer.send(message(topic, "empty", body=b""))) == "BAD_REQUEST"


@trap_of("rust")
@pytest.mark.parametrize("leaver", [0, 1], ids=["older", "newer"])
def test_a_producer_is_checked_after_its_namesake_has_left(stage, tmp_path, cleanup, leaver):
    """The crate's client id is host name and process id, which containers can have in common."""
    as_process_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    topic, producers = stage.topic("transaction"), []
    for name in ("older", "newer"):
        driver = Driver(stage.driver.client, tmp_path / name, as_process_1)
        cleanup.callback(driver.kill)
        producers.append(stage.producer(topic, checker=lambda _: "commit", driver=driver))

    producers.pop(leaver).close()

    [stayer] = producers
    half = stayer.send_half(message(topic, "orphan")).message
    assert contents(stayer.await_calls(1)[:1]) == contents([half])
