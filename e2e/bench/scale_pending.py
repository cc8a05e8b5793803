"""Millions of halves that nobody has decided, and the return of their producer."""

import time

from scale_rig import RESTART_LIMIT_S, Limited, Rig, wait_until
from servers import BenchmarkError, progress

TOPIC = "orders"
TRANSACT = ["--workload=transaction", f"--topic={TOPIC}", "--producers=64"]
# So that transactions can be timed on the backlog's own topic, with no checks beside them.
NO_CHECKS = {"transactionCheck": {"timeout": "24h"}}
CHECKS = {"transactionCheck": {"timeout": "6s"}}
DISK_BYTES_PER_HALF = 1000
MOST_UNANSWERED = 64
FREEZE_S = 2


def total(page: str, name: str) -> float:
    """The sum of the topic's series of a metric."""
    lines = [it for it in page.splitlines() if it.startswith(f"halfmq_{name}{{")]
    values = [float(it.rpartition(" ")[2]) for it in lines if f'topic="{TOPIC}"' in it]
    if not values:
        raise BenchmarkError(f"halfmq does not export halfmq_{name} for {TOPIC}")
    return sum(values)


def pending(server: Limited) -> float:
    return total(server.scrape(), "half_messages_pending")


def key_prefix(tenth: int) -> str:
    return f"order-{tenth}-"


def slowest_find_s(server: Limited, count: int) -> float:
    """For the whole command. Each key is asked for once, so none is cached."""
    times_s = []
    for offset, scope in enumerate([[f"--topic={TOPIC}"], []]):
        for tenth, number in [(0, offset), (5, offset), (9, count // 10 - 1 - offset)]:
            key = f"{key_prefix(tenth)}{number}"
            started = time.monotonic()
            found = server.json("tx", "list", f"--key={key}", *scope)
            times_s.append(time.monotonic() - started)
            if [half["keys"] for half in found] != [[key]]:
                raise BenchmarkError(f"exactly one half has the key {key}, but got {found}")
    return max(times_s)


def take_checks(rig: Rig, server: Limited) -> None:
    """The producer answers "unknown" about halves that are not its own, so the backlog stays."""
    progress("Connecting a producer")

    def read(name: str) -> float:
        return total(server.scrape(), name)

    window_s = read("transaction_check_window_seconds")
    server.reconfigure(CHECKS)
    wait_until("the new timeout", lambda: read("transaction_check_window_seconds") < window_s)
    wait_until("a check to be due", lambda: read("half_message_oldest_age_seconds") > 7)
    rig.table.equal("Checks before the producer returns", read("transaction_checks_total"), 0)

    with server.loaded(*TRANSACT, "--duration=60s") as load:
        first_s = wait_until("a check", lambda: read("transaction_checks_total") > 0)
        rig.table.at_most("From the producer's start to its first check", first_s, 1, " s")
        # One that keeps up has few unanswered, however many the broker would send.
        load.freeze()
        time.sleep(FREEZE_S)
        unanswered = read("transaction_checks_total") - read("transaction_check_results_total")
    rig.table.check(
        f"Unanswered checks once it has stalled for {FREEZE_S} s",
        f"{unanswered:,.0f}",
        f"1 to {MOST_UNANSWERED}",
        0 < unanswered <= MOST_UNANSWERED,
    )

    # Its kill has left halves of its own, which the next producer does not know either.
    wait_until("the producer to be gone", lambda: read("half_messages_without_producer") > 0)
    before = pending(server)
    report = server.run(*TRANSACT, f"--duration={3 * rig.args.run_seconds}s")
    checks_per_s = report["checks"] / report["seconds"]
    rig.table.check("Checks answered", f"{checks_per_s:,.0f}/s", "some", checks_per_s > 0)
    rig.table.check(
        "Its own transactions meanwhile",
        f"{report['perSecond']:,.0f}/s, p99 {report['latencyMs']['p99']:,.0f} ms",
        "some in every second",
        all(report["timeline"][: int(report["seconds"])]),
    )
    rig.table.equal("Pending after the checks", pending(server), int(before))


def measure(rig: Rig) -> None:
    count = rig.args.halves
    rig.need_disk(count * DISK_BYTES_PER_HALF)
    hold = ["--workload=half", f"--topic={TOPIC}", "--producers=256"]
    with rig.server(NO_CHECKS) as full:
        progress(f"Sending {count:,} halves")
        rig.fill(
            lambda tenth, size: full.run(
                *hold, f"--count={size}", f"--key-prefix={key_prefix(tenth)}"
            ),
            count,
        )
        rig.table.note("On disk", f"{full.disk_gb():.1f} GB")
        rig.table.equal("Pending", pending(full), count)
        scrapes_s = [full.scrape_seconds(20)]
        with rig.empty_server(NO_CHECKS) as empty:
            rig.compare(
                "New transactions on the same topic",
                full,
                empty,
                lambda server: server.run(*TRANSACT, rig.duration)["perSecond"],
            )
        before_kill = pending(full)

    progress("Restarting after SIGKILL")
    with rig.server(NO_CHECKS) as server:
        serving_s = server.seconds_until_serving(TOPIC, "reader")
        rig.table.at_most("Serving after SIGKILL", serving_s, RESTART_LIMIT_S, " s")
        scrapes_s.append(server.scrape_seconds(20))
        rig.table.equal("Pending after the restart", pending(server), int(before_kill))
        rig.table.at_most("Finding a half by key, slowest", slowest_find_s(server, count), 1, " s")
        take_checks(rig, server)
        scrapes_s.append(server.scrape_seconds(20))
    rig.table.at_most("Scrape, slowest", max(scrapes_s) * 1000, 100, " ms")
