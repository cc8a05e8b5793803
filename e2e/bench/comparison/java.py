"""Loads from the stock Java clients, through the drivers in ../java."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from servers import HERE, BenchmarkError, Server, output_of

from comparison.generator import Outcome

CLASSIC_VERSION = "5.5.0"


@dataclass(frozen=True)
class Client:
    """The jars are those of the test suite whose `driver` script is in `suite`."""

    main_class: str
    suite: str
    build_args: tuple[str, ...] = ()

    def compile(self, classes: Path) -> str:
        """Returns the class path."""
        suite = HERE.parent / self.suite
        output_of([str(suite / "driver"), "build", *self.build_args])
        jars = suite.joinpath("target", *self.build_args, "classpath").read_text()
        sources = [str(HERE / f"java/{name}.java") for name in ("Load", self.main_class)]
        output_of(["javac", "-proc:none", "-d", str(classes), "-cp", jars, *sources])
        return f"{classes}:{jars}"


CLASSIC = Client("ClassicLoad", "classic/java", (CLASSIC_VERSION,))
GRPC = Client("GrpcLoad", "clients/java")


class Driver:
    """A client's JVM. Each server needs its own, as they are in different network namespaces."""

    def __init__(self, client: Client, classpath: str, server: Server, scratch: Path) -> None:
        self._address = server.nameserver if client is CLASSIC else server.grpc
        home = Path(tempfile.mkdtemp(prefix="java-", dir=scratch))
        self._log = home / "stderr"
        # This collector has no threads that take processor time from the server between pauses.
        jvm = ["java", "-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", f"-Duser.home={home}"]
        command = [*server.entrance, *jvm, "-cp", classpath, client.main_class]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    @contextmanager
    def producer(self, topic: str, threads: int, body_size: int) -> Iterator[None]:
        self.ask(f"open {self._address} {topic} {threads} {body_size}")
        yield
        self.ask("close")

    def ask(self, command: str) -> Outcome:
        assert self._process.stdout
        print(command, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            # The clients' logging prints here too.
            if line.startswith("{"):
                outcome: Outcome = json.loads(line)
                return outcome
        raise BenchmarkError(f"the Java client failed at {command!r}:\n{self._log.read_text()}")
