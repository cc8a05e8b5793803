//! What became of one message in one consumer group.

use std::time::Duration;

use crate::history::{Ack, Change, Delivery, Facts, GROUPS, Group, Key, Place, Time};

pub(super) struct Trails<'a> {
    facts: &'a Facts,
    /// By group, place and attempt.
    deliveries: Vec<&'a Delivery>,
    acks: Vec<Ack>,
    acks_begun: Vec<Ack>,
}

pub(super) struct Trail<'a> {
    facts: &'a Facts,
    pub group: &'static Group,
    pub key: Key,
    /// By attempt. Those whose replies were lost are missing.
    pub deliveries: &'a [&'a Delivery],
    /// When the first ack began.
    pub ack_begun: Option<Time>,
    /// When the first ack was answered OK.
    pub acked: Option<Time>,
}

impl<'a> Trails<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let mut trails = Self {
            facts,
            deliveries: facts.deliveries.iter().collect(),
            acks: facts.acks.clone(),
            acks_begun: facts.acks_begun.clone(),
        };
        trails.deliveries.sort_by_key(|it| it.lease());
        trails.acks.sort_unstable();
        trails.acks_begun.sort_unstable();
        trails
    }

    /// Of all that was delivered.
    pub fn all(&self) -> impl Iterator<Item = Trail<'_>> {
        let runs = (self.deliveries).chunk_by(|one, other| subject(one) == subject(other));
        runs.map(|run| self.of(run[0].group, run[0].copy.key, Some(run[0].copy.place)))
    }

    /// Empty for a message whose place nobody saw.
    pub fn of(&self, group: u8, key: Key, place: Option<Place>) -> Trail<'_> {
        let wanted = place.map(|place| (group, place));
        let first = |acks: &[Ack]| {
            let found = acks.get(acks.partition_point(|it| Some((it.group, it.place)) < wanted));
            (found.filter(|it| Some((it.group, it.place)) == wanted)).map(|it| it.at)
        };
        let all = &self.deliveries;
        let start = all.partition_point(|it| Some(subject(it)) < wanted);
        let end = all.partition_point(|it| Some(subject(it)) <= wanted);
        Trail {
            facts: self.facts,
            group: &GROUPS[usize::from(group)],
            key,
            deliveries: &all[start..end],
            ack_begun: first(&self.acks_begun),
            acked: first(&self.acks),
        }
    }
}

fn subject(delivery: &Delivery) -> (u8, Place) {
    (delivery.group, delivery.copy.place)
}

impl Trail<'_> {
    pub fn change(&self, delivery: &Delivery) -> Option<&Change> {
        self.facts.changes.get(&delivery.lease())
    }

    /// When the first delivery arrived.
    pub fn delivered(&self) -> Option<Time> {
        self.deliveries.iter().map(|it| it.at).min()
    }

    /// Whether the lease of `delivery`, and then `lost` more that no consumer saw, may have ended
    /// for a request that began at `asked` and was answered at `at`.
    pub fn may_have_lapsed(&self, delivery: &Delivery, lost: u16, asked: Time, at: Time) -> bool {
        let more = self.group.invisible * lost.into();
        let passed = |from, time: Duration| self.facts.may_have_passed(time + more, from, at);
        let first_lapsed = passed(delivery.asked, self.group.invisible);
        match self.change(delivery) {
            Some(change) if change.ok.is_some_and(|ok| ok < asked) => {
                passed(change.begun, change.invisible)
            }
            Some(change) => first_lapsed || passed(change.begun, change.invisible),
            None => first_lapsed,
        }
    }

    /// Whether it may have used up its attempts, and the last one's time, by `at`.
    pub fn may_be_exhausted(&self, at: Time) -> bool {
        let max = self.group.max_attempts;
        match self.deliveries.last() {
            // A change that is answered before `at` may have come after the lease's first end.
            Some(last) => {
                self.may_have_lapsed(last, max.saturating_sub(last.attempt), last.asked, at)
            }
            None => (self.facts.message(self.key).sends.begun).is_some_and(|sent| {
                (self.facts).may_have_passed(self.group.invisible * max.into(), sent, at)
            }),
        }
    }
}
