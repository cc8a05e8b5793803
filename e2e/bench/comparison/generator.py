"""Loads from `halfmq bench`, and the figures of each."""

from typing import Any

from servers import BenchmarkError, Server

from comparison.options import GROUP, PLAIN, TRANSACTIONS, Options
from comparison.report import CPU, GENERATOR_CPU, P50, P99, RATE, Report, Sample

Outcome = dict[str, Any]


class Generator:
    def __init__(self, options: Options, report: Report) -> None:
        self._options, self._report = options, report

    def flags(self, **changes: object) -> list[str]:
        """Those of a run of transactions over gRPC, but for `changes`."""
        options = self._options
        flags: dict[str, object] = {
            "topic": TRANSACTIONS,
            "producers": options.producers,
            "connections": options.connections,
            "body_size": options.body_size,
            **({} if "count" in changes else {"duration": f"{options.seconds}s"}),
            **changes,
        }
        return [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]

    def warm(self, server: Server, seconds: float, **changes: object) -> int:
        """A cold server may refuse some requests. Returns how many it completed."""
        if not seconds:
            return 0
        duration = f"{round(seconds * 1000)}ms"
        return int(server.bench(*self.flags(duration=duration, **changes))["completed"])

    def warm_plain(self, server: Server, seconds: float) -> None:
        """Sends for that long, and receives it all."""
        if sent := self.warm(server, seconds, topic=PLAIN, workload="send"):
            server.bench(*self._receive_flags(sent))

    def run(self, server: Server, **changes: object) -> Outcome:
        return self._checked(server, self.flags(**changes))

    def measure(self, server: Server, **changes: object) -> Sample:
        return figures(self.run(server, **changes))

    def receive(self, server: Server, backlog: int, topic: str = PLAIN) -> Outcome:
        outcome = self._checked(server, self._receive_flags(backlog, topic))
        if outcome["completed"] < backlog:
            self._report.fail(f"{server.name} delivered {outcome['completed']} of {backlog}")
        return outcome

    def _receive_flags(self, count: int, topic: str = PLAIN) -> list[str]:
        return self.flags(topic=topic, workload="receive", group=GROUP, count=count)

    def _checked(self, server: Server, flags: list[str]) -> Outcome:
        cpu_before = server.cpu_seconds()
        outcome = server.bench(*flags)
        outcome["serverCpuSeconds"] = server.cpu_seconds() - cpu_before
        load = f"{server.name} under {' '.join(flags)}"
        if not outcome["completed"]:
            raise BenchmarkError(f"{load} completed nothing: {outcome['firstError']}")
        if outcome["errors"] or outcome["refused"] or outcome["unsent"]:
            self._report.fail(
                f"{load}: {outcome['errors']} errors, {outcome['refused']} refused and "
                f"{outcome['unsent']} unsent beside {outcome['completed']} completed; "
                f"first error: {outcome['firstError']}"
            )
        return outcome


def figures(outcome: Outcome) -> Sample:
    return {
        RATE: outcome["perSecond"],
        CPU: outcome["serverCpuSeconds"] / outcome["completed"] * 1e6,
        GENERATOR_CPU: outcome["cpuSeconds"] / outcome["completed"] * 1e6,
        P50: outcome["latencyMs"]["p50"],
        P99: outcome["latencyMs"]["p99"],
    }
