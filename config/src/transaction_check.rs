//! When undecided transactions are checked, and which policy decides that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{duration, scalar, yaml};

/// The cluster's own settings, and the policies that override them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TransactionCheck {
    /// From storing a half message to its first check.
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// From one check to the next.
    #[serde(with = "duration")]
    pub interval: Duration,
    #[serde(deserialize_with = "scalar::max_checks")]
    pub max_checks: u16,
    pub on_exhausted: OnExhausted,
    #[serde(with = "duration")]
    pub parked_retention: Duration,
    #[serde(deserialize_with = "yaml::or_default")]
    pub policies: Vec<Policy>,
}

impl Default for TransactionCheck {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(6),
            interval: Duration::from_secs(60),
            max_checks: 15,
            on_exhausted: OnExhausted::Park,
            parked_retention: Duration::from_hours(30 * 24),
            policies: Vec::new(),
        }
    }
}

/// What becomes of a transaction that is still undecided after its last check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnExhausted {
    /// Keep it, undelivered, for someone to settle.
    #[default]
    Park,
    /// Roll it back.
    Discard,
}

/// Overrides for each of `topics`, and for each of `producer_groups` on any topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    pub name: String,
    #[serde(
        deserialize_with = "yaml::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub topics: Vec<String>,
    #[serde(
        deserialize_with = "yaml::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub producer_groups: Vec<String>,
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub interval: Option<Duration>,
    #[serde(
        deserialize_with = "scalar::optional_max_checks",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_checks: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_exhausted: Option<OnExhausted>,
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    pub parked_retention: Option<Duration>,
}

/// The settings in force for one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckSettings<'a> {
    /// The most specific policy that matched.
    pub policy: Option<&'a str>,
    pub timeout: Duration,
    pub interval: Duration,
    pub max_checks: u16,
    pub on_exhausted: OnExhausted,
    pub parked_retention: Duration,
}

impl TransactionCheck {
    /// Takes each setting from the producer group's policy, else the topic's, else the cluster's.
    /// It scans the policies, so a hot loop should call it once per topic and group.
    pub fn resolve(&self, topic: &str, producer_group: Option<&str>) -> CheckSettings<'_> {
        let lists = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
        let of_topic = self.policies.iter().find(|p| lists(&p.topics, topic));
        let of_group = producer_group.and_then(|group| {
            self.policies
                .iter()
                .find(|p| lists(&p.producer_groups, group))
        });
        let of_cluster = CheckSettings {
            policy: None,
            timeout: self.timeout,
            interval: self.interval,
            max_checks: self.max_checks,
            on_exhausted: self.on_exhausted,
            parked_retention: self.parked_retention,
        };
        [of_topic, of_group]
            .into_iter()
            .flatten()
            .fold(of_cluster, CheckSettings::overridden_by)
    }
}

impl<'a> CheckSettings<'a> {
    fn overridden_by(self, policy: &'a Policy) -> Self {
        Self {
            policy: Some(&policy.name),
            timeout: policy.timeout.unwrap_or(self.timeout),
            interval: policy.interval.unwrap_or(self.interval),
            max_checks: policy.max_checks.unwrap_or(self.max_checks),
            on_exhausted: policy.on_exhausted.unwrap_or(self.on_exhausted),
            parked_retention: policy.parked_retention.unwrap_or(self.parked_retention),
        }
    }
}
