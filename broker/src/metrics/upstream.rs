//! A survey under Apache RocketMQ's names and labels, for the dashboards that were made for it.

use halfmq_config::Cluster;
use halfmq_config::names::{RETRY_PREFIX, TRACE_TOPIC};
use halfmq_engine::{DURATION_BOUNDS_MS, Listed, SIZE_BOUNDS};
use halfmq_gateway::scrape::{Labels, Name, Page};

use super::names::{arrivals, seconds};
use super::survey::{Survey, TopicSurvey};

const HALVES: Name = (
    "rocketmq_half_messages",
    "Half messages that await a decision.",
);
const COMMITS: Name = ("rocketmq_commit_messages_total", "Committed transactions.");
const ROLLBACKS: Name = (
    "rocketmq_rollback_messages_total",
    "Transactions that were told to roll back.",
);
const IN: Name = (
    "rocketmq_messages_in_total",
    "Messages that producers stored.",
);
const IN_BYTES: Name = (
    "rocketmq_throughput_in_total",
    "The bytes that producers stored.",
);
const SIZES: Name = (
    "rocketmq_message_size",
    "The sizes of stored messages, in bytes.",
);
const OUT: Name = (
    "rocketmq_messages_out_total",
    "Messages given to consumers.",
);
const OUT_BYTES: Name = (
    "rocketmq_throughput_out_total",
    "The bytes given to consumers.",
);
const LAG: Name = (
    "rocketmq_consumer_lag_messages",
    "Messages that the group has not finished with.",
);
const IN_FLIGHT: Name = (
    "rocketmq_consumer_inflight_messages",
    "Messages that were delivered and are not acknowledged.",
);
const READY: Name = (
    "rocketmq_consumer_ready_messages",
    "The lag, without the messages in flight.",
);
const DEAD_LETTERED: Name = (
    "rocketmq_send_to_dlq_messages_total",
    "Messages that became dead letters.",
);
const DELAYED: Name = (
    "rocketmq_timing_messages",
    "Delayed messages that are not visible yet.",
);
const DELAYED_IN: Name = (
    "rocketmq_timer_enqueue_total",
    "Delayed messages that producers stored.",
);
const TOPICS: Name = ("rocketmq_topic_number", "The shard's topics.");
const GROUPS: Name = (
    "rocketmq_consumer_group_number",
    "The shard's consumer groups.",
);

// RocketMQ documents these two without their unit, and its exporter appends it.
const LAG_AGE: [&str; 2] = [
    "rocketmq_consumer_lag_latency",
    "rocketmq_consumer_lag_latency_milliseconds",
];
const LAG_AGE_HELP: &str = "The age of the group's oldest unfinished message, in milliseconds.";
const UNTIL_COMMIT: [&str; 2] = [
    "rocketmq_finish_message_latency",
    "rocketmq_finish_message_latency_milliseconds",
];
const UNTIL_COMMIT_HELP: &str = "From a half message to its commit, in seconds as in RocketMQ.";
const UNTIL_COMMIT_BOUNDS: [u64; 6] = [5, 60, 600, 3600, 43_200, 86_400];

fn flag(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

pub(super) fn report(page: &mut Page, survey: &Survey, cluster: &Cluster) {
    let broker_name = format!("shard-{}", cluster.shard);
    let node = [
        ("cluster", &*cluster.name),
        ("node_type", "broker"),
        ("node_id", &*broker_name),
    ];
    page.gauge(TOPICS, &node, survey.topic_count as f64);
    page.gauge(GROUPS, &node, survey.dead_letters.len() as f64);
    for topic in &survey.topics {
        let of_topic = [&node[..], &[("topic", &*topic.name)]].concat();
        let is_system = ("is_system", flag(topic.name == TRACE_TOPIC));
        let of_traffic = [&of_topic[..], &[is_system]].concat();
        page.gauge(DELAYED, &of_topic, topic.delayed as f64);
        consumers(page, topic, &of_traffic);
        let Some(arrivals) = arrivals(topic) else {
            continue;
        };
        transactions(page, topic, &of_topic);
        page.counter(DELAYED_IN, &of_topic, topic.activity.delayed.count);
        for (kind, sizes) in arrivals {
            let labels = [&of_traffic[..], &[("message_type", kind)]].concat();
            page.counter(IN, &labels, sizes.count);
            page.counter(IN_BYTES, &labels, sizes.sum);
            if sizes.count > 0 {
                let buckets = SIZE_BOUNDS
                    .into_iter()
                    .map(|it| it as f64)
                    .zip(sizes.within);
                page.histogram(SIZES, &labels, buckets, (sizes.count, sizes.sum as f64));
            }
        }
    }
}

fn transactions(page: &mut Page, topic: &TopicSurvey, labels: &Labels<'_>) {
    let pending = topic.halves.counts[Listed::Pending as usize];
    page.gauge(HALVES, labels, pending as f64);
    page.counter(COMMITS, labels, topic.totals.committed);
    page.counter(ROLLBACKS, labels, topic.totals.rolled_back);
    let times = &topic.activity.until_commit;
    for name in UNTIL_COMMIT {
        let buckets = (DURATION_BOUNDS_MS.into_iter().zip(times.within))
            .filter(|(bound_ms, _)| UNTIL_COMMIT_BOUNDS.contains(&(bound_ms / 1000)))
            .map(|(bound_ms, within)| (seconds(bound_ms), within));
        let totals = (times.count, seconds(times.sum));
        page.histogram((name, UNTIL_COMMIT_HELP), labels, buckets, totals);
    }
}

fn consumers(page: &mut Page, topic: &TopicSurvey, of_topic: &Labels<'_>) {
    let is_retry = ("is_retry", flag(topic.name.starts_with(RETRY_PREFIX)));
    for (group, consumers) in &topic.consumers {
        let mut labels = [of_topic, &[("consumer_group", &**group)]].concat();
        page.counter(DEAD_LETTERED, &labels, consumers.consumed.dead_letters);
        labels.push(is_retry);
        page.counter(OUT, &labels, consumers.consumed.messages);
        page.counter(OUT_BYTES, &labels, consumers.consumed.bytes);
        let Some(lag) = consumers.lag else {
            continue;
        };
        page.gauge(LAG, &labels, lag.messages as f64);
        page.gauge(IN_FLIGHT, &labels, lag.in_flight as f64);
        page.gauge(
            READY,
            &labels,
            lag.messages.saturating_sub(lag.in_flight) as f64,
        );
        for name in LAG_AGE {
            page.gauge((name, LAG_AGE_HELP), &labels, lag.age_ms as f64);
        }
    }
}
