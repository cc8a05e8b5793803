#!/usr/bin/env python3
"""Measures halfmq's memory under a backlog of undecided halves, and in recovery from SIGKILL.

Set HALFMQ_BIN to a release build. The default backlog takes about 1.5 GB under TMPDIR.
"""

import argparse
import time
from pathlib import Path

from servers import BenchmarkError, Halfmq, progress, run_benchmark

TOPIC = "backlog"
PENDING = f'halfmq_half_messages_pending{{topic="{TOPIC}"}}'


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default, meaning in [
        ("--count", 1_000_000, "halves to send"),
        ("--body-size", 1024, "bytes in a body"),
        ("--check-seconds", 10, "how long a producer then takes checks, which start after 6 s"),
        ("--limit-mib", 256, "the most process memory allowed"),
    ]:
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} ({default})")
    args = parser.parse_args()
    if min(vars(args).values()) < 1:
        parser.error("every value must be at least 1")
    return args


def measure(args: argparse.Namespace, scratch: Path) -> None:
    common = [f"--topic={TOPIC}", f"--body-size={args.body_size}"]
    peaks_mib: dict[str, float] = {}
    pending: dict[str, float] = {}

    progress(f"Sending {args.count:,} halves")
    # Leaving the block is the SIGKILL.
    with Halfmq(scratch) as server:
        load = server.bench(*common, "--undecided", f"--count={args.count}")
        pending["before SIGKILL"] = server.metric(PENDING)
        peaks_mib["during the load"] = server.memory_mib("VmHWM")

    progress("Restarting after SIGKILL")
    started = time.monotonic()
    with Halfmq(scratch) as server:
        recovery_s = time.monotonic() - started
        pending["after recovery"] = server.metric(PENDING)
        peaks_mib["during recovery"] = server.memory_mib("VmHWM")

        # It answers "unknown" about halves that are not its own, so the backlog stays.
        progress("Connecting a producer")
        checking = server.bench(*common, f"--duration={args.check_seconds}s")
        pending["after the checks"] = server.metric(PENDING)
        peaks_mib["from restart to the last check"] = server.memory_mib("VmHWM")

    lines = {
        "Halves sent": (
            f"{load['transactions']:,} of {args.body_size} bytes, "
            f"at {load['transactionsPerSecond']:,.0f}/s, with {load['errors']} errors"
        ),
        "Recovery time": f"{recovery_s:.2f} s",
        "Checks": (
            f"{checking['checks']:,} in {checking['seconds']:.0f} s, "
            f"beside {checking['transactionsPerSecond']:,.0f} transactions/s"
        ),
        **{f"Pending {when}": f"{count:,.0f}" for when, count in pending.items()},
        **{f"Peak memory {when}": f"{mib:.0f} MiB" for when, mib in peaks_mib.items()},
    }
    width = max(map(len, lines)) + 1
    for label, value in lines.items():
        print(f"{label + ':':{width}}  {value}")

    if set(pending.values()) != {args.count}:
        raise BenchmarkError(f"the pending gauge should always be {args.count:,}")
    if checking["checks"] == 0:
        raise BenchmarkError("the producer got no checks")
    if max(peaks_mib.values()) > args.limit_mib:
        raise BenchmarkError(f"peak memory is over the limit of {args.limit_mib} MiB")


if __name__ == "__main__":
    arguments = parse_args()
    run_benchmark(lambda scratch: measure(arguments, scratch))
