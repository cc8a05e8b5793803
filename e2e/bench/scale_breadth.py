"""Many topics, and many clients at once."""

import resource
import time
from pathlib import Path

from scale_rig import RESTART_LIMIT_S, Limited, Rig, timed
from servers import BenchmarkError, progress

TOPIC = "wide"
TRANSACTIONS_PER_CLIENT = 40
# The server keeps some of its open files for the store, and for its other ports.
SPARE_FILES = 2048
# Longer than the default time to a first check.
SETTLE_S = 7
ESTABLISHED = "01"


def allow_open_files(count: int) -> None:
    """The server and the generator inherit the limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count:
        raise BenchmarkError(f"this needs {count:,} open files, but the hard limit is {most:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def connections(server: Limited) -> int:
    """Those that the server has accepted on its gRPC port: the others have no inode yet."""
    port = f":{int(server.grpc.rpartition(':')[2]):04X}"
    sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    # A table that changes while it is read repeats some of its lines.
    inodes = {it[9] for it in sockets if it[1].endswith(port) and it[3] == ESTABLISHED}
    return len(inodes - {"0"})


def counts(server: Limited, field: str) -> dict[str, int]:
    return {topic["name"]: topic[field] for topic in server.json("topic", "list")}


def crowd(rig: Rig, server: Limited, spread: list[str]) -> None:
    clients, topics = rig.args.clients, rig.args.topics
    progress(f"Connecting {clients:,} clients")
    before, peak = counts(server, "messages"), 0
    count = max(clients * TRANSACTIONS_PER_CLIENT, topics * 4)
    everyone = [f"--connections={clients}", f"--producers={clients}", f"--count={count}"]
    with server.loaded("--workload=transaction", *spread, *everyone) as load:
        while load.is_running():
            if peak < clients:
                peak = max(peak, connections(server))
            time.sleep(0.2)
        report = load.report()
    rig.table.check("Clients connected at once", f"{peak:,}", f"{clients:,}", peak >= clients)
    rig.table.note(
        "Their transactions",
        f"{report['perSecond']:,.0f}/s, p99 {report['latencyMs']['p99']:,.0f} ms, "
        f"{report['refused']:,} refused",
    )
    rig.table.equal("Transactions completed", report["completed"], count)
    rig.table.equal("Errors", report["errors"], 0)
    after = counts(server, "messages")
    grown = sum(messages > before.get(name, 0) for name, messages in after.items())
    rig.table.equal("Topics that they committed to", grown, topics)


def measure(rig: Rig) -> None:
    topics = rig.args.topics
    allow_open_files(rig.args.clients + SPARE_FILES)
    spread = [f"--topic={TOPIC}", f"--topics={topics}"]
    with rig.server() as server:
        progress(f"Creating {topics:,} topics")
        _, creating_s = timed(lambda: server.run("--workload=send", *spread, f"--count={topics}"))
        rig.table.note("Creating the topics by their first use", f"{creating_s:.1f} s")
        crowd(rig, server, spread)

        progress("Idling with an overdue half in each topic")
        server.run("--workload=half", *spread, f"--count={topics}")
        time.sleep(SETTLE_S)
        cpu_s = server.cpu_seconds()
        _, idle_s = timed(lambda: time.sleep(2 * rig.args.run_seconds))
        percent = (server.cpu_seconds() - cpu_s) / idle_s * 100
        rig.table.at_most("Idle CPU", percent, 2, "% of a core")
        waiting = sum(map(bool, counts(server, "pending").values()))
        rig.table.equal("Topics with a pending half meanwhile", waiting, topics)

        rig.table.at_most("Scrape, slowest", server.scrape_seconds(3), 2, " s")
        page = server.scrape()
        series = sum(not line.startswith("#") for line in page.splitlines())
        rig.table.note("Scrape size", f"{len(page) / 1e6:.1f} MB, {series:,} series")
        _, listing_s = timed(lambda: server.client("topic", "list"))
        rig.table.at_most("`halfmq topic list`", listing_s, 2, " s")
        before = counts(server, "messages")

    progress("Restarting after SIGKILL")
    with rig.server() as server:
        serving_s = server.seconds_until_serving("probe", "reader")
        rig.table.at_most("Serving after SIGKILL", serving_s, RESTART_LIMIT_S, " s")
        intact = len(before.items() & counts(server, "messages").items())
        rig.table.equal("Topics with all their messages after it", intact, topics)
