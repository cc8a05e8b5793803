"""Starts each server when a section first needs it, and lets one run at a time."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from servers import Halfmq, Server, progress

from comparison.generator import Generator
from comparison.options import GROUP, QUEUES, TOPIC_TYPES, Options
from comparison.report import Report, Sample, Samples, number
from comparison.rivals import Floor, Upstream

S = TypeVar("S", bound=Server)

QUIET_WINDOW_S = 0.05
QUIET_SHARE_OF_A_CORE = 0.1
SETTLE_LIMIT_S = 1.5


class Lab:
    def __init__(self, options: Options, report: Report, scratch: Path, stack: ExitStack) -> None:
        self.options, self.report, self.scratch, self._stack = options, report, scratch, stack
        self.generator = Generator(options, report)
        # The median gRPC transactions per second, by server, once they are known.
        self.rates: dict[str, float] = {}
        self._servers: list[Server] = []
        self._active: Server | None = None

    @cached_property
    def halfmq(self) -> Halfmq:
        return self._keep(lambda: Halfmq(self.scratch / "halfmq"))

    @cached_property
    def floor(self) -> Floor:
        return self._keep(lambda: Floor(self.scratch / "floor"))

    @cached_property
    def upstreams(self) -> list[Upstream]:
        progress("Starting Apache RocketMQ twice, and warming each up")
        return [
            self._keep(lambda: Upstream(self.scratch / "upstream-default", syncs=False)),
            self._keep(lambda: Upstream(self.scratch / "upstream-tuned", syncs=True)),
        ]

    @property
    def brokers(self) -> list[Server]:
        return [self.halfmq, *self.upstreams]

    def _keep(self, launch: Callable[[], AbstractContextManager[S]]) -> S:
        return self._stack.enter_context(self.running(launch))

    @contextmanager
    def running(self, launch: Callable[[], AbstractContextManager[S]]) -> Iterator[S]:
        """A warm server that has the benchmark's topics, and takes turns with the others."""
        self.give_turn(None)
        with launch() as server:
            self._servers.append(server)
            self._active = server
            try:
                self._prepare(server)
                yield server
            finally:
                self._servers.remove(server)
                if self._active is server:
                    self._active = None

    def _prepare(self, server: Server) -> None:
        if isinstance(server, Halfmq):
            provision(server)
        if not isinstance(server, Upstream):
            self.generator.warm(server, self.options.warmup)
            return
        # The JVM recompiles when the load changes, so it meets every kind before the last stretch.
        seconds = self.options.upstream_warmup
        self.generator.warm(server, seconds * 0.25)
        self.generator.warm_plain(server, seconds * 0.08)
        self.generator.warm(server, seconds * 0.2, protocol="remoting")
        self.generator.warm(server, seconds * 0.35)

    def give_turn(self, server: Server | None) -> None:
        """Keeps the others' background work and unwritten data out of this one's figures."""
        if server is self._active:
            return
        if self._active:
            self._active.send_signal(signal.SIGSTOP)
            self._active = None
        if server:
            if server in self._servers:
                server.send_signal(signal.SIGCONT)
                self._active = server
            settle(server)
        os.sync()

    def alternate(self, servers: Sequence[S], measure: Callable[[S], Sample]) -> Samples:
        samples: Samples = {server.name: [] for server in servers}
        for run in range(1, self.options.runs + 1):
            for server in servers:
                self.give_turn(server)
                sample = measure(server)
                samples[server.name].append(sample)
                figure, value = next(iter(sample.items()))
                progress(f"  run {run}, {server.name}: {figure}: {number(value)}")
        return samples


def provision(halfmq: Server) -> None:
    for topic, kind in TOPIC_TYPES.items():
        halfmq.client("topic", "create", topic, f"--type={kind}", f"--queues={QUEUES}")
    halfmq.client("group", "create", GROUP)


def settle(server: Server) -> None:
    """Every timer that came due in a pause fires at once, which is no cost of the next load."""
    deadline = time.monotonic() + SETTLE_LIMIT_S
    while time.monotonic() < deadline:
        before = server.cpu_seconds()
        time.sleep(QUIET_WINDOW_S)
        if server.cpu_seconds() - before < QUIET_WINDOW_S * QUIET_SHARE_OF_A_CORE:
            return
