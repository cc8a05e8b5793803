//! What has lately happened on a topic, for metrics. It is not stored, and no command depends on it.

use crate::catalog::TopicKind;
use crate::command::Envelope;
use crate::kv::Kv;
use crate::state::Engine;
use crate::transactions::{Decider, Decision};

/// These two include the bounds of RocketMQ's histograms, so that those can be derived.
pub const SIZE_BOUNDS: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
pub const DURATION_BOUNDS_MS: [u64; 11] = [
    10, 50, 250, 1000, 5000, 15_000, 60_000, 600_000, 3_600_000, 43_200_000, 86_400_000,
];

/// Its bounds are kept elsewhere, as there are many with the same.
#[derive(Clone, Copy, Debug)]
pub struct Histogram<const N: usize> {
    /// How many values were at most each bound.
    pub within: [u64; N],
    pub count: u64,
    pub sum: u64,
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self {
            within: [0; N],
            count: 0,
            sum: 0,
        }
    }
}

impl<const N: usize> Histogram<N> {
    pub fn observe(&mut self, bounds: &[u64; N], value: u64) {
        for (within, bound) in self.within.iter_mut().zip(bounds) {
            *within += u64::from(value <= *bound);
        }
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
    }

    pub fn merged(&self, other: &Self) -> Self {
        Self {
            within: std::array::from_fn(|at| self.within[at] + other.within[at]),
            count: self.count + other.count,
            sum: self.sum.saturating_add(other.sum),
        }
    }
}

pub type Sizes = Histogram<{ SIZE_BOUNDS.len() }>;
pub type Durations = Histogram<{ DURATION_BOUNDS_MS.len() }>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub normal: Sizes,
    pub fifo: Sizes,
    pub delayed: Sizes,
    pub halves: Sizes,
    pub decided_by_producer: u64,
    pub decided_by_check: u64,
    pub decided_by_operator: u64,
    /// From the half to one of those decisions.
    pub until_commit: Durations,
    pub until_rollback: Durations,
}

impl Activity {
    pub fn merged(&self, other: &Self) -> Self {
        Self {
            normal: self.normal.merged(&other.normal),
            fifo: self.fifo.merged(&other.fifo),
            delayed: self.delayed.merged(&other.delayed),
            halves: self.halves.merged(&other.halves),
            decided_by_producer: self.decided_by_producer + other.decided_by_producer,
            decided_by_check: self.decided_by_check + other.decided_by_check,
            decided_by_operator: self.decided_by_operator + other.decided_by_operator,
            until_commit: self.until_commit.merged(&other.until_commit),
            until_rollback: self.until_rollback.merged(&other.until_rollback),
        }
    }

    pub(crate) fn note_decision(&mut self, decision: Decision, decider: Decider, after_ms: u64) {
        *match decider {
            Decider::Producer => &mut self.decided_by_producer,
            Decider::Check => &mut self.decided_by_check,
            Decider::Operator => &mut self.decided_by_operator,
            Decider::Discard | Decider::Expiry => return,
        } += 1;
        let durations = match decision {
            Decision::Commit => &mut self.until_commit,
            Decision::Rollback => &mut self.until_rollback,
        };
        durations.observe(&DURATION_BOUNDS_MS, after_ms);
    }
}

impl<K: Kv> Engine<K> {
    /// For a new leader, whose predecessor has reported what came before.
    pub fn forget_activity(&mut self) {
        for topic in self.catalog.topics.values_mut() {
            topic.activity = Activity::default();
        }
    }

    pub(crate) fn note_arrival(&mut self, envelope: Envelope, kind: TopicKind) {
        let Some(topic) = self.catalog.topics.get_mut(&envelope.topic) else {
            return;
        };
        let sizes = match kind {
            TopicKind::Any | TopicKind::Normal => &mut topic.activity.normal,
            TopicKind::Fifo => &mut topic.activity.fifo,
            TopicKind::Delay => &mut topic.activity.delayed,
            TopicKind::Transaction => &mut topic.activity.halves,
        };
        sizes.observe(&SIZE_BOUNDS, envelope.bytes.into());
    }
}
