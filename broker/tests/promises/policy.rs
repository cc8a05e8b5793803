//! Random configs, and the rules that a config sets for one transaction.

use std::time::Duration;

use fastrand::Rng;
use halfmq_config::{Config, OnExhausted, Policy, TransactionCheck};

use crate::model::TOPICS;

pub const GROUP_WITH_POLICY: &str = "payments";

pub struct Rules {
    pub timeout_ms: u64,
    pub interval_ms: u64,
    pub max_checks: u32,
    pub discards: bool,
    pub parked_ms: u64,
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

/// Each setting comes from the producer group's policy, else the topic's, else the cluster.
pub fn rules(config: &Config, topic: &str, producer_group: &str) -> Rules {
    let cluster = &config.transaction_check;
    let policies = cluster.policies.iter();
    let of_group = (policies.clone()).filter(|p| p.producer_groups == [producer_group]);
    let matching = of_group.chain(policies.filter(|p| p.topics == [topic]));
    macro_rules! setting {
        ($name:ident) => {
            (matching.clone().find_map(|policy| policy.$name)).unwrap_or(cluster.$name)
        };
    }
    Rules {
        timeout_ms: millis(setting!(timeout)),
        interval_ms: millis(setting!(interval)),
        max_checks: setting!(max_checks).into(),
        discards: setting!(on_exhausted) == OnExhausted::Discard,
        parked_ms: millis(setting!(parked_retention)),
    }
}

pub fn random_config(rng: &mut Rng) -> Config {
    let mut of_topic = random_policy(rng, "of-topic");
    of_topic.topics = vec![TOPICS[0].name.into()];
    let mut of_group = random_policy(rng, "of-group");
    of_group.producer_groups = vec![GROUP_WITH_POLICY.into()];
    let mut policies = vec![of_topic, of_group];
    policies.retain(|_| rng.u8(..3) > 0);
    rng.shuffle(&mut policies);
    Config {
        transaction_check: TransactionCheck {
            timeout: check_delay(rng),
            interval: check_delay(rng),
            max_checks: rng.u16(1..=4),
            on_exhausted: on_exhausted(rng),
            parked_retention: retention(rng),
            policies,
        },
        retention: retention(rng),
        ..Config::default()
    }
}

fn random_policy(rng: &mut Rng, name: &str) -> Policy {
    Policy {
        name: name.into(),
        timeout: rng.bool().then(|| check_delay(rng)),
        interval: rng.bool().then(|| check_delay(rng)),
        max_checks: Some(rng.u16(1..=3)),
        on_exhausted: rng.bool().then(|| on_exhausted(rng)),
        parked_retention: rng.bool().then(|| retention(rng)),
        ..Policy::default()
    }
}

fn check_delay(rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.choice([100, 700, 6_000, 25_000, 60_000]).unwrap())
}

fn retention(rng: &mut Rng) -> Duration {
    Duration::from_secs(rng.choice([1, 30, 600, 72 * 3600, 720 * 3600]).unwrap())
}

fn on_exhausted(rng: &mut Rng) -> OnExhausted {
    match rng.u8(..3) {
        0 => OnExhausted::Discard,
        _ => OnExhausted::Park,
    }
}
