"""The first shard's replicas, as `halfmq cluster status` shows them, and what a failover keeps."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from faults import main_process
from kube import TIMEOUT_FLAG, CommandError, Namespace, Object
from load import Load
from polling import until_equal
from resources import NAMESERVER, broker_pod


def shard(namespace: Namespace) -> Object:
    """Waits out an election, during which the command fails."""
    shards: list[Object] = []

    def failure() -> str:
        try:
            shards.extend(namespace.halfmq(NAMESERVER, "cluster", "status"))
        except CommandError as error:
            return str(error)
        return ""

    until_equal(failure, "")
    return shards[0]


def voters(namespace: Namespace) -> dict[int, str]:
    """The node id of each voter that the leader reaches; empty unless the shard is settled."""
    status = shard(namespace)
    return {
        each["replica"]: each["nodeId"]
        for each in (status["replicas"] if status["settled"] else [])
        if each["reachable"] and each["role"] in ("leader", "follower")
    }


def transfer_leader(namespace: Namespace, replica: int) -> None:
    namespace.halfmq(NAMESERVER, "cluster", "transfer-leader", "--shard=0", f"--to={replica}")
    assert shard(namespace)["leader"] == replica


def keep_committing(loads: list[Load]) -> None:
    now = time.monotonic()
    for load in loads:
        load.next_commit(after=now)


def check_books(namespace: Namespace, loads: list[Load]) -> None:
    for load in loads:
        load.stop_producing()
    for load in loads:
        listing = partial(namespace.halfmq, NAMESERVER, "tx", "list", "--topic", load.driver.topic)
        until_equal(listing, [])
        load.check_books()


@contextmanager
def stopped(operator: Namespace) -> Iterator[None]:
    operator.kubectl("scale", "deployment", "--all", "--replicas=0")
    try:
        until_equal(lambda: len(operator.all("pods")), 0)
        yield
    finally:
        operator.kubectl("scale", "deployment", "--all", "--replicas=1")
        operator.kubectl("rollout", "status", "deployment", TIMEOUT_FLAG)


def fail_over(
    namespace: Namespace, loads: list[Load], fault: Callable[[int], AbstractContextManager[None]]
) -> dict[str, float]:
    """Strikes the leader under load, and checks that no transaction suffers.

    Returns each client's seconds from the fault to the next acknowledged commit.
    """

    def state(transaction_id: str) -> str:
        return str(namespace.halfmq(NAMESERVER, "tx", "show", transaction_id)["state"])

    keep_committing(loads)
    halves = [(load, key, *load.driver.half(key)) for load in loads for key in ("late", "checked")]
    before, members = shard(namespace), voters(namespace)
    leader = main_process(namespace, broker_pod(before["leader"]))

    start = time.monotonic()
    with fault(leader):
        struck = time.monotonic()
        seconds = {load.driver.name: load.next_commit(after=struck) - start for load in loads}
        assert shard(namespace)["term"] > before["term"]
        for load, key, message_id, transaction_id in halves:
            assert state(transaction_id) == "pending"
            load.record(key, message_id, commit=True)
            if key == "late":
                load.driver.end(key)
        until_equal(lambda: {state(half[3]) for half in halves}, {"committed"})

    until_equal(lambda: voters(namespace), members)
    keep_committing(loads)
    check_books(namespace, loads)
    return seconds
