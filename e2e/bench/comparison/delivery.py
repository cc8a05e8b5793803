"""Consumes what was committed, since an OK is only the server's word."""

from collections.abc import Sequence

from servers import Server

from comparison.lab import Lab
from comparison.options import GROUP, VERIFIED
from comparison.report import Sample, Table


def verify(lab: Lab, server: Server, protocol: str = "grpc") -> Sample:
    """A run of its own, so that consuming leaves no work behind to disturb a measured one."""
    lab.give_turn(server)
    found = lab.generator.run(
        server,
        protocol=protocol,
        topic=VERIFIED[protocol],
        duration=f"{lab.options.brief_seconds}s",
        verify_group=GROUP,
    )["verification"]
    # `halfmq bench` has failed if they differ.
    return {"Committed": found["committed"], "Delivered": found["delivered"]}


def add_table(
    lab: Lab, title: str, servers: Sequence[Server], protocols: Sequence[str] = ("grpc",)
) -> None:
    samples = {
        f"{server.name}, {protocol}": [verify(lab, server, protocol)]
        for server in servers
        for protocol in protocols
    }
    lab.report.add(Table(title, samples))


def delivery(lab: Lab) -> None:
    add_table(lab, "Delivery, in one further run each", lab.brokers, list(VERIFIED))
