//! One named checker for each promise. They compare what clients saw with the model, and know
//! nothing of how the shard is run or of which faults it met.

pub mod dense_offsets;
pub mod p1_durable;
pub mod p2_invisible;
pub mod p3_first_decision;
pub mod p4_exactly_once;
pub mod p5_fair_checks;
pub mod p6_punctual;
pub mod p7_parked;
pub mod p8_retention;
pub mod p9_gauges;

use std::fmt;

use crate::model::{Answer, Change, Model};
use crate::producers::{Check, Producers};
use crate::snapshot::Snapshot;

pub struct Broken {
    promise: &'static str,
    how: String,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken: {}: {}", self.promise, self.how)
    }
}

pub type Verdict = Result<(), Broken>;

/// Returns from a checker, naming the `PROMISE` in scope, unless the condition holds.
macro_rules! require {
    ($holds:expr, $($how:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::checkers::Broken { promise: PROMISE, how: format!($($how)+) });
        }
    };
}

macro_rules! require_eq {
    ($seen:expr, $expected:expr, $($what:tt)+) => {
        let (seen, expected) = (&$seen, &$expected);
        $crate::checkers::require!(
            seen == expected, "{}: saw {seen:?}, expected {expected:?}", format!($($what)+)
        );
    };
}
use {require, require_eq};

pub fn state(model: &Model, seen: &Snapshot) -> Vec<Broken> {
    let checkers = [
        p1_durable::state,
        p2_invisible::state,
        p3_first_decision::state,
        p4_exactly_once::state,
        p5_fair_checks::state,
        p6_punctual::state,
        p7_parked::state,
        p8_retention::state,
        p9_gauges::state,
        dense_offsets::state,
    ];
    let verdicts = checkers.iter().map(|checker| checker(model, seen));
    verdicts.filter_map(Result::err).collect()
}

/// Judges the checks that were ordered at one instant, given the producers as they were before.
pub fn round(model: &Model, producers: &Producers, checks: &[Check]) -> Vec<Broken> {
    let checkers = [p5_fair_checks::round, p6_punctual::round];
    let verdicts = checkers.iter().map(|c| c(model, producers, checks));
    verdicts.filter_map(Result::err).collect()
}

pub fn answer(change: &Change, expected: Answer, got: Answer) -> Verdict {
    if got == expected {
        return Ok(());
    }
    let promise = match change {
        Change::Send(_) => p4_exactly_once::PROMISE,
        Change::Ack(_) => p1_durable::PROMISE,
        Change::Resume(_) => p7_parked::PROMISE,
        _ => p3_first_decision::PROMISE,
    };
    let how = format!("{change:?} was answered {got:?}, not {expected:?}");
    Err(Broken { promise, how })
}
