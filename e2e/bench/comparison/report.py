"""Figures, the targets on their ratios, and the tables that show both."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from servers import progress

RATE = "Per second"
CPU = "Server CPU each, µs"
GENERATOR_CPU = "Generator CPU each, µs"
P50 = "Latency p50, ms"
P99 = "Latency p99, ms"

# The figures of one run.
Sample = dict[str, float]
# Each server's runs, by its name.
Samples = dict[str, list[Sample]]
Relation = Literal["at least", "at most", "under"]


@dataclass(frozen=True)
class Target:
    what: str
    ratio: float
    relation: Relation
    bound: float

    @property
    def met(self) -> bool:
        return {
            "at least": self.ratio >= self.bound,
            "at most": self.ratio <= self.bound,
            "under": self.ratio < self.bound,
        }[self.relation]

    def cells(self) -> list[str]:
        verdict = "met" if self.met else "MISSED"
        return [self.what, f"{self.ratio:#.3g}", f"{self.relation} {self.bound:.3g}", verdict]


@dataclass
class Table:
    title: str
    samples: Samples
    # The ratios that have no target.
    ratios: dict[str, float] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    def median(self, server: str, figure: str) -> float:
        return statistics.median(sample[figure] for sample in self.samples[server])

    def compare(self, figure: str, ours: str, theirs: Sequence[str]) -> None:
        for other in theirs:
            what, ratio = self._ratio(figure, ours, other)
            self.ratios[what] = ratio

    def expect(
        self, figure: str, ours: str, relation: Relation, bounds: Mapping[str, float]
    ) -> None:
        """`bounds` has the target for the ratio to each other server."""
        for other, bound in bounds.items():
            self.targets.append(Target(*self._ratio(figure, ours, other), relation, bound))

    def _ratio(self, figure: str, ours: str, other: str) -> tuple[str, float]:
        what = f"{figure.partition(',')[0]}: {ours} ÷ {other}"
        return what, self.median(ours, figure) / self.median(other, figure)

    def markdown(self) -> str:
        figures = list(dict.fromkeys(key for runs in self.samples.values() for key in runs[0]))
        rows = [
            [server, *(summary([run[key] for run in runs if key in run]) for key in figures)]
            for server, runs in self.samples.items()
        ]
        parts = [f"### {self.title}", grid(["", *figures], rows)]
        ratios = [target.cells() for target in self.targets]
        ratios += [[what, f"{ratio:#.3g}", "", ""] for what, ratio in self.ratios.items()]
        if ratios:
            parts.append(grid(["", "Ratio", "Target", ""], ratios))
        return "\n\n".join(parts)


class Report:
    """Prints and saves each table as it comes, so that a run that is cut short keeps them."""

    def __init__(self, path: Path, conditions: Mapping[str, object]) -> None:
        self.path, self._conditions = path, conditions
        self._tables: list[Table] = []
        self.failures: list[str] = []

    def add(self, table: Table) -> None:
        print(f"\n{table.markdown()}\n", flush=True)
        self._tables.append(table)
        self._save()

    def fail(self, text: str) -> None:
        """Fails the benchmark at its end: the other figures are still worth having."""
        progress(f"  FAILED: {text}")
        self.failures.append(text)
        self._save()

    def missed(self) -> list[str]:
        return [
            "{}. {} is {}, not {}".format(table.title, *target.cells()[:3])
            for table in self._tables
            for target in table.targets
            if not target.met
        ]

    def _save(self) -> None:
        tables = [
            asdict(table) | {"targets": [asdict(it) | {"met": it.met} for it in table.targets]}
            for table in self._tables
        ]
        saved = {"conditions": self._conditions, "tables": tables, "failures": self.failures}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(saved, indent=2) + "\n")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def summary(values: Sequence[float]) -> str:
    if len(values) < 2:
        return "".join(map(number, values))
    return "{} ({} to {})".format(
        *map(number, (statistics.median(values), min(values), max(values)))
    )


def grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        f"| {' | '.join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))} |"
        for line in lines
    )
