"""Rates and server CPU in a closed loop."""

from contextlib import ExitStack

from servers import BenchmarkError, Halfmq, Server

from comparison import java
from comparison.generator import figures
from comparison.lab import Lab
from comparison.options import JAVA_CLASSIC, JAVA_GRPC, PLAIN
from comparison.report import CPU, RATE, Sample, Samples, Table
from comparison.rivals import DEFAULT, ECHO, FLOOR, TUNED, Floor

HALFMQ = Halfmq.name


def transactions(lab: Lab) -> None:
    servers = [*lab.brokers, lab.floor]
    with lab.running(lambda: Floor(None)) as echo:
        samples = lab.alternate([*servers, echo], lab.generator.measure)
    table = Table("Transactions over gRPC", samples)
    table.expect(RATE, HALFMQ, "at least", {DEFAULT: 1.5, TUNED: 4})
    table.expect(CPU, HALFMQ, "at most", {DEFAULT: 1 / 2, TUNED: 1 / 5, FLOOR: 1.5})
    table.compare(RATE, HALFMQ, [FLOOR, ECHO])
    lab.rates = {server.name: table.median(server.name, RATE) for server in lab.brokers}
    lab.report.add(table)


def remoting(lab: Lab) -> None:
    brokers = lab.brokers
    lab.give_turn(lab.halfmq)
    lab.generator.warm(lab.halfmq, lab.options.warmup, protocol="remoting")
    samples = lab.alternate(brokers, lambda it: lab.generator.measure(it, protocol="remoting"))
    title = "Transactions over the classic protocol, counted when the one-way commit is sent"
    lab.report.add(confirmation(title, samples))


def classic_java(lab: Lab) -> None:
    samples = from_java(lab, java.CLASSIC, JAVA_CLASSIC)
    table = Table("Transactions from the classic Java client", samples)
    table.expect(RATE, HALFMQ, "at least", {DEFAULT: 1, TUNED: 2})
    table.expect(CPU, HALFMQ, "at most", {DEFAULT: 1 / 3, TUNED: 1 / 5})
    lab.report.add(table)


def grpc_java(lab: Lab) -> None:
    samples = from_java(lab, java.GRPC, JAVA_GRPC)
    lab.report.add(confirmation("Transactions from the gRPC Java client", samples))


def plain(lab: Lab) -> None:
    brokers = lab.brokers
    lab.give_turn(lab.halfmq)
    lab.generator.warm_plain(lab.halfmq, lab.options.warmup)
    receives: Samples = {server.name: [] for server in brokers}

    def send_then_receive(server: Server) -> Sample:
        sent = lab.generator.run(server, topic=PLAIN, workload="send")
        receives[server.name].append(figures(lab.generator.receive(server, sent["completed"])))
        return figures(sent)

    sends = lab.alternate(brokers, send_then_receive)
    for title, samples in ("Plain sends", sends), ("Receiving them, with an ack each", receives):
        table = Table(title, samples)
        table.expect(RATE, HALFMQ, "at least", {DEFAULT: 1.5, TUNED: 2})
        table.compare(CPU, HALFMQ, [DEFAULT, TUNED])
        lab.report.add(table)


def confirmation(title: str, samples: Samples) -> Table:
    table = Table(title, samples)
    for figure in RATE, CPU:
        table.compare(figure, HALFMQ, [DEFAULT, TUNED])
    return table


def from_java(lab: Lab, client: java.Client, topic: str) -> Samples:
    options, brokers = lab.options, lab.brokers
    classpath = client.compile(lab.scratch / "classes")
    drivers: dict[str, java.Driver] = {}

    def measure(server: Server) -> Sample:
        driver = drivers[server.name]
        with driver.producer(topic, options.producers, options.body_size):
            cpu_before = server.cpu_seconds()
            outcome = driver.ask(f"run {options.seconds}")
            cpu_seconds = server.cpu_seconds() - cpu_before
        completed = outcome["completed"]
        account = f"{server.name} under {client.main_class}: {outcome}"
        if not completed:
            raise BenchmarkError(account)
        if outcome["errors"] or completed < outcome["sent"]:
            lab.report.fail(account)
        return {RATE: completed / outcome["seconds"], CPU: cpu_seconds / completed * 1e6}

    with ExitStack() as stack:
        for server in brokers:
            lab.give_turn(server)
            driver = stack.enter_context(java.Driver(client, classpath, server, lab.scratch))
            drivers[server.name] = driver
            with driver.producer(topic, options.producers, options.body_size):
                driver.ask(f"run {options.java_warmup}")
        return lab.alternate(brokers, measure)
