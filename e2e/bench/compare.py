#!/usr/bin/env python3
"""Measures halfmq, which syncs, beside Apache RocketMQ at its default, which does not.

Both get the same `halfmq bench` load in alternating runs. Needs what `upstream` needs, and
HALFMQ_BIN set to a release build.
"""

import argparse
import os
import statistics
from pathlib import Path

from servers import BenchmarkError, Halfmq, Server, Upstream, progress, run_benchmark

TOPIC = "bench"
VERIFIED_TOPIC = "bench-verified"
GROUP = "verifier"

RATE = "Transactions/s"
P50 = "Latency p50, ms"
P99 = "Latency p99, ms"
CPU = "Server CPU per transaction, µs"
PEAK_RSS = "Peak RSS, MiB"
ANONYMOUS_RSS = "RSS without mapped files, MiB"
DECIMALS = {RATE: 0, P50: 1, P99: 1, CPU: 0, PEAK_RSS: 0, ANONYMOUS_RSS: 0}

Run = dict[str, float]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default, meaning in [
        ("--runs", 7, "measured runs on each server"),
        ("--seconds", 8, "length of a run"),
        ("--warmup", 10, "seconds of load before halfmq is measured"),
        ("--upstream-warmup", 75, "the same for Apache RocketMQ, whose JVM needs this long"),
        ("--producers", 64, "transactions in flight"),
        ("--connections", 1, "connections that the producers share"),
        ("--body-size", 1024, "bytes in a body"),
    ]:
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} ({default})")
    args = parser.parse_args()
    if min(vars(args).values()) < 1:
        parser.error("every value must be at least 1")
    return args


def load(args: argparse.Namespace, topic: str, seconds: int) -> list[str]:
    return [
        f"--topic={topic}",
        f"--producers={args.producers}",
        f"--connections={args.connections}",
        f"--body-size={args.body_size}",
        f"--duration={seconds}s",
    ]


def measure(server: Server, args: argparse.Namespace) -> Run:
    cpu_before = server.cpu_seconds()
    report = server.bench(*load(args, TOPIC, args.seconds))
    cpu_seconds = server.cpu_seconds() - cpu_before
    progress(
        f"  {server.name}: {report['transactionsPerSecond']:,.0f}/s, {report['errors']} errors"
    )
    if report["errors"] > report["transactions"] / 100:
        raise BenchmarkError(f"over 1% of requests to {server.name} failed: {report['firstError']}")
    return {
        RATE: report["transactionsPerSecond"],
        P50: report["latencyMs"]["p50"],
        P99: report["latencyMs"]["p99"],
        CPU: cpu_seconds / report["transactions"] * 1e6,
        PEAK_RSS: server.memory_mib("VmHWM"),
        ANONYMOUS_RSS: server.memory_mib("RssAnon"),
    }


def verify(server: Server, args: argparse.Namespace) -> str:
    """A run of its own, so that consuming leaves no work behind to disturb a measured one."""
    report = server.bench(*load(args, VERIFIED_TOPIC, args.seconds), f"--verify-group={GROUP}")
    found = report["verification"]
    return f"{found['delivered']:,} of {found['committed']:,}"


def summary(values: list[float], decimals: int) -> str:
    figures = statistics.median(values), min(values), max(values)
    return "{} ({} to {})".format(*(f"{figure:,.{decimals}f}" for figure in figures))


def print_table(rows: list[list[str]]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")


def compare(args: argparse.Namespace, scratch: Path) -> None:
    progress("Starting both servers")
    with Halfmq(scratch / "halfmq") as halfmq, Upstream(scratch / "upstream") as upstream:
        for topic in TOPIC, VERIFIED_TOPIC:
            halfmq.client("topic", "create", topic, "--type=transaction")
            upstream.admin("updateTopic", "-t", topic, "-a", "+message.type=TRANSACTION")
        halfmq.client("group", "create", GROUP)
        upstream.admin("updateSubGroup", "-g", GROUP)

        progress(f"Warming up for {args.upstream_warmup + args.warmup} s")
        upstream.bench(*load(args, TOPIC, args.upstream_warmup))
        halfmq.bench(*load(args, TOPIC, args.warmup))

        our_runs: list[Run] = []
        their_runs: list[Run] = []
        for number in range(1, args.runs + 1):
            progress(f"Run {number} of {args.runs}")
            with upstream.paused():
                our_runs.append(measure(halfmq, args))
            with halfmq.paused():
                their_runs.append(measure(upstream, args))

        progress("Checking that committed messages are delivered")
        delivered = [verify(halfmq, args), verify(upstream, args)]

    rows = [["", Halfmq.name, Upstream.name, "Ratio"]]
    for figure, decimals in DECIMALS.items():
        ours = [run[figure] for run in our_runs]
        theirs = [run[figure] for run in their_runs]
        ratio = statistics.median(ours) / statistics.median(theirs)
        rows.append([figure, summary(ours, decimals), summary(theirs, decimals), f"{ratio:.2f}"])
    rows.append(["Delivered, in one further run", *delivered, ""])
    print(
        f"{args.producers} producers, {args.body_size}-byte bodies, "
        f"{len(os.sched_getaffinity(0))} cores shared with the load generator.\n"
        f"Median (lowest to highest) of {args.runs} runs of {args.seconds} s.\n"
    )
    print_table(rows)


if __name__ == "__main__":
    arguments = parse_args()
    run_benchmark(lambda scratch: compare(arguments, scratch))
