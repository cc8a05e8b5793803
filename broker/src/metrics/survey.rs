//! Reading the shard for a scrape. Apply waits for the engine's lock, so that is taken for one
//! topic, group or queue at a time, and for at most the head of an index.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use halfmq_config::Config;
use halfmq_config::names::{DEAD_LETTER_PREFIX, owning_group};
use halfmq_engine::{
    Activity, Durations, GroupBacklog, GroupId, Listed, Reader, Spot, Subscription, TopicId, Totals,
};
use halfmq_replication::Halted;

use super::counters::{CheckResults, Consumed};
use crate::Shard;

/// Further topics, and a topic's further groups, share series under a name that none can have.
const OTHERS: &str = "(others)";
const NAMED_TOPICS_PER_SHARD: usize = 4096;
const NAMED_PER_TOPIC: usize = 64;
const NAMED_CONSUMERS_PER_SHARD: usize = 8192;
const NAMED_PRODUCERS_PER_SHARD: usize = 4096;

pub(super) struct Survey {
    pub topics: Vec<TopicSurvey>,
    /// With those that have no series of their own.
    pub topic_count: usize,
    /// Of every group.
    pub dead_letters: Vec<(String, u64)>,
    pub check_delays: Durations,
}

#[derive(Default)]
pub(super) struct TopicSurvey {
    pub name: String,
    pub totals: Totals,
    pub activity: Activity,
    pub check_results: CheckResults,
    pub halves: Halves,
    pub without_producer: u64,
    pub check_window: Duration,
    pub delayed: u64,
    pub overdue_ms: u64,
    /// If it is a topic of dead letters.
    not_redriven: u64,
    /// These two are by label.
    pub producers: BTreeMap<String, Halves>,
    pub consumers: BTreeMap<String, Consumers>,
}

#[derive(Default)]
pub(super) struct Halves {
    /// Indexed by [`Listed`].
    pub counts: [u64; 3],
    pub oldest_age_ms: u64,
}

#[derive(Default)]
pub(super) struct Consumers {
    pub consumed: Consumed,
    /// None for a group that pulls, and has stored no offset.
    pub lag: Option<Lag>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    pub messages: u64,
    pub in_flight: u64,
    pub age_ms: u64,
    pub expired_unread: u64,
}

impl TopicSurvey {
    /// How much older its oldest pending half may get within the window.
    fn slack_ms(&self) -> Option<i64> {
        let slack_ms = self.check_window.as_millis() as i64 - self.halves.oldest_age_ms as i64;
        (self.halves.counts[Listed::Pending as usize] > 0).then_some(slack_ms)
    }

    fn add(&mut self, other: &Self) {
        self.totals.committed += other.totals.committed;
        self.totals.rolled_back += other.totals.rolled_back;
        self.totals.discarded += other.totals.discarded;
        self.totals.expired += other.totals.expired;
        self.totals.checks += other.totals.checks;
        self.totals.contradictions += other.totals.contradictions;
        // Retries and dead letters are not what producers sent.
        if owning_group(&other.name).is_none() {
            self.activity = self.activity.merged(&other.activity);
        }
        for (sum, count) in self.check_results.iter_mut().zip(other.check_results) {
            *sum += count;
        }
        let slack_ms = [&*self, other].into_iter().filter_map(Self::slack_ms).min();
        self.halves.add(&other.halves);
        self.without_producer += other.without_producer;
        // So that the oldest age exceeds it just if that is so in one of the topics.
        let window_ms = slack_ms.map(|ms| self.halves.oldest_age_ms.saturating_add_signed(ms));
        let longest = self.check_window.max(other.check_window);
        self.check_window = window_ms.map_or(longest, Duration::from_millis);
        self.delayed += other.delayed;
        self.overdue_ms = self.overdue_ms.max(other.overdue_ms);
        for halves in other.producers.values() {
            self.producers.entry(OTHERS.into()).or_default().add(halves);
        }
        for consumers in other.consumers.values() {
            (self.consumers.entry(OTHERS.into()).or_default()).add(consumers);
        }
    }
}

impl Halves {
    fn add(&mut self, other: &Self) {
        self.oldest_age_ms = self.oldest_age_ms.max(other.oldest_age_ms);
        for (sum, count) in self.counts.iter_mut().zip(other.counts) {
            *sum += count;
        }
    }
}

impl Consumers {
    fn add(&mut self, other: &Self) {
        self.consumed.messages += other.consumed.messages;
        self.consumed.bytes += other.consumed.bytes;
        self.consumed.retries += other.consumed.retries;
        self.consumed.dead_letters += other.consumed.dead_letters;
        if let Some(lag) = other.lag {
            let sum = self.lag.get_or_insert_default();
            sum.messages += lag.messages;
            sum.in_flight += lag.in_flight;
            sum.expired_unread += lag.expired_unread;
            sum.age_ms = sum.age_ms.max(lag.age_ms);
        }
    }
}

