#!/usr/bin/env python3
"""Holds one replica to its scale targets under a memory limit, and prints a table for each.

Run it as root, with HALFMQ_BIN set to a release build. The default backlog takes about 30 GB
under TMPDIR, which must be a disk: files in memory would count against the limit.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import scale_backlog
import scale_breadth
import scale_overload
import scale_pending
from cgroup import Cgroup
from scale_rig import Rig, Table
from servers import BenchmarkError, halfmq_binary, progress, run_benchmark

SCENARIOS: dict[str, Callable[[Rig], None]] = {
    "backlog": scale_backlog.measure,
    "pending": scale_pending.measure,
    "breadth": scale_breadth.measure,
    "overload": partial(scale_overload.measure, scale_overload.TRANSACTIONS),
    "overload-batches": partial(scale_overload.measure, scale_overload.BATCHES),
}
# Each with its default, its least value and its meaning.
SIZES = {
    "messages": (100_000_000, 10_000, "messages in the backlog"),
    "halves": (5_000_000, 1000, "pending halves"),
    "topics": (10_000, 2, "topics"),
    "clients": (5000, 1, "clients at once"),
    "overload-seconds": (20, 3, "how long the overload lasts"),
    "run-seconds": (4, 1, "how long one timed run lasts"),
    "rounds": (3, 3, "runs of each server in a comparison"),
    "memory-mib": (512, 16, "the memory limit, page cache included"),
}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=list(SCENARIOS),
        help=f"some of {','.join(SCENARIOS)}",
    )
    for flag, (default, _, meaning) in SIZES.items():
        parser.add_argument(f"--{flag}", type=int, default=default, help=f"{meaning} ({default:,})")
    parser.add_argument("--cores", type=float, default=0.1, help="CPU under overload (0.1)")
    args = parser.parse_args()
    if unknown := set(args.only) - set(SCENARIOS):
        parser.error(f"--only takes {', '.join(SCENARIOS)}, not {', '.join(sorted(unknown))}")
    for flag, (_, least, _) in SIZES.items():
        if getattr(args, flag.replace("-", "_")) < least:
            parser.error(f"--{flag} must be at least {least}")
    if not 0.01 <= args.cores <= 1024:
        parser.error("--cores must be from 0.01 to 1024")
    return args


def run_scenario(name: str, args: argparse.Namespace, scratch: Path) -> Table:
    table = Table(name.capitalize())
    with (
        tempfile.TemporaryDirectory(dir=scratch) as directory,
        Cgroup(args.memory_mib, limits_cpu=name.startswith("overload")) as cgroup,
    ):
        try:
            SCENARIOS[name](Rig(args, Path(directory), cgroup, table))
        # A scrape of a server that has died raises an OSError.
        except (BenchmarkError, OSError) as error:
            progress(f"error: {error}")
            table.check("The scenario", "broke off", "runs to its end", False)
        table.note("Peak anonymous memory", f"{cgroup.peak_anonymous_mib:.0f} MiB")
        table.note("Peak RSS", f"{cgroup.peak_rss_mib:.0f} MiB")
        table.equal(f"OOM kills at {args.memory_mib} MiB", cgroup.oom_kills(), 0)
    return table


def measure(args: argparse.Namespace, scratch: Path) -> None:
    halfmq_binary()
    missed = []
    for name in args.only:
        table = run_scenario(name, args, scratch)
        print(table, flush=True)
        if table.missed:
            missed.append(name)
    if missed:
        raise BenchmarkError(f"targets were missed in: {', '.join(missed)}")


if __name__ == "__main__":
    arguments = parse_args()
    run_benchmark(lambda scratch: measure(arguments, scratch))
