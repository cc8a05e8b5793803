#!/usr/bin/env python3
"""Measures halfmq beside Apache RocketMQ and the floor, and holds it to its targets.

Needs root, a JDK, Maven, iproute2 and strace, and HALFMQ_BIN set to a release build that has
`halfmq-floor` beside it. The servers write under TMPDIR. Exits with 1, after the last table, if a
target was missed or a request failed.
"""

import argparse
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from comparison import cluster, delivery, footprint, latency, slow_disk, throughput
from comparison.lab import Lab
from comparison.options import Options
from comparison.report import Report
from servers import HERE, BenchmarkError, halfmq_binary, output_of, progress, run_benchmark

# Those that consume come late, as upstream goes on working through its acks afterwards.
SECTIONS: dict[str, Callable[[Lab], None]] = {
    "transactions": throughput.transactions,
    "fixed-rate": latency.fixed_rate,
    "grpc-java": throughput.grpc_java,
    "classic-java": throughput.classic_java,
    "remoting": throughput.remoting,
    "plain": throughput.plain,
    "memory": footprint.memory,
    "delivery": delivery.delivery,
    "start": footprint.start,
    "lone": latency.lone_producer,
    "disk-bytes": footprint.disk_bytes,
    "cluster": cluster.cluster,
    "slow-disk": slow_disk.slow_disk,
}

# Each has a default, a value for --smoke, a least value and a meaning.
NUMBERS = {
    "runs": (3, 1, 1, "measured runs on each server"),
    "seconds": (5, 1, 1, "length of a run"),
    "warmup": (2, 0, 0, "seconds of load before halfmq or the floor is measured"),
    "java_warmup": (10, 0, 0, "the same for each Java client"),
    "upstream_warmup": (75, 0, 0, "about the same for Apache RocketMQ, whose JVM needs this long"),
    "producers": (64, 64, 1, "operations in flight"),
    "connections": (1, 1, 1, "connections that the producers of `halfmq bench` share"),
    "body_size": (1024, 1024, 1, "bytes in a body"),
}


def parse_args() -> tuple[Options, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="A,B", help=f"sections, of: {', '.join(SECTIONS)}")
    parser.add_argument(
        "--smoke", action="store_true", help="one cold run of 1 s, to see that everything works"
    )
    parser.add_argument(
        "--slow-upstream",
        action="store_true",
        help="include Apache RocketMQ in slow-disk, which takes one more start and warm-up",
    )
    flags = {name: f"--{name.replace('_', '-')}" for name in NUMBERS}
    for name, (default, _, _, meaning) in NUMBERS.items():
        parser.add_argument(flags[name], type=int, metavar="N", help=f"{meaning} ({default})")
    args = parser.parse_args()

    numbers: dict[str, int] = {}
    for name, (default, smoke, least, _) in NUMBERS.items():
        given = getattr(args, name)
        numbers[name] = given if given is not None else smoke if args.smoke else default
        if numbers[name] < least:
            parser.error(f"{flags[name]} must be at least {least}")
    chosen = args.only.split(",") if args.only else list(SECTIONS)
    if unknown := [name for name in chosen if name not in SECTIONS]:
        parser.error(f"no section is called {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    sections = [name for name in SECTIONS if name in chosen]
    return Options(**numbers, slow_upstream=args.slow_upstream), sections


def compare(options: Options, sections: list[str], scratch: Path) -> None:
    file_system = output_of(["stat", "--file-system", "--format=%T", str(scratch)]).strip()
    if file_system in ("tmpfs", "ramfs"):
        raise BenchmarkError(f"a sync costs nothing in {scratch.parent}; set TMPDIR to a disk")
    cores = len(os.sched_getaffinity(0))
    conditions = {**asdict(options), "cores": cores, "binary": halfmq_binary()}
    report = Report(HERE.parents[1] / time.strftime(".cache/bench/%Y%m%d-%H%M%S.json"), conditions)
    print(
        f"{options.producers} producers, {options.body_size}-byte bodies, "
        f"{cores} cores shared with the load generator.\n"
        f"Median (lowest to highest) of {options.runs} alternating runs of {options.seconds} s.",
        flush=True,
    )
    began = time.monotonic()
    with ExitStack() as stack:
        lab = Lab(options, report, scratch, stack)
        for name in sections:
            progress(f"Section {name}, at {time.monotonic() - began:.0f} s")
            SECTIONS[name](lab)
    progress(f"Took {time.monotonic() - began:.0f} s. Saved as {report.path}")

    problems = [f"failed: {it}" for it in report.failures]
    problems += [f"missed: {it}" for it in report.missed()]
    if problems:
        raise BenchmarkError("\n  ".join(["not everything held", *problems]))


if __name__ == "__main__":
    chosen_options, chosen_sections = parse_args()
    run_benchmark(lambda scratch: compare(chosen_options, chosen_sections, scratch))