/// How many more pairs of topic and group may have series of their own.
struct Allowance(usize);

impl Allowance {
    fn label(&mut self, rank_in_topic: usize, name: &str) -> String {
        if rank_in_topic >= NAMED_PER_TOPIC || self.0 == 0 {
            return OTHERS.to_owned();
        }
        self.0 -= 1;
        name.to_owned()
    }
}

struct Surveyor<'a> {
    shard: &'a Shard,
    config: &'a Config,
    now_ms: u64,
    groups: HashMap<GroupId, String>,
    producer_names: Allowance,
    consumer_names: Allowance,
}

pub(super) fn take(shard: &Shard, config: &Config) -> Result<Survey, Halted> {
    let (ids, groups) = {
        let engine = shard.leader.engine();
        let groups = engine.groups().map(|it| (it.id, it.name.clone()));
        let topics = Vec::from_iter(engine.topics().map(|it| it.id));
        (topics, HashMap::<_, _>::from_iter(groups))
    };
    let live = ids.iter().map(|id| id.0);
    let live = HashSet::<u32>::from_iter(live.chain(groups.keys().map(|id| id.0)));
    // A later id may have been given out since.
    let newest = live.iter().copied().max().unwrap_or(0);
    (shard.counters).forget(|id| id < newest && !live.contains(&id));

    let mut surveyor = Surveyor {
        shard,
        config,
        now_ms: shard.now_ms(),
        groups,
        producer_names: Allowance(NAMED_PRODUCERS_PER_SHARD),
        consumer_names: Allowance(NAMED_CONSUMERS_PER_SHARD),
    };
    let mut dead_letters = HashMap::new();
    dead_letters.extend(surveyor.groups.values().map(|name| (name.clone(), 0)));
    let (mut topics, mut others, mut topic_count) = (Vec::new(), None, 0);
    for id in ids {
        let Some(topic) = surveyor.topic(id)? else {
            continue;
        };
        topic_count += 1;
        let group = topic.name.strip_prefix(DEAD_LETTER_PREFIX);
        if let Some(count) = group.and_then(|group| dead_letters.get_mut(group)) {
            *count = topic.not_redriven;
        }
        if topics.len() < NAMED_TOPICS_PER_SHARD {
            topics.push(topic);
        } else {
            let sum = others.get_or_insert_with(|| TopicSurvey {
                name: OTHERS.into(),
                ..TopicSurvey::default()
            });
            sum.add(&topic);
        }
    }
    topics.extend(others);
    Ok(Survey {
        topics,
        topic_count,
        dead_letters: dead_letters.into_iter().collect(),
        check_delays: shard.counters.check_delays(),
    })
}

