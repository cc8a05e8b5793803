//! Seeded property tests of the promises, on a real shard over a disk that can lose power.
//!
//! ```text
//! workload ─► case ─► node: shard, Raft, log, index and side store ─► what clients see ─┐
//!               └───► worlds: every model that fits the answers so far ─► checkers ◄────┘
//! ```
//!
//! `HALFMQ_TEST_SEED=N` plays one case again. `HALFMQ_TEST_CASES=N` plays that many, from that seed.

mod alarms;
mod case;
mod checkers;
mod coverage;
mod disk;
mod model;
mod node;
mod policy;
mod producers;
mod replay;
mod snapshot;
mod workload;
mod worlds;

use std::ops::Range;
use std::time::Duration;

use crate::case::Case;
use crate::coverage::Coverage;
use crate::workload::Op;

const CASES: u64 = 40;
const REPLAY_CASES: u64 = 4;
const SCRIPTED_CASES: u64 = 4;
/// A case takes seconds at most, so only a hang reaches this.
const CASE_DEADLINE: Duration = Duration::from_secs(180);

#[test]
fn random_histories_keep_every_promise() {
    let seeds = seeds(CASES);
    let mut coverage = Coverage::default();
    for seed in seeds.clone() {
        coverage.add(play(seed, async |case| {
            case.play_randomly(|_| true).await;
            case.wind_down().await;
            replay::a_bare_engine_reaches_the_live_state(case);
        }));
    }
    println!("{coverage}");
    if seeds.end - seeds.start >= CASES {
        assert_eq!(coverage.missed(), [], "no case reached these");
    }
}

#[test]
fn one_log_gives_one_state_under_any_config_and_clock() {
    for seed in seeds(REPLAY_CASES) {
        play(seed, async |case| {
            // The log must stay whole. Restarts still checkpoint, but delete no segment.
            case.play_randomly(|op| *op != Op::Checkpoint).await;
            replay::other_nodes_reach_the_live_state(case).await;
        });
    }
}

/// Nothing but retention's own entries follows the last decision.
#[test]
fn a_quiet_broker_deletes_its_last_message() {
    for seed in seeds(SCRIPTED_CASES) {
        play(seed, async |case| {
            case.flood(1).await;
            case.wind_down().await;
        });
    }
}

/// One cut touches at most 1024 rows, and one page lists at most 1000.
#[test]
fn a_backlog_that_takes_several_cuts_keeps_every_promise() {
    for seed in seeds(1) {
        play(seed, async |case| {
            case.flood(1100).await;
            case.wind_down().await;
            replay::a_bare_engine_reaches_the_live_state(case);
        });
    }
}

fn seeds(default_cases: u64) -> Range<u64> {
    let number = |name| {
        let text = std::env::var(name).ok()?;
        Some(
            text.parse()
                .unwrap_or_else(|_| panic!("{name} is no number")),
        )
    };
    match (number("HALFMQ_TEST_SEED"), number("HALFMQ_TEST_CASES")) {
        (Some(first), cases) => first..first + cases.unwrap_or(1),
        (None, cases) => 0..cases.unwrap_or(default_cases),
    }
}

/// One thread of each kind and no forced yields, so that a seed fixes the order of events.
fn play(seed: u64, script: impl AsyncFnOnce(&mut Case)) -> Coverage {
    alarms::listen();
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .max_blocking_threads(1)
        .on_thread_start(move || fastrand::seed(seed))
        .build()
        .unwrap();
    runtime.block_on(async {
        let trace = case::Trace::new(seed);
        let whole = tokio::task::unconstrained(async {
            let mut case = Case::start(seed, trace).await;
            script(&mut case).await;
            case.finish().await
        });
        let mut whole = std::pin::pin!(whole);
        let finished = tokio::time::timeout(CASE_DEADLINE, &mut whole).await;
        finished.expect("the case hangs")
    })
}
