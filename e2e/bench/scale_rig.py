"""What the scale scenarios share: limited servers, background loads, comparisons and the table."""

import argparse
import json
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from cgroup import Cgroup
from servers import BenchmarkError, Halfmq, halfmq_binary, merged, progress

BODY = "--body-size=100"
RESTART_LIMIT_S = 5
LEAST_RATIO = 0.8
CLIENT_TIMEOUT_S = 3

Report = dict[str, Any]


class Table:
    def __init__(self, title: str) -> None:
        self.missed = False
        self._lines = [f"### {title}", "", "| | Figure | Target | |", "|---|---|---|---|"]

    def note(self, what: str, figure: str) -> None:
        self._lines.append(f"| {what} | {figure} | | |")

    def check(self, what: str, figure: str, target: str, met: bool) -> None:
        self.missed |= not met
        self._lines.append(f"| {what} | {figure} | {target} | {'met' if met else '**missed**'} |")

    def at_most(self, what: str, value: float, limit: float, unit: str) -> None:
        self.check(what, f"{value:,.2f}{unit}", f"at most {limit:,g}{unit}", value <= limit)

    def equal(self, what: str, count: float, expected: int) -> None:
        self.check(what, f"{count:,.0f}", f"{expected:,}", count == expected)

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


@dataclass
class Load:
    """A `halfmq bench` in the background."""

    process: subprocess.Popen[bytes]
    output: IO[str]
    errors: IO[str]

    def is_running(self) -> bool:
        return self.process.poll() is None

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def report(self) -> Report:
        """Waits for its end. A run that fails after it has measured still has a report."""
        self.process.wait()
        self.output.seek(0)
        self.errors.seek(0)
        try:
            report: Report = json.load(self.output)
        except ValueError:
            raise BenchmarkError(f"halfmq bench failed:\n{self.errors.read()}") from None
        return report


class Limited(Halfmq):
    """A server in a cgroup. Leaving its block is a SIGKILL."""

    def __init__(self, directory: Path, cgroup: Cgroup, settings: Mapping[str, Any]) -> None:
        self.directory = directory
        self.started = time.monotonic()
        super().__init__(directory, cgroup.launcher(), settings)

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def run(self, *args: str) -> Report:
        """A load that must meet no error."""
        report = self.bench(BODY, *args)
        if report["errors"]:
            raise BenchmarkError(f"{report['errors']} errors, first: {report['firstError']}")
        return report

    @contextmanager
    def loaded(self, *args: str) -> Iterator[Load]:
        command = [halfmq_binary(), "bench", BODY, *args, "--output=json", "--endpoint", self.grpc]
        with (
            tempfile.TemporaryFile("w+") as output,
            tempfile.TemporaryFile("w+") as errors,
            subprocess.Popen(command, stdout=output, stderr=errors) as process,
        ):
            try:
                yield Load(process, output, errors)
            finally:
                process.kill()

    def json(self, *args: str) -> Any:
        return json.loads(self.client(*args, "--output=json"))

    def seconds_until_serving(self, topic: str, group: str) -> float:
        """From its start until it has stored one more message, and delivered one."""
        self.client("send", topic, "probe")
        if not self.json("receive", topic, f"--group={group}", "--count=1", "--wait=30s"):
            raise BenchmarkError(f"{topic} delivers nothing")
        return time.monotonic() - self.started

    def reconfigure(self, changes: Mapping[str, Any]) -> None:
        config, draft = self.directory / "config.json", self.directory / "config.draft"
        draft.write_text(json.dumps(merged(json.loads(config.read_text()), changes)))
        draft.replace(config)

    def is_healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{self._http}/healthz", timeout=CLIENT_TIMEOUT_S):
                return True
        except OSError:
            return False

    def scrape_seconds(self, times: int) -> float:
        """The slowest of several."""
        return max(timed(self.scrape)[1] for _ in range(times))

    def disk_gb(self) -> float:
        blocks = 0
        for file in (self.directory / "data").rglob("*"):
            try:
                blocks += file.stat().st_blocks
            except FileNotFoundError:
                continue
        return blocks * 512 / 1e9


@dataclass
class Rig:
    args: argparse.Namespace
    scratch: Path
    cgroup: Cgroup
    table: Table

    @property
    def duration(self) -> str:
        return f"--duration={self.args.run_seconds}s"

    def server(self, settings: Mapping[str, Any] | None = None) -> Limited:
        """Each has the data of the one before."""
        return Limited(self.scratch / "server", self.cgroup, settings or {})

    @contextmanager
    def empty_server(self, settings: Mapping[str, Any] | None = None) -> Iterator[Limited]:
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as directory,
            Cgroup(self.cgroup.memory_mib) as cgroup,
            Limited(Path(directory), cgroup, settings or {}) as server,
        ):
            yield server

    def need_disk(self, needed_bytes: int) -> None:
        usage = shutil.disk_usage(self.scratch)
        if usage.free < needed_bytes:
            raise BenchmarkError(
                f"this needs {needed_bytes / 1e9:.0f} GB, but {usage.free / 1e9:.0f} GB are free; "
                "set TMPDIR to a larger disk"
            )

    def compare(
        self, what: str, full: Limited, empty: Limited, rate: Callable[[Limited], float]
    ) -> None:
        """A machine's speed drifts, so the two take turns, and take turns at going first."""
        progress(f"{what}, in turns with an empty server")
        rates: dict[Limited, list[float]] = {full: [], empty: []}
        turns = [(full, empty), (empty, full)]
        for _ in range(self.args.rounds):
            for busy, idle in turns:
                with idle.paused():
                    rates[busy].append(rate(busy))
            turns.reverse()
        ratio = statistics.median(rates[full]) / statistics.median(rates[empty])
        figure = f"{ratio:.0%}: {spread(rates[full])} against {spread(rates[empty])}"
        self.table.check(what, figure, f"at least {LEAST_RATIO:.0%}", ratio >= LEAST_RATIO)

    def fill(self, load: Callable[[int, int], Report], count: int) -> None:
        """Calls `load` with the number and size of each tenth."""
        rates = []
        for tenth in range(10):
            size = count * (tenth + 1) // 10 - count * tenth // 10
            rates.append(load(tenth, size)["perSecond"])
            progress(f"  {tenth + 1}0% loaded, at {rates[-1]:,.0f}/s")
        self.table.note("Loading, first and last tenth", f"{rates[0]:,.0f}/s, {rates[-1]:,.0f}/s")


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f}/s ({min(rates):,.0f}–{max(rates):,.0f})"


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.monotonic()
    return action(), time.monotonic() - started


def wait_until(what: str, holds: Callable[[], bool], timeout_s: float = 30) -> float:
    """Returns the seconds that it took."""
    started = time.monotonic()
    while not holds():
        if time.monotonic() - started > timeout_s:
            raise BenchmarkError(f"waited {timeout_s} s for {what}")
        time.sleep(0.02)
    return time.monotonic() - started
