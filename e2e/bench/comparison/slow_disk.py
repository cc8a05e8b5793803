"""Transactions when every sync takes longer, as on a cloud disk."""

from contextlib import ExitStack

from servers import Halfmq, Server

from comparison.lab import Lab
from comparison.latency import alone
from comparison.report import CPU, P50, RATE, Table
from comparison.rivals import Floor, Upstream

DELAY_MS = 2
SYNCS_PER_TRANSACTION = 2
SYNC_CALLS = "fdatasync,fsync,msync"
# halfmq is linked statically, so nothing can be preloaded. Until a thread first meets the seccomp
# filter, strace stops it at every call. Each new thread calls set_robust_list, which ends that.
LAUNCHER = (
    *("strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null"),
    f"--trace={SYNC_CALLS},set_robust_list",
    f"--inject={SYNC_CALLS}:delay_exit={DELAY_MS * 1000}",
)


def slow_disk(lab: Lab) -> None:
    with ExitStack() as stack:
        servers: list[Server] = [
            stack.enter_context(lab.running(lambda: Halfmq(lab.scratch / "slow", LAUNCHER))),
            stack.enter_context(lab.running(lambda: Floor(lab.scratch / "slow-floor", LAUNCHER))),
        ]
        if lab.options.slow_upstream:
            directory = lab.scratch / "slow-upstream"
            tuned = lab.running(lambda: Upstream(directory, syncs=True, launcher=LAUNCHER))
            servers.append(stack.enter_context(tuned))
        condition = f"with {DELAY_MS} ms added to each sync"
        lone = Table(f"A lone producer, {condition}", alone(lab, servers))
        busy = Table(
            f"Transactions over gRPC, {condition}", lab.alternate(servers, lab.generator.measure)
        )

    for server in servers:
        if lone.median(server.name, P50) < DELAY_MS * SYNCS_PER_TRANSACTION:
            lab.report.fail(f"{server.name} answered sooner than two delayed syncs allow")
    others = [server.name for server in servers[1:]]
    lone.compare(P50, Halfmq.name, others)
    busy.compare(RATE, Halfmq.name, others)
    busy.compare(CPU, Halfmq.name, others)
    lab.report.add(lone)
    lab.report.add(busy)
