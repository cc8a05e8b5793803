"""A backlog of plain messages far larger than memory."""

import time

from scale_rig import RESTART_LIMIT_S, Limited, Rig, wait_until
from servers import progress

TOPIC = "backlog"
GROUP = "reader"
PRODUCERS = 8
BATCH = 256
SEND = ["--workload=send", f"--topic={TOPIC}", f"--producers={PRODUCERS}", f"--batch={BATCH}"]
RECEIVE = ["--workload=receive", f"--topic={TOPIC}", f"--group={GROUP}", "--producers=8"]
RECEIVE += ["--batch=32", "--ack-batch"]
DISK_BYTES_PER_MESSAGE = 330
# For the empty server, and for what the timed runs add.
SPARE_DISK_BYTES = 5 * 10**9
# Few enough that the fresh ones stay in the page cache.
MOST_READ_IN_A_RUN = 300_000


def stored(server: Limited) -> int:
    return int(server.json("topic", "describe", TOPIC)["messages"])


def compare_reading(rig: Rig, full: Limited) -> None:
    count = min(MOST_READ_IN_A_RUN, rig.args.messages // (2 * rig.args.rounds))

    def rate(server: Limited) -> float:
        if server is not full:
            server.run(*SEND, f"--count={count}")
        return float(server.run(*RECEIVE, f"--count={count}")["perSecond"])

    # Its group starts at the oldest message and goes on, so no run reads what another cached.
    with rig.empty_server() as empty:
        rig.compare("Receiving the oldest with acks, against fresh ones", full, empty, rate)


def kill_under_load(rig: Rig, server: Limited) -> None:
    progress("Restarting after SIGKILL under load")
    before, seconds = stored(server), rig.args.run_seconds
    with server.loaded(*SEND, f"--duration={seconds + 3}s") as load:
        wait_until("the load to begin", lambda: stored(server) > before)
        time.sleep(seconds)
        server.kill()
        with rig.server() as restarted:
            serving_s = restarted.seconds_until_serving(TOPIC, GROUP)
            rig.table.at_most("Serving after SIGKILL under load", serving_s, RESTART_LIMIT_S, " s")
            found = stored(restarted)
        report = load.report()
    rig.table.check(
        "Sends that the kill broke off", f"{report['errors']:,}", "some", report["errors"] > 0
    )
    # The probe is one more. What was in flight may have been stored, and never answered.
    least = before + report["completed"] + 1
    most = least + PRODUCERS * BATCH
    rig.table.check(
        "Messages after the restart", f"{found:,}", f"{least:,} to {most:,}", least <= found <= most
    )


def measure(rig: Rig) -> None:
    count = rig.args.messages
    rig.need_disk(count * DISK_BYTES_PER_MESSAGE + SPARE_DISK_BYTES)
    with rig.server() as full:
        progress(f"Sending {count:,} messages")
        rig.fill(lambda _, size: full.run(*SEND, f"--count={size}"), count)
        rig.table.equal("Messages in backlog", stored(full), count)
        rig.table.note("On disk", f"{full.disk_gb():.1f} GB")
        with rig.empty_server() as empty:
            rig.compare("Sending", full, empty, lambda it: it.run(*SEND, rig.duration)["perSecond"])
        compare_reading(rig, full)
        kill_under_load(rig, full)
