//! The situations that a run must get into before its passing means anything.

use std::collections::BTreeMap;
use std::fmt;

macro_rules! situations {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reached { $($name),* }
        const ALL: &[Reached] = &[$(Reached::$name),*];
    };
}

situations! {
    // Sends
    Resent, RepeatTakenAsNew, ForwardedRetry, ForwardedRetryAfterCrash,
    // Transactions
    Parked, Discarded, Expired, Conflicted, Resumed, Republished, DecidedByCheck,
    OppositeDecisionRefused, UnknownTransactionRefused,
    // Checks
    CheckedAtItsDeadline, CheckNotHandedOver, AskedAnotherProducer, AskedSenderAgain, SlotsFull,
    OverdueWithNobodyToAsk,
    // Consumers and retention
    Acked, MessageExpired, OutcomeExpired, SegmentDeleted, SideFileWritten, SideFileDeleted,
    CommittedAfterItsRetention, ListingPaged,
    // Crashes
    UnansweredHappened, UnansweredDidNotHappen, TornTail, CrashInCheckpoint, CrashInReclaiming,
    CrashInRecovery, CleanRestart,
}

/// How many cases reached each situation.
#[derive(Default)]
pub struct Coverage(BTreeMap<Reached, u64>);

impl Coverage {
    pub fn note(&mut self, situation: Reached, reached: bool) {
        if reached {
            self.0.insert(situation, 1);
        }
    }

    pub fn add(&mut self, other: Self) {
        for (situation, cases) in other.0 {
            *self.0.entry(situation).or_default() += cases;
        }
    }

    pub fn missed(&self) -> Vec<Reached> {
        let all = ALL.iter().copied();
        all.filter(|s| !self.0.contains_key(s)).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cases that reached each situation: {:#?}", self.0)
    }
}
