"""The servers that the benchmarks measure, and how to read a process's use of the machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self

HERE = Path(__file__).resolve().parent
START_TIMEOUT_S = 300
STOP_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM


class BenchmarkError(Exception):
    """The run cannot be trusted, or missed its target."""


def unwind(received: int, _frame: object) -> NoReturn:
    # A second signal, as make sends, must not cut the cleaning up short.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + received)


def run_benchmark(measure: Callable[[Path], None]) -> None:
    """Calls `measure` with a scratch directory, and unwinds it on SIGTERM too."""
    for number in STOP_SIGNALS:
        signal.signal(number, unwind)
    try:
        with tempfile.TemporaryDirectory(prefix="halfmq-bench-") as scratch:
            measure(Path(scratch))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def halfmq_binary() -> str:
    binary = shutil.which(os.environ.get("HALFMQ_BIN", "halfmq"))
    if binary is None:
        raise BenchmarkError("no halfmq binary; set HALFMQ_BIN to a release build")
    return binary


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_nested else value
    return result


class Server(ABC):
    name: str
    grpc: str
    # The address that classic clients start from.
    nameserver: str
    # What a client's command must begin with to reach those addresses.
    entrance: Sequence[str] = ()

    @abstractmethod
    def pids(self) -> list[int]: ...

    def send_signal(self, number: signal.Signals) -> None:
        for pid in self.pids():
            os.kill(pid, number)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps this server's background work and unwritten data out of another's measurement."""
        try:
            self.send_signal(signal.SIGSTOP)
            os.sync()
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def client(self, *args: str) -> str:
        """Runs a `halfmq` client command against this server, and returns what it printed."""
        endpoint = self.nameserver if "--protocol=remoting" in args else self.grpc
        return output_of([*self.entrance, halfmq_binary(), *args, "--endpoint", endpoint])

    def bench(self, *args: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.client("bench", *args, "--output", "json"))
        return report

    def cpu_seconds(self) -> float:
        """User and system time so far, over all threads."""
        # The clock that clock_getcpuclockid(3) gives, which Python does not wrap.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids())

    def memory_mib(self, field: str) -> float:
        """A field of /proc/PID/status, such as VmHWM, summed over the server's processes."""
        kib = 0
        for pid in self.pids():
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            kib += int(dict(line.split(":", 1) for line in lines)[field].split()[0])
        return kib / 1024


class Halfmq(Server):
    """A halfmq process on free loopback ports, at its defaults but for `settings`.

    A `launcher` goes before the command, and must become it, so that the process id holds.
    """

    name = "halfmq"

    def __init__(
        self,
        directory: Path,
        launcher: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        role: str = "standalone",
    ) -> None:
        directory.mkdir(exist_ok=True)
        config = directory / "config.json"
        ports = "grpc", "http", "cluster", "remotingNameserver", "remotingBroker"
        defaults = {
            "dataDir": str(directory / "data"),
            "listen": dict.fromkeys(ports, "127.0.0.1:0"),
            "log": {"format": "json"},
        }
        config.write_text(json.dumps(merged(defaults, settings or {})))
        self._log = directory / "log"
        command = [*launcher, halfmq_binary(), role, "--config", str(config)]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stderr=log)

    def __enter__(self) -> Self:
        try:
            ready = self._await_ready()
        except BaseException:
            self.kill()
            raise
        self.grpc, self._http = ready["grpc"], ready["http"]
        # Not every role has these.
        self.nameserver = ready.get("remoting_nameserver", "")
        self.cluster = ready.get("cluster", "")
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _await_ready(self) -> dict[str, str]:
        deadline = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline and self._process.poll() is None:
            whole_lines = self._log.read_text().split("\n")[:-1]
            for line in whole_lines:
                entry: dict[str, str] = json.loads(line) if line.startswith("{") else {}
                if entry.get("message") == "ready":
                    return entry
            time.sleep(0.01)
        raise BenchmarkError(f"halfmq did not start:\n{self._log.read_text()}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def pids(self) -> list[int]:
        if self._process.poll() is not None:
            raise BenchmarkError(f"halfmq has stopped:\n{self._log.read_text()}")
        return [self._process.pid]

    def scrape(self) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._http}/metrics", timeout=60) as response:
            page: bytes = response.read()
        return page.decode()

    def metric(self, series: str) -> float:
        for line in self.scrape().splitlines():
            name, _, value = line.rpartition(" ")
            if name == series:
                return float(value)
        raise BenchmarkError(f"halfmq does not export {series}")
