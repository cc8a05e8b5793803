//! What each consumer group has acknowledged: a cursor, and ranges beyond it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::catalog::Reader;
use crate::command::{Applied, Refusal};
use crate::ids::{GroupId, TopicId};
use crate::keys::{Key, Table, decode, encode, field, load_table};
use crate::kv::Kv;
use crate::state::{Engine, Step};

/// Gaps are unacknowledged messages, which the leader's lease limit keeps well below this.
const MAX_RANGES: usize = 16_384;
const MAX_SUBSCRIPTIONS: usize = 262_144;

/// One group's view of one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: TopicId,
    pub group: GroupId,
    pub queue: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Everything below is acknowledged or expired.
    cursor: u64,
    /// Sorted, beyond the cursor, and never touching it or each other.
    acked: Vec<Range<u64>>,
}

impl Progress {
    /// The first offset at or after `from` that is not acknowledged.
    pub fn next_unacked(&self, from: u64) -> u64 {
        let from = from.max(self.cursor);
        let candidate = self.acked.partition_point(|range| range.end <= from);
        match self.acked.get(candidate) {
            Some(range) if range.start <= from => range.end,
            _ => from,
        }
    }

    fn count_unacked(&self, offsets: Range<u64>) -> u64 {
        let (start, end) = (offsets.start.max(self.cursor), offsets.end);
        if start >= end {
            return 0;
        }
        let first = self.acked.partition_point(|range| range.end <= start);
        let within = self.acked[first..].iter().take_while(|r| r.start < end);
        let acked: u64 = within.map(|r| r.end.min(end) - r.start.max(start)).sum();
        end - start - acked
    }

    /// Returns false, and changes nothing, if that would take one range too many.
    fn add(&mut self, mut new: Range<u64>) -> bool {
        if new.is_empty() || new.end <= self.cursor {
            return true;
        }
        let first = self.acked.partition_point(|range| range.end < new.start);
        let past = self.acked.partition_point(|range| range.start <= new.end);
        if first < past {
            new = new.start.min(self.acked[first].start)..new.end.max(self.acked[past - 1].end);
        }
        if new.start <= self.cursor {
            self.cursor = new.end;
            self.acked.drain(..past);
        } else if first < past || self.acked.len() < MAX_RANGES {
            self.acked.splice(first..past, [new]);
        } else {
            return false;
        }
        true
    }
}

#[derive(Default)]
pub(crate) struct ProgressTable {
    rows: BTreeMap<Subscription, Progress>,
    changed: BTreeSet<Subscription>,
}

impl ProgressTable {
    pub fn load(kv: &impl Kv) -> io::Result<Self> {
        let mut table = Self::default();
        for (key, row) in load_table(kv, Table::Progress)? {
            let subscription = Subscription {
                topic: TopicId(u32::from_be_bytes(field(&key, 1)?)),
                group: GroupId(u32::from_be_bytes(field(&key, 5)?)),
                queue: u16::from_be_bytes(field(&key, 9)?),
            };
            table.rows.insert(subscription, decode(&row)?);
        }
        Ok(table)
    }

    pub fn flush(&mut self, kv: &mut impl Kv) {
        for id in std::mem::take(&mut self.changed) {
            let key = Key::of(Table::Progress).u32(id.topic.0).u32(id.group.0);
            let key = key.u16(id.queue).0;
            match self.rows.get(&id) {
                Some(progress) => kv.put(key, encode(progress)),
                None => kv.delete(&key),
            }
        }
    }

    pub fn count_unacked(&self, subscription: Subscription, offsets: Range<u64>) -> u64 {
        match self.rows.get(&subscription) {
            Some(progress) => progress.count_unacked(offsets),
            None => offsets.end - offsets.start,
        }
    }

    pub fn forget_topic(&mut self, topic: TopicId) {
        let forgotten = self.rows.extract_if(.., |id, _| id.topic == topic);
        self.changed.extend(forgotten.map(|(id, _)| id));
    }
}

impl<K: Kv> Engine<K> {
    pub fn progress(&self, subscription: Subscription) -> &Progress {
        static NONE: Progress = Progress {
            cursor: 0,
            acked: Vec::new(),
        };
        self.progress.rows.get(&subscription).unwrap_or(&NONE)
    }

    /// Whether an ack would now make the group one of the topic's readers.
    pub fn would_add_reader(&self, topic: TopicId, group: GroupId) -> bool {
        self.progress.rows.len() < MAX_SUBSCRIPTIONS
            && self.topic(topic).is_some_and(|t| !t.is_read_by(group))
    }

    pub(crate) fn ack(&mut self, subscription: Subscription, offsets: &[Range<u64>]) -> Step {
        if !self.catalog.has_group(subscription.group) {
            return Err(Refusal::UnknownGroup.into());
        }
        let queue = self.queue(subscription.topic, subscription.queue);
        let queue = queue.ok_or(Refusal::UnknownTopic)?;
        if offsets.iter().any(|range| range.end > queue.end) {
            return Err(Refusal::UnknownOffset.into());
        }
        if !self.progress.rows.contains_key(&subscription) {
            self.subscribe(subscription)?;
        }
        self.progress.changed.insert(subscription);
        let progress = self.progress.rows.entry(subscription).or_default();
        progress.add(0..queue.start);
        if !offsets.iter().all(|range| progress.add(range.clone())) {
            let (what, limit) = ("gaps in a group's acks on one queue", MAX_RANGES);
            return Err(Refusal::Limit { what, limit }.into());
        }
        Ok(Applied::Done)
    }

    fn subscribe(&mut self, Subscription { topic, group, .. }: Subscription) -> Step<()> {
        if self.progress.rows.len() >= MAX_SUBSCRIPTIONS {
            let (what, limit) = ("pairs of group and queue", MAX_SUBSCRIPTIONS);
            return Err(Refusal::Limit { what, limit }.into());
        }
        if self.would_add_reader(topic, group) {
            self.catalog.edit(topic)?.readers.push(Reader {
                group,
                expired_unread: 0,
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn ranges_agree_with_a_set(adds in prop::collection::vec((0u64..40, 0u64..5), 0..40)) {
            let mut progress = Progress::default();
            let mut acked = BTreeSet::new();
            for (start, len) in adds {
                prop_assert!(progress.add(start..start + len));
                acked.extend(start..start + len);
                for from in 0..50 {
                    let expected = (from..).find(|offset| !acked.contains(offset));
                    prop_assert_eq!(Some(progress.next_unacked(from)), expected);
                    for end in from..from + 8 {
                        let unacked = (from..end).filter(|offset| !acked.contains(offset));
                        prop_assert_eq!(progress.count_unacked(from..end), unacked.count() as u64);
                    }
                }
            }
        }
    }

    #[test]
    fn a_full_table_still_takes_acks_that_close_gaps() {
        let mut progress = Progress::default();
        let odd = |n: u64| 2 * n + 1..2 * n + 2;
        assert!((0..MAX_RANGES as u64).all(|n| progress.add(odd(n))));
        assert!(!progress.add(odd(MAX_RANGES as u64)));
        assert!(progress.add(2..3));
        assert_eq!(progress.next_unacked(1), 4);
    }
}
