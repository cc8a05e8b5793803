"""The servers that halfmq is compared with."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from servers import HERE, BenchmarkError, Server, halfmq_binary, output_of

from comparison.options import GROUP, QUEUES, TOPIC_TYPES

FLOOR = "floor"
ECHO = "echo"
DEFAULT = "upstream default"
TUNED = "upstream SYNC_FLUSH"

UPSTREAM_SCRIPT = str(HERE.parent / "upstream/upstream")
# With SYNC_FLUSH each commit holds a thread through its sync, and by default there are few.
COMMIT_THREADS = 128
ROUTE_TIMEOUT_S = 60


class Floor(Server):
    """`halfmq-floor`, which appends to `file`, or without one only echoes."""

    def __init__(self, file: Path | None, launcher: Sequence[str] = ()) -> None:
        binary = Path(halfmq_binary()).with_name("halfmq-floor")
        if not binary.exists():
            raise BenchmarkError(f"{binary} is missing; `make bench` builds it")
        self.name = FLOOR if file else ECHO
        command = [*launcher, str(binary), f"--file={file}" if file else "--echo"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> Self:
        assert self._process.stdout
        try:
            self.grpc = self._process.stdout.readline().strip()
            if not self.grpc:
                raise BenchmarkError(f"the {self.name} did not start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def pids(self) -> list[int]:
        if self._process.poll() is not None:
            raise BenchmarkError(f"the {self.name} has stopped")
        return [self._process.pid]


class Upstream(Server):
    """A released Apache RocketMQ with the benchmark's topics, in a network namespace of its own."""

    grpc = "127.0.0.1:8081"
    nameserver = "127.0.0.1:9876"

    def __init__(self, directory: Path, syncs: bool, launcher: Sequence[str] = ()) -> None:
        self.name = TUNED if syncs else DEFAULT
        variables = [f"UPSTREAM_DIR={directory}", f"UPSTREAM_LAUNCHER={' '.join(launcher)}"]
        self._settings = []
        if syncs:
            variables.append(f"UPSTREAM_COMMIT_THREADS={COMMIT_THREADS}")
            self._settings = [
                "flushDiskType=SYNC_FLUSH",
                f"endTransactionThreadPoolNums={COMMIT_THREADS}",
            ]
        self._script = ["env", *variables, UPSTREAM_SCRIPT]
        self.entrance = [*self._script, "exec"]

    def __enter__(self) -> Self:
        output_of([*self._script, "install"])
        try:
            launched = time.monotonic()
            output_of([*self._script, "up", *self._settings])
            self.start_seconds = time.monotonic() - launched
            self._pids = [int(pid) for pid in output_of([*self._script, "pids"]).split()]
            self._provision()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        output_of([*self._script, "down"])

    def pids(self) -> list[int]:
        if not all(os.path.exists(f"/proc/{pid}/exe") for pid in self._pids):
            raise BenchmarkError(f"{self.name} has stopped")
        return self._pids

    def _provision(self) -> None:
        command = [*self._script, "provision"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as admin:

            def ask(line: str) -> bool:
                assert admin.stdout
                print(line, file=admin.stdin, flush=True)
                answer: str = admin.stdout.readline().strip()
                if answer not in ("ok", "no"):
                    raise BenchmarkError(f"{self.name} answered {line!r} with {answer!r}")
                return answer == "ok"

            ask(f"default-group {GROUP}")
            for topic, kind in TOPIC_TYPES.items():
                ask(f"topic {topic} {kind.upper()} {QUEUES}")
            deadline = time.monotonic() + ROUTE_TIMEOUT_S
            while not all(ask(f"routed {topic}") for topic in TOPIC_TYPES):
                if time.monotonic() > deadline:
                    raise BenchmarkError(f"{self.name} has no routes to its topics")
                time.sleep(0.2)
