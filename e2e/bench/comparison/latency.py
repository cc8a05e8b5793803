"""Latency below saturation, and the disk's share of it."""

import os
import statistics
import time
from collections.abc import Sequence

from servers import Halfmq, Server

from comparison.lab import Lab
from comparison.report import P50, P99, RATE, Sample, Samples, Table
from comparison.rivals import DEFAULT, FLOOR, TUNED

# A host may throttle a machine that syncs often, so the tail depends on the rate.
SHARES_OF_THE_SLOWEST = 0.1, 0.5
# Enough that a collector's pause at the end of a run leaves nothing unsent.
MOST_IN_FLIGHT = 1024


def fixed_rate(lab: Lab) -> None:
    brokers = lab.brokers
    for server in brokers:
        if server.name not in lab.rates:
            lab.give_turn(server)
            lab.rates[server.name] = lab.generator.measure(server)[RATE]
    for share in SHARES_OF_THE_SLOWEST:
        at_rate(lab, max(1, round(min(lab.rates.values()) * share)))


def at_rate(lab: Lab, rate: int) -> None:
    flags = {"rate": rate, "producers": MOST_IN_FLIGHT}
    servers = [*lab.brokers, lab.floor]
    samples = lab.alternate(servers, lambda server: lab.generator.measure(server, **flags))
    table = Table(f"Transactions over gRPC at a fixed {rate:,} a second", samples)
    table.expect(P99, Halfmq.name, "at most", {DEFAULT: 1, TUNED: 1 / 4})
    table.compare(P99, Halfmq.name, [FLOOR])
    table.compare(P50, Halfmq.name, [DEFAULT, TUNED])
    lab.report.add(table)


def lone_producer(lab: Lab) -> None:
    table = Table("A lone producer", alone(lab, [lab.halfmq, lab.floor]))
    table.expect(P50, Halfmq.name, "at most", {FLOOR: 1.5})
    lab.report.add(table)
    lab.give_turn(None)
    syncs = [raw_syncs(lab) for _ in range(lab.options.runs)]
    lab.report.add(Table("Appending one body and syncing it", {"this disk": syncs}))


def alone(lab: Lab, servers: Sequence[Server]) -> Samples:
    flags = {"producers": 1, "connections": 1, "duration": f"{lab.options.brief_seconds}s"}
    return lab.alternate(servers, lambda server: lab.generator.measure(server, **flags))


def raw_syncs(lab: Lab) -> Sample:
    body = os.urandom(lab.options.body_size)
    waits: list[float] = []
    with (lab.scratch / "raw").open("wb", buffering=0) as file:
        end = time.perf_counter() + 1
        while (start := time.perf_counter()) < end:
            file.write(body)
            os.fdatasync(file)
            waits.append(time.perf_counter() - start)
    return {RATE: len(waits) / sum(waits), P50: statistics.median(waits) * 1000}
