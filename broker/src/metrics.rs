//! The shard's metrics. They are read from its state at each scrape, so they agree with the
//! listing, survive a restart, and go with their topic.

use std::sync::{Arc, Weak};

use halfmq_engine::{Listed, TopicId};
use halfmq_replication::{Halted, Leader, Replica};
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts};

/// A topic's further groups share one series, under a label that no group can have.
const NAMED_GROUPS_PER_TOPIC: usize = 64;
const OTHER_GROUPS: &str = "(others)";

struct Families {
    /// Indexed by [`Listed`].
    listed: [GaugeVec; 3],
    oldest_age: GaugeVec,
    outcomes: IntCounterVec,
    checks: IntCounterVec,
    contradictions: IntCounterVec,
    expired_unread: IntCounterVec,
}

impl Families {
    fn new() -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| GaugeVec::new(Opts::new(name, help), &["topic"]);
        let counter =
            |name: &str, help: &str, labels| IntCounterVec::new(Opts::new(name, help), labels);
        Ok(Self {
            listed: [
                gauge(
                    "halfmq_half_messages_pending",
                    "Half messages that await a decision.",
                )?,
                gauge(
                    "halfmq_half_messages_parked",
                    "Half messages that are out of checks.",
                )?,
                gauge(
                    "halfmq_half_messages_conflicted",
                    "Half messages that were rolled back, and then told to commit.",
                )?,
            ],
            oldest_age: gauge(
                "halfmq_half_message_oldest_age_seconds",
                "The age of the oldest pending half message, or 0.",
            )?,
            outcomes: counter(
                "halfmq_transactions_total",
                "Transactions that have ended.",
                &["topic", "outcome"][..],
            )?,
            checks: counter(
                "halfmq_transaction_checks_total",
                "Checks handed to a producer.",
                &["topic"],
            )?,
            contradictions: counter(
                "halfmq_transaction_conflicting_decisions_total",
                "Decisions refused because the opposite one came first.",
                &["topic"],
            )?,
            expired_unread: counter(
                "halfmq_messages_expired_unread_total",
                "Messages that retention deleted before the group acknowledged them.",
                &["topic", "group"],
            )?,
        })
    }

    fn all(&self) -> impl Iterator<Item = &dyn Collector> {
        let gauges = self.listed.iter().chain([&self.oldest_age]);
        let counters = [
            &self.outcomes,
            &self.checks,
            &self.contradictions,
            &self.expired_unread,
        ];
        let gauges = gauges.map(|gauge| gauge as &dyn Collector);
        gauges.chain(counters.map(|counter| counter as &dyn Collector))
    }

    fn add_topic(&self, leader: &Leader, id: TopicId) -> Result<(), Halted> {
        let now_ms = leader.clock().now_ms();
        leader.query(|engine| {
            let age_ms = engine
                .oldest_pending_ms(id)?
                .map_or(0, |ms| now_ms.saturating_sub(ms));
            let Some(topic) = engine.topic(id) else {
                return Ok(());
            };
            let (name, totals) = (topic.name.as_str(), topic.totals);
            for (gauge, state) in self.listed.iter().zip(Listed::ALL) {
                gauge
                    .with_label_values(&[name])
                    .set(topic.count(state) as f64);
            }
            self.oldest_age
                .with_label_values(&[name])
                .set(age_ms as f64 / 1000.0);
            for (outcome, count) in [
                ("committed", totals.committed),
                ("rolled_back", totals.rolled_back),
                ("discarded", totals.discarded),
                ("expired", totals.expired),
            ] {
                self.outcomes
                    .with_label_values(&[name, outcome])
                    .inc_by(count);
            }
            self.checks.with_label_values(&[name]).inc_by(totals.checks);
            self.contradictions
                .with_label_values(&[name])
                .inc_by(totals.contradictions);
            for (rank, reader) in topic.readers.iter().enumerate() {
                let group = engine.group(reader.group).map(|it| it.name.as_str());
                let group = group.filter(|_| rank < NAMED_GROUPS_PER_TOPIC);
                self.expired_unread
                    .with_label_values(&[name, group.unwrap_or(OTHER_GROUPS)])
                    .inc_by(reader.expired_unread);
            }
            Ok(())
        })
    }
}

struct ShardCollector {
    replica: Weak<Replica>,
    described: Families,
}

pub fn collector(replica: &Arc<Replica>) -> prometheus::Result<Box<dyn Collector>> {
    Ok(Box::new(ShardCollector {
        replica: Arc::downgrade(replica),
        described: Families::new()?,
    }))
}

impl Collector for ShardCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.described.all().flat_map(Collector::desc).collect()
    }

    /// Only the leader reports, so that a sum over pods counts each message once. One that halts
    /// reports nothing, which is better than a part of the truth.
    fn collect(&self) -> Vec<MetricFamily> {
        let leader = self.replica.upgrade().and_then(|replica| replica.leader());
        let (Some(leader), Ok(families)) = (leader, Families::new()) else {
            return Vec::new();
        };
        let topics = Vec::from_iter(leader.engine().topics().map(|topic| topic.id));
        match topics
            .into_iter()
            .try_for_each(|id| families.add_topic(&leader, id))
        {
            Ok(()) => families.all().flat_map(Collector::collect).collect(),
            Err(_) => Vec::new(),
        }
    }
}
