"""What a nameserver on the way costs, and what three replicas do."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from servers import BenchmarkError, Halfmq, Server

from comparison import delivery
from comparison.lab import Lab, provision
from comparison.report import CPU, RATE, Table

DIRECT = "one broker"
RELAYED = "through a nameserver"
REPLICATED = "three replicas"
SETTLE_TIMEOUT_S = 60


class Route(Server):
    """A way into a cluster: the node that is dialled, and the nodes whose CPU counts."""

    def __init__(self, name: str, dialled: Halfmq, nodes: Sequence[Halfmq]) -> None:
        self.name, self.grpc, self._nodes = name, dialled.grpc, nodes

    def pids(self) -> list[int]:
        return [pid for node in self._nodes for pid in node.pids()]


def cluster(lab: Lab) -> None:
    """These nodes are never paused, as each pause would cause an election."""
    lab.give_turn(None)
    with (
        shard(lab.scratch / "one", 1) as (nameserver, [broker]),
        shard(lab.scratch / "three", 3) as (_, replicas),
    ):
        routes = [
            Route(DIRECT, broker, [broker]),
            Route(RELAYED, nameserver, [nameserver, broker]),
            Route(REPLICATED, replicas[0], replicas),
        ]
        for route in routes:
            lab.generator.warm(route, lab.options.warmup)
        samples = lab.alternate(routes, lab.generator.measure)
        table = Table("Transactions over gRPC in a cluster on this machine", samples)
        table.expect(CPU, RELAYED, "under", {DIRECT: 2})
        table.compare(RATE, RELAYED, [DIRECT])
        table.compare(CPU, REPLICATED, [DIRECT])
        table.compare(RATE, REPLICATED, [DIRECT])
        lab.report.add(table)
        delivery.add_table(lab, "Delivery in those clusters", routes[1:])


@contextmanager
def shard(directory: Path, replicas: int) -> Iterator[tuple[Halfmq, list[Halfmq]]]:
    """A nameserver and the brokers of its one shard, with the leader first."""
    directory.mkdir()
    with ExitStack() as stack:
        nameserver = stack.enter_context(Halfmq(directory / "nameserver", role="nameserver"))
        brokers = []
        for replica in range(replicas):
            place = {"replicas": replicas, "replica": replica, "nameservers": [nameserver.cluster]}
            broker = Halfmq(directory / str(replica), settings={"cluster": place}, role="broker")
            brokers.append(stack.enter_context(broker))
        brokers.insert(0, brokers.pop(await_leader(nameserver)))
        provision(nameserver)
        yield nameserver, brokers


def await_leader(nameserver: Halfmq) -> int:
    deadline = time.monotonic() + SETTLE_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            printed = nameserver.client("cluster", "status", "--output=json")
        except BenchmarkError as leaderless:
            printed = str(leaderless)
        else:
            (status,) = json.loads(printed)
            if status["settled"]:
                return int(status["leader"])
        time.sleep(0.1)
    raise BenchmarkError(f"the shard did not settle:\n{printed}")
