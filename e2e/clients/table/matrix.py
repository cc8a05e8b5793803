"""The table's rows and columns: the scenarios, the clients, and which cells cannot run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

if TYPE_CHECKING:
    from table.stage import Stage

CLIENTS_DIR = Path(__file__).resolve().parents[1]
LANGUAGES = ("java", "python", "go", "node", "rust")
MAX_BODY_BYTES = 4 << 20

# What a scenario can need, and a client.yaml can say that its client lacks.
FEATURES = {
    "batch": "sends several messages in one request",
    "change_invisible": "changes a message's invisible time",
    "close_in_retry": "closes a FIFO push consumer while a message awaits its next attempt",
    "namespace": "takes a namespace",
    "push": "has a push consumer",
    "recall": "recalls a delayed message",
    "second_decision": "decides one transaction twice",
}


@dataclass(frozen=True)
class Client:
    """A language's client.yaml."""

    language: str
    package: str
    version: str
    pinned_in: str
    max_body_bytes: int = MAX_BODY_BYTES
    min_poll: int = 0
    lacks: dict[str, str] = field(default_factory=dict)

    @property
    def directory(self) -> Path:
        return CLIENTS_DIR / self.language

    @staticmethod
    def load(language: str) -> "Client":
        if language not in LANGUAGES:
            raise ValueError(f"there is no driver for {language!r}; choose from {LANGUAGES}")
        text = (CLIENTS_DIR / language / "client.yaml").read_text()
        client = Client(language, **yaml.safe_load(text))
        if unknown := client.lacks.keys() - FEATURES.keys():
            raise ValueError(f"{language}/client.yaml lacks {unknown}, which are not in FEATURES")
        return client


Play = Callable[["Stage"], None]


@dataclass(frozen=True)
class Scenario:
    play: Play
    needs: tuple[str, ...]
    alone: bool
    raw: bool

    @property
    def name(self) -> str:
        return self.play.__name__

    @property
    def summary(self) -> str:
        return " ".join((self.play.__doc__ or "").split())

    def obstacles(self, client: Client) -> list[str]:
        """Why it cannot run with this client."""
        return [client.lacks[need] for need in self.needs if need in client.lacks]


SCENARIOS: list[Scenario] = []


def scenario(*needs: str, alone: bool = False, raw: bool = False) -> Callable[[Play], Play]:
    """Adds a row, which the function's docstring describes.

    One that runs `alone` has the server to itself. A `raw` one uses no client, and so runs once.
    """
    if unknown := set(needs) - FEATURES.keys():
        raise ValueError(f"{unknown} are not in FEATURES")

    def add(play: Play) -> Play:
        SCENARIOS.append(Scenario(play, needs, alone, raw))
        return play

    return add


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    language: str

    @property
    def name(self) -> str:
        return f"{self.scenario.name}-{self.language}"


def cells(clients: list[Client]) -> list[Cell]:
    """The cells that can run, with those that run alone last."""
    found = []
    for row in sorted(SCENARIOS, key=lambda row: row.alone):
        if row.raw:
            found.append(Cell(row, "raw"))
        else:
            found += [Cell(row, c.language) for c in clients if not row.obstacles(c)]
    return found
