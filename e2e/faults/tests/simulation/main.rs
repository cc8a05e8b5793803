//! The workload on real shards in one process, over disks that lose power and a network that
//! reorders. `docs/reliability.md` says what a seed fixes.
//!
//! ```text
//! workload ─► gateway ─► brokers: a Shard for each spell, on a simulated cluster ◄─ nemesis
//!     └─► history ─► checker ◄─ each replica, read back as leader
//! ```
//!
//! `HALFMQ_TEST_SEED=N` plays one case again. `HALFMQ_TEST_CASES=N` plays that many, from that seed.

mod brokers;
mod case;
mod gateway;
mod nemesis;
mod scripts;

use std::time::Duration;

use crate::case::{Setup, play};

#[test]
fn power_loss_on_all_nodes() {
    let setup = |setup| Setup {
        // Recovery then has the log alone. The mixed faults have checkpoints too.
        checkpoint_every: Duration::from_hours(1),
        ..setup
    };
    play("power_loss_on_all_nodes", setup, async |case| {
        case.lose_power_before_a_send_is_synced().await;
        case.start_workload().await;
        for _ in 0..3 {
            case.lose_power_everywhere().await;
        }
    });
}

#[test]
fn all_nodes_restart_from_checkpoints() {
    let setup = |setup| Setup {
        // Leases, attempts and timers then come from the index, and not from a replay.
        checkpoint_every: Duration::from_millis(50),
        ..setup
    };
    play("all_nodes_restart", setup, async |case| {
        case.start_workload().await;
        for _ in 0..5 {
            case.await_a_lease().await;
            case.lose_power_everywhere().await;
        }
    });
}

#[test]
fn power_loss_on_one_node_with_pauses_and_partitions() {
    play(
        "power_loss_on_one_node",
        |it| it,
        async |case| {
            case.start_workload().await;
            for _ in 0..3 {
                case.lose_power_on_one().await;
            }
        },
    );
}

#[test]
fn power_loss_at_a_random_disk_operation() {
    play(
        "power_loss_at_a_random",
        Setup::with_retention,
        async |case| {
            case.start_workload().await;
            for _ in 0..5 {
                case.lose_power_at_a_disk_operation().await;
            }
        },
    );
}

#[test]
fn reordered_late_and_duplicated_messages() {
    play(
        "reordered",
        |it| it,
        async |case| {
            case.start_workload().await;
            for _ in 0..2 {
                case.reorder().await;
            }
        },
    );
}

#[test]
fn a_decision_replayed_after_a_failover_settles_no_other_transaction() {
    play(
        "a_decision_replayed",
        |it| it,
        async |case| {
            case.replay_decisions_after_a_failover().await;
            case.start_workload().await;
        },
    );
}

#[test]
fn lost_replies_and_retries_across_failovers() {
    play(
        "lost_replies",
        |it| it,
        async |case| {
            case.start_workload().await;
            for _ in 0..2 {
                case.lose_replies().await;
            }
        },
    );
}

#[test]
fn resizing_and_wiping_while_partitioned() {
    let setup = |setup: Setup| Setup {
        replicas: 1,
        ..setup.with_retention()
    };
    play("resizing", setup, async |case| {
        case.start_workload().await;
        case.workload().set_long_timers().await;
        for replicas in [3, 5] {
            case.resize(replicas).await;
        }
        case.await_retention().await;
        case.wipe().await;
        case.resize(3).await;
        case.wipe().await;
        assert!(case.snapshots() > 0);
        // It is far older than the log, and every replica must serve it in the read-back.
        case.end_retention();
        let timer = case.workload().keep_next_long_timer().await;
        assert!(timer.is_some(), "no long timer is left");
    });
}

#[test]
fn mixed_faults() {
    let setup = |setup: Setup| match setup.seed % 2 {
        0 => setup,
        _ => setup.with_retention(),
    };
    play("mixed_faults", setup, async |case| {
        case.start_workload().await;
        for _ in 0..5 {
            case.any_fault().await;
        }
    });
}
