"""Ten times the load that a starved broker can serve."""

import itertools
import time
from dataclasses import dataclass

from scale_rig import CLIENT_TIMEOUT_S, Limited, Report, Rig, timed
from servers import BenchmarkError, progress

FACTOR = 10
CONNECTIONS = 8
IN_FLIGHT = 4096
# For the generator to connect, and for the last requests to be answered.
LAG_S = 2


@dataclass(frozen=True)
class Workload:
    name: str
    flags: tuple[str, ...]


TRANSACTIONS = Workload("Transactions", ("--workload=transaction",))
BATCHES = Workload("Messages in batches of 256", ("--workload=send", "--batch=256"))


def closed_loop(rig: Rig, server: Limited, workload: Workload) -> Report:
    return server.run(*workload.flags, "--topic=calm", "--producers=64", rig.duration)


def transact_once(rig: Rig, server: Limited) -> None:
    try:
        _, took_s = timed(lambda: server.client("send", "probes", "probe", "--transaction=commit"))
        figure, met = f"{took_s:.2f} s", took_s <= CLIENT_TIMEOUT_S
    except BenchmarkError as error:
        progress(f"error: {error}")
        figure, met = "failed", False
    rig.table.check("A transaction right afterwards", figure, f"at most {CLIENT_TIMEOUT_S} s", met)


def overload(rig: Rig, server: Limited, workload: Workload, rate: int) -> Report:
    seconds = rig.args.overload_seconds
    offer = [f"--rate={rate}", f"--producers={IN_FLIGHT}", f"--connections={CONNECTIONS}"]
    offer += ["--topic=storm", f"--duration={seconds}s", "--verify-group=verifier"]
    with server.loaded(*workload.flags, *offer) as load:
        end, probes = time.monotonic() + seconds + LAG_S, []
        while time.monotonic() < end:
            probes.append(server.is_healthy())
            time.sleep(0.5)
        rig.table.equal("Probes of `/healthz` that passed", sum(probes), len(probes))
        transact_once(rig, server)
        return load.report()


def judge(rig: Rig, report: Report, rate: int) -> None:
    table, seconds = rig.table, rig.args.overload_seconds
    sent = 1 - report["unsent"] / (rate * seconds)
    table.check("Of that load, sent", f"{sent:.0%}", "at least 90%", sent >= 0.9)
    table.note("Served", f"{report['perSecond']:,.0f}/s, p99 {report['latencyMs']['p99']:,.0f} ms")
    table.check("Refused", f"{report['refused']:,}", "some", report["refused"] > 0)
    if report["refused"]:
        p99_s = report["refusalLatencyMs"]["p99"] / 1000
        table.at_most("Time to a refusal, p99", p99_s, CLIENT_TIMEOUT_S / 3, " s")
    # The generator waits longer than a stock client, which would have given up on these.
    answers = [report["serviceLatencyMs"], report["refusalLatencyMs"]]
    slowest_s = max(it["max"] for it in answers if it) / 1000
    table.at_most("Slowest answer", slowest_s, CLIENT_TIMEOUT_S, " s")
    table.equal("Timeouts and other errors", report["errors"], 0)
    if report["errors"]:
        table.note("The first error", report["firstError"])
    timeline = (report["timeline"] + [0] * seconds)[:seconds]
    gaps = (len(list(run)) for served, run in itertools.groupby(timeline, bool) if not served)
    table.at_most("Longest run of seconds with none served", max(gaps, default=0), 1, " s")
    delivered, committed = (report["verification"][it] for it in ("delivered", "committed"))
    figure = f"{delivered:,} of {committed:,}"
    table.check("Committed messages delivered", figure, "all", 0 < committed == delivered)


def measure(workload: Workload, rig: Rig) -> None:
    with rig.server() as server:
        server.client("topic", "create", "probes", "--type=transaction")
        rig.cgroup.limit_cpu(rig.args.cores)
        progress(f"Measuring what {rig.args.cores} of a core serves")
        capacity = closed_loop(rig, server, workload)["perSecond"]
        rig.table.note(f"{workload.name} on {rig.args.cores} of a core", f"{capacity:,.0f}/s")
        rate = round(capacity * FACTOR)
        rig.table.note("Then offered", f"{rate:,}/s for {rig.args.overload_seconds} s")
        progress(f"Offering {rate:,}/s")
        judge(rig, overload(rig, server, workload, rate), rate)
        # Not in turns with the first run, so the target allows for the machine's drift.
        again = closed_loop(rig, server, workload)["perSecond"]
        rig.table.check(
            f"{workload.name} afterwards",
            f"{again:,.0f}/s",
            "at least 2/3 of those before",
            again >= capacity * 2 / 3,
        )