impl Surveyor<'_> {
    fn age_ms(&self, since_ms: Option<u64>) -> u64 {
        since_ms.map_or(0, |ms| self.now_ms.saturating_sub(ms))
    }

    /// None if it has just been deleted.
    fn topic(&mut self, id: TopicId) -> Result<Option<TopicSurvey>, Halted> {
        let found = self.shard.leader.query(|engine| {
            let oldest_ms = engine.oldest_pending_ms(id)?;
            let due_ms = engine.overdue_since_ms(id, self.now_ms)?;
            Ok(engine.topic(id).map(|topic| {
                let not_redriven = topic.not_redriven();
                let survey = TopicSurvey {
                    name: topic.name.clone(),
                    totals: topic.totals,
                    activity: topic.activity,
                    halves: Halves {
                        counts: Listed::ALL.map(|state| topic.count(state)),
                        oldest_age_ms: self.age_ms(oldest_ms),
                    },
                    delayed: topic.delayed(),
                    overdue_ms: self.age_ms(due_ms),
                    not_redriven: not_redriven.end.saturating_sub(not_redriven.start),
                    ..TopicSurvey::default()
                };
                (survey, engine.backlog_by_group(id), topic.readers.clone())
            }))
        })?;
        let Some((mut topic, backlogs, readers)) = found else {
            return Ok(None);
        };
        topic.check_results = self.shard.counters.check_results(id);
        self.add_producers(id, &mut topic, backlogs)?;
        self.add_consumers(id, &mut topic, &readers)?;
        Ok(Some(topic))
    }

    fn add_producers(
        &mut self,
        id: TopicId,
        topic: &mut TopicSurvey,
        mut backlogs: Vec<GroupBacklog>,
    ) -> Result<(), Halted> {
        let window = |group| {
            let settings = self.config.transaction_check.resolve(&topic.name, group);
            settings.timeout + settings.interval * settings.max_checks.into()
        };
        let mut longest = window(None);
        for backlog in &backlogs {
            let (group, pending) = (&*backlog.producer_group, pending(backlog));
            if pending > 0 {
                longest = longest.max(window(Some(group).filter(|it| !it.is_empty())));
                if !self.shard.checker.can_ask(&topic.name, group) {
                    topic.without_producer += pending;
                }
            }
        }
        topic.check_window = longest;

        backlogs.retain(|it| !it.producer_group.is_empty());
        backlogs.sort_by_key(|it| Reverse(it.counts.iter().sum::<u64>()));
        for (rank, backlog) in backlogs.iter().enumerate() {
            let (leader, group) = (&self.shard.leader, &backlog.producer_group);
            let oldest_ms = leader.query(|engine| engine.oldest_pending_ms_of(id, group))?;
            let label = self.producer_names.label(rank, group);
            topic.producers.entry(label).or_default().add(&Halves {
                counts: backlog.counts,
                oldest_age_ms: self.age_ms(oldest_ms),
            });
        }
        Ok(())
    }

    /// In the order of their first read, so that a new group does not move a counter to another series.
    fn add_consumers(
        &mut self,
        id: TopicId,
        topic: &mut TopicSurvey,
        readers: &[Reader],
    ) -> Result<(), Halted> {
        let mut counted = self.shard.counters.consumed(id);
        let mut all = Vec::new();
        for reader in readers {
            let consumed = counted.remove(&reader.group).unwrap_or_default();
            all.push((reader.group, consumed, Some(self.lag(id, reader)?)));
        }
        all.extend(counted.into_iter().map(|(group, it)| (group, it, None)));

        for (rank, (group, consumed, lag)) in all.into_iter().enumerate() {
            let Some(name) = self.groups.get(&group) else {
                continue;
            };
            let label = self.consumer_names.label(rank, name);
            let sum = topic.consumers.entry(label).or_default();
            sum.add(&Consumers { consumed, lag });
        }
        Ok(())
    }

    fn lag(&self, topic: TopicId, reader: &Reader) -> Result<Lag, Halted> {
        let (leader, group) = (&self.shard.leader, reader.group);
        let id = Subscription { topic, group };
        let mut lag = Lag {
            expired_unread: reader.expired_unread,
            ..Lag::default()
        };
        let mut behind = Vec::new();
        {
            let engine = leader.engine();
            if let Some((topic, progress)) = engine.topic(topic).zip(engine.progress(id)) {
                (lag.messages, lag.in_flight) = (progress.lag(&topic.queues), progress.in_flight);
                for (number, queue) in (0..).zip(&topic.queues) {
                    if progress.unfinished > 0 || progress.cursor(number, queue) < queue.end {
                        behind.push(number);
                    }
                }
            }
        }
        for queue in behind {
            let oldest = leader.query(|engine| {
                let offset = engine.first_unfinished(id, queue)?;
                engine.queue_entry(topic, Spot { queue, offset })
            })?;
            lag.age_ms = lag.age_ms.max(self.age_ms(oldest.map(|it| it.visible_ms)));
        }
        Ok(lag)
    }
}

fn pending(backlog: &GroupBacklog) -> u64 {
    backlog.counts[Listed::Pending as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_run_out_in_a_topic_and_in_the_shard() {
        let mut names = Allowance(100);
        let mut named_in_next_topic = || {
            let labels = (0..1000).map(|rank| names.label(rank, "billing"));
            labels.filter(|label| label != OTHERS).count()
        };
        assert_eq!([(); 3].map(|()| named_in_next_topic()), [64, 36, 0]);
    }

    #[test]
    fn a_long_window_among_the_others_hides_no_overdue_half() {
        let summed = |topics: &[(u64, u64, u64)]| {
            let mut sum = TopicSurvey::default();
            for &(pending, oldest_age_ms, window_ms) in topics {
                sum.add(&TopicSurvey {
                    halves: Halves {
                        counts: [pending, 0, 0],
                        oldest_age_ms,
                    },
                    check_window: Duration::from_millis(window_ms),
                    ..TopicSurvey::default()
                });
            }
            (sum.halves.oldest_age_ms, sum.check_window.as_millis())
        };
        assert_eq!(summed(&[(0, 0, 900), (1, 30, 20), (1, 50, 900)]), (50, 40));
        assert_eq!(summed(&[(1, 10, 20), (1, 50, 900), (0, 0, 1)]), (50, 60));
    }
}
