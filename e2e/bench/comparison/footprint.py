"""Memory, time to start, and bytes written to disk."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from servers import BenchmarkError, Halfmq, Server

from comparison import java
from comparison.lab import Lab, provision
from comparison.options import JAVA_CLASSIC, PLAIN
from comparison.report import Sample, Table, Target
from comparison.rivals import DEFAULT, TUNED

PEAK_RSS = "Peak RSS, MiB"
ANONYMOUS_RSS = "RSS without mapped files, MiB"
START = "Time to start, s"
A_TWENTIETH = {DEFAULT: 1 / 20, TUNED: 1 / 20}

LARGE_BODY_BYTES = 64 << 10
LARGE_BODIES_PER_SECOND_OF_A_RUN = 400
QUICK_CHECKS = {"transactionCheck": {"timeout": "500ms", "interval": "1s"}}
RUSAGE_BLOCK_BYTES = 512


def memory(lab: Lab) -> None:
    """The peak is that of the process's whole life, so it covers the sections before this one."""
    samples = {server.name: [memory_under_load(lab, server)] for server in lab.brokers}
    table = Table("Process memory under load", samples)
    for figure in PEAK_RSS, ANONYMOUS_RSS:
        table.expect(figure, Halfmq.name, "at most", A_TWENTIETH)
    lab.report.add(table)


def memory_under_load(lab: Lab, server: Server) -> Sample:
    lab.give_turn(server)
    anonymous = server.memory_mib("RssAnon")
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(lab.generator.run, server)
        while not wait([load], timeout=0.1).done:
            anonymous = max(anonymous, server.memory_mib("RssAnon"))
    load.result()
    return {PEAK_RSS: server.memory_mib("VmHWM"), ANONYMOUS_RSS: anonymous}


def start(lab: Lab) -> None:
    theirs = {server.name: [{START: server.start_seconds}] for server in lab.upstreams}
    lab.give_turn(None)
    ours = [first_message(lab.scratch / f"start-{run}") for run in range(lab.options.runs)]
    title = "Starting empty: halfmq until it has taken a message, upstream until it says it is up"
    table = Table(title, {Halfmq.name: ours, **theirs})
    table.expect(START, Halfmq.name, "at most", A_TWENTIETH)
    lab.report.add(table)


def first_message(directory: Path) -> Sample:
    launched = time.monotonic()
    with Halfmq(directory) as halfmq:
        halfmq.bench(f"--topic={PLAIN}", "--workload=send", "--producers=1", "--count=1")
        return {START: time.monotonic() - launched}


def disk_bytes(lab: Lab) -> None:
    """The gRPC Java client says "unknown" by silence, which would slow the checks to a trickle."""
    classpath = java.CLASSIC.compile(lab.scratch / "classes")
    directory = lab.scratch / "large-bodies"
    count = LARGE_BODIES_PER_SECOND_OF_A_RUN * lab.options.seconds
    lab.give_turn(None)
    with Halfmq(directory, settings=QUICK_CHECKS) as halfmq:
        provision(halfmq)
        with (
            java.Driver(java.CLASSIC, classpath, halfmq, lab.scratch) as driver,
            driver.producer(JAVA_CLASSIC, lab.options.producers, LARGE_BODY_BYTES),
        ):
            outcome = driver.ask(f"check-twice {count}")
        if outcome["completed"] != count:
            raise BenchmarkError(f"not all of {count} halves became visible: {outcome}")
        written = stop_and_count_written_bytes(halfmq)
    with Halfmq(directory) as restarted:
        lab.generator.receive(restarted, count, JAVA_CLASSIC)

    bodies = count * LARGE_BODY_BYTES
    if written < bodies:
        lab.report.fail(f"the kernel counted {written} bytes written for {bodies} of bodies")
    sample = {"Bodies, MiB": bodies / 2**20, "Written, MiB": written / 2**20}
    table = Table(f"{count:,} bodies of 64 KiB, each checked twice", {Halfmq.name: [sample]})
    table.targets.append(Target("Bytes written ÷ bodies", written / bodies, "under", 1.2))
    lab.report.add(table)


def stop_and_count_written_bytes(halfmq: Halfmq) -> int:
    """The last value of write_bytes in /proc/PID/io, so with the checkpoint of a clean stop."""
    (pid,) = halfmq.pids()
    os.kill(pid, signal.SIGTERM)
    _, status, usage = os.wait4(pid, 0)
    if status:
        raise BenchmarkError(f"halfmq stopped with {os.waitstatus_to_exitcode(status)}")
    return usage.ru_oublock * RUSAGE_BLOCK_BYTES
