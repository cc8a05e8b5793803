//! Warns of messages that expired unread, in a few lines however many there are.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use halfmq_engine::{GroupId, TopicId};
use parking_lot::Mutex;

use super::Shard;

const REPORT_EVERY: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 16;

#[derive(Debug, Default, PartialEq, Eq)]
struct Tally {
    named: BTreeMap<(TopicId, GroupId), u64>,
    others: u64,
}

/// What has not been reported yet.
#[derive(Default)]
pub(super) struct Unread {
    tally: Mutex<Tally>,
    reported: Mutex<Option<Instant>>,
}

impl Unread {
    pub fn add(&self, topic: TopicId, group: GroupId, messages: u64) {
        let mut tally = self.tally.lock();
        if tally.named.len() < MAX_NAMED || tally.named.contains_key(&(topic, group)) {
            *tally.named.entry((topic, group)).or_default() += messages;
        } else {
            tally.others += messages;
        }
    }

    fn take_due(&self, now: Instant) -> Tally {
        let mut reported = self.reported.lock();
        if reported.is_some_and(|at| now < at + REPORT_EVERY) {
            return Tally::default();
        }
        let tally = std::mem::take(&mut *self.tally.lock());
        *reported = (!tally.named.is_empty()).then_some(now);
        tally
    }
}

impl Shard {
    pub(super) fn report_unread(&self) {
        const WHAT: &str = "messages expired unread; add consumers, or raise retention and any \
                            retentionSize";
        let Tally { named, others } = self.unread.take_due(Instant::now());
        for ((topic, group), messages) in named {
            let (topic, group) = {
                let engine = self.leader.engine();
                let topic = engine.topic(topic).map(|topic| topic.name.clone());
                (topic, engine.group(group).map(|group| group.name.clone()))
            };
            tracing::warn!(topic, group, messages, "{WHAT}");
        }
        if others > 0 {
            tracing::warn!(group = "(others)", messages = others, "{WHAT}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_few_and_leave_no_message_out() {
        let (unread, start) = (Unread::default(), Instant::now());
        assert_eq!(unread.take_due(start), Tally::default());
        unread.add(TopicId(1), GroupId(0), 5);
        assert_eq!(
            Vec::from_iter(unread.take_due(start).named.into_values()),
            [5]
        );

        for group in (0..100).chain(0..100) {
            unread.add(TopicId(1), GroupId(group), 1);
        }
        assert_eq!(unread.take_due(start + REPORT_EVERY / 2), Tally::default());
        let tally = unread.take_due(start + REPORT_EVERY);
        assert_eq!(Vec::from_iter(tally.named.into_values()), [2; MAX_NAMED]);
        assert_eq!(tally.others, 200 - 2 * MAX_NAMED as u64);
    }
}
