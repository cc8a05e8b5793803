//! Which topics a round has to look at, so that those with nothing due cost nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use halfmq_config::Config;
use halfmq_engine::TopicId;

#[derive(Default)]
pub(super) struct Agenda {
    /// What the times were worked out under.
    config: Option<Arc<Config>>,
    times_ms: HashMap<TopicId, u64>,
    by_time: BTreeSet<(u64, TopicId)>,
    /// Topics with a lane that no connected producer can be asked about.
    unheard: BTreeSet<TopicId>,
}

impl Agenda {
    /// Returns whether it is another config, under which every topic needs a look.
    pub fn adopt(&mut self, config: &Arc<Config>) -> bool {
        let old = self.config.replace(config.clone());
        old.is_none_or(|old| !Arc::ptr_eq(&old, config))
    }

    /// The earliest of the times given for a topic holds.
    pub fn look_at(&mut self, topic: TopicId, time_ms: u64) {
        let held_ms = self.times_ms.entry(topic).or_insert(u64::MAX);
        if time_ms < *held_ms {
            self.by_time.remove(&(*held_ms, topic));
            self.by_time.insert((time_ms, topic));
            *held_ms = time_ms;
        }
    }

    pub fn await_producer(&mut self, topic: TopicId) {
        self.unheard.insert(topic);
    }

    /// The round must put back each topic that still has something waiting.
    pub fn take(&mut self, now_ms: u64, producers_changed: bool) -> BTreeSet<TopicId> {
        let mut topics = BTreeSet::new();
        if producers_changed {
            topics.append(&mut self.unheard);
        }
        while let Some(&(time_ms, topic)) = self.by_time.first()
            && time_ms <= now_ms
        {
            self.by_time.pop_first();
            self.times_ms.remove(&topic);
            self.unheard.remove(&topic);
            topics.insert(topic);
        }
        topics
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_comes_up_once_at_its_earliest_time() {
        let (mut agenda, topic) = (Agenda::default(), TopicId(1));
        for time_ms in [30, 10, 20] {
            agenda.look_at(topic, time_ms);
        }
        let found = [9, 10, 30].map(|now_ms| agenda.take(now_ms, true).len());
        assert_eq!(found, [0, 1, 0]);
    }

    #[test]
    fn a_topic_without_a_producer_rests_until_the_producers_change() {
        let mut agenda = Agenda::default();
        agenda.await_producer(TopicId(1));
        let found = [false, true, true].map(|changed| agenda.take(u64::MAX, changed).len());
        assert_eq!(found, [0, 1, 0]);
    }
}
