"""A control group, v1 or v2, that limits a server as a container's would."""

import errno
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from servers import BenchmarkError

CFS_PERIOD_US = 100_000
SAMPLE_S = 0.1
REMOVAL_TIMEOUT_S = 10


def _own(controller: str) -> tuple[Path, Path] | None:
    """A hierarchy's mount and this process's group in it. The controller "" stands for v2."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = [Path(path) for _, names, path in entries if controller in names.split(",")]
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        head, _, tail = line.partition(" - ")
        root, mount = head.split()[3:5]
        kind, *_, options = tail.split()
        is_v1 = kind == "cgroup" and controller in options.split(",")
        if paths and (is_v1 if controller else kind == "cgroup2") and paths[0].is_relative_to(root):
            return Path(mount), mount / paths[0].relative_to(root)
    return None


def _v2_parent(controllers: set[str]) -> Path:
    """A v2 group with processes cannot limit children, so this may be an ancestor of our own."""
    if found := _own(""):
        mount, own = found
        for group in (it for it in (own, *own.parents) if it.is_relative_to(mount)):
            if controllers <= set((group / "cgroup.subtree_control").read_text().split()):
                return group
    raise BenchmarkError(f"no cgroup here offers its children {' and '.join(sorted(controllers))}")


@contextmanager
def _child_of(parent: Path) -> Iterator[Path]:
    group = parent / f"halfmq-scale-{uuid.uuid4().hex[:8]}"
    group.mkdir()
    try:
        yield group
    finally:
        deadline = time.monotonic() + REMOVAL_TIMEOUT_S
        while group.exists():
            try:
                group.rmdir()
            except OSError as error:
                # A killed process takes a moment to leave.
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(SAMPLE_S)


def _counters(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}


class Cgroup:
    """Limits memory with the page cache included and no swap, and watches its use."""

    def __init__(self, memory_mib: int, limits_cpu: bool = False) -> None:
        self.memory_mib = memory_mib
        self.peak_anonymous_mib = 0.0
        self.peak_rss_mib = 0.0
        # A CPU group changes how the server and the generator share the cores, even with no quota.
        self._limits_cpu = limits_cpu

    def __enter__(self) -> "Cgroup":
        if os.geteuid() != 0:
            raise BenchmarkError("making a cgroup takes root; run this with sudo")
        with ExitStack() as stack:
            try:
                self._make(stack)
            except OSError as error:
                raise BenchmarkError(f"cannot make a cgroup: {error}") from error
            stopping = threading.Event()
            watcher = threading.Thread(target=self._watch, args=[stopping])
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(stopping.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _make(self, stack: ExitStack) -> None:
        limit = str(self.memory_mib << 20)
        v1_memory = _own("memory")
        self._is_v1 = v1_memory is not None
        if v1_memory is None:
            parent = _v2_parent({"memory", "cpu"} if self._limits_cpu else {"memory"})
            self._memory = self._cpu = stack.enter_context(_child_of(parent))
            (self._memory / "memory.max").write_text(limit)
            swap, swap_limit = self._memory / "memory.swap.max", "0"
        else:
            self._memory = self._cpu = stack.enter_context(_child_of(v1_memory[1]))
            (self._memory / "memory.limit_in_bytes").write_text(limit)
            swap, swap_limit = self._memory / "memory.memsw.limit_in_bytes", limit
            (self._memory / "memory.swappiness").write_text("0")
            if self._limits_cpu:
                v1_cpu = _own("cpu")
                if v1_cpu is None:
                    raise BenchmarkError("the cgroup controller cpu is not mounted")
                self._cpu = stack.enter_context(_child_of(v1_cpu[1]))
        if swap.exists():
            swap.write_text(swap_limit)
        elif len(Path("/proc/swaps").read_text().splitlines()) > 1:
            raise BenchmarkError("this kernel cannot limit a cgroup's swap; turn swap off")

    def launcher(self) -> list[str]:
        """A prefix that runs a command in this group from its first page on, under the same pid."""
        join = 'echo $$ >"$1" && echo $$ >"$2" && shift 2 && exec "$@"'
        lists = [str(group / "cgroup.procs") for group in (self._memory, self._cpu)]
        return ["sh", "-c", join, "sh", *lists]

    def limit_cpu(self, cores: float) -> None:
        quota_us = round(cores * CFS_PERIOD_US)
        if self._is_v1:
            (self._cpu / "cpu.cfs_period_us").write_text(str(CFS_PERIOD_US))
            (self._cpu / "cpu.cfs_quota_us").write_text(str(quota_us))
        else:
            (self._cpu / "cpu.max").write_text(f"{quota_us} {CFS_PERIOD_US}")

    def oom_kills(self) -> int:
        file = "memory.oom_control" if self._is_v1 else "memory.events"
        return _counters(self._memory / file)["oom_kill"]

    def _watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(SAMPLE_S):
            anonymous = _counters(self._memory / "memory.stat")["rss" if self._is_v1 else "anon"]
            self.peak_anonymous_mib = max(self.peak_anonymous_mib, anonymous / 2**20)
            for pid in (self._memory / "cgroup.procs").read_text().split():
                # It may have ended since.
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{pid}/status").read_text()
                    kib = int(status.partition("VmHWM:")[2].split()[0])
                    self.peak_rss_mib = max(self.peak_rss_mib, kib / 1024)
