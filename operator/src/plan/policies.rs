//! Which policies go into a cluster's config file.

use std::collections::HashMap;

use halfmq_config::{Policy, limits};

use super::{invalid, parse_duration};
use crate::declared::DeclaredPolicy;
use crate::verdict::{Reason, Verdict};

/// The rest of the file is well under 4 KiB.
const MAX_POLICY_BYTES: usize = limits::MAX_FILE_BYTES - 4096;

pub struct Admission {
    /// Valid, free of conflicts and within the config file's limits.
    pub policies: Vec<Policy>,
    /// For each declared policy, in order: why it is not wholly in the file.
    pub outcomes: Vec<Result<(), Verdict>>,
}

/// Gives each target to the first policy that lists it. A later one keeps its other targets.
pub fn admit_policies(oldest_first: &[DeclaredPolicy]) -> Admission {
    let mut file = ConfigFile::default();
    let outcomes = oldest_first
        .iter()
        .map(|declared| file.add(validate(declared)?))
        .collect();
    // The order among rivals must not reach the config's hash.
    file.policies.sort_by(|a, b| a.name.cmp(&b.name));
    Admission {
        policies: file.policies,
        outcomes,
    }
}

fn validate(declared: &DeclaredPolicy) -> Result<Policy, Verdict> {
    let spec = declared.spec()?;
    let duration = |key, text: &Option<String>| {
        text.as_deref()
            .map(|text| parse_duration(key, text))
            .transpose()
    };
    let set = |names: &[String]| {
        let mut names = names.to_vec();
        names.sort();
        names.dedup();
        names
    };
    let policy = Policy {
        name: declared.name().to_owned(),
        topics: set(&spec.topics),
        producer_groups: set(&spec.producer_groups),
        timeout: duration("timeout", &spec.timeout)?,
        interval: duration("interval", &spec.interval)?,
        max_checks: spec.max_checks,
        on_exhausted: spec.on_exhausted.map(Into::into),
        parked_retention: duration("parkedRetention", &spec.parked_retention)?,
    };
    policy.validate().map_err(invalid)?;
    Ok(policy)
}

#[derive(Default)]
struct ConfigFile {
    policies: Vec<Policy>,
    bytes: usize,
    /// From a kind of target and its name to an index into `policies`.
    owners: HashMap<(&'static str, String), usize>,
}

impl ConfigFile {
    fn add(&mut self, mut policy: Policy) -> Result<(), Verdict> {
        let mut lost = Vec::new();
        for (kind, names) in targets(&mut policy) {
            names.retain(|name| {
                let owner = self
                    .owners
                    .get(&(kind, name.clone()))
                    .map(|&i| &self.policies[i].name);
                lost.extend(
                    owner.map(|owner| format!("{kind} {name} follows the older policy {owner}")),
                );
                owner.is_none()
            });
        }
        let has_targets = !policy.topics.is_empty() || !policy.producer_groups.is_empty();
        if has_targets {
            self.push(policy)?;
        }
        if lost.is_empty() {
            return Ok(());
        }
        let effect = if has_targets {
            "applies only to its other targets"
        } else {
            "has no effect"
        };
        Err(Reason::Conflict.because(format!(
            "this policy {effect} until each target is listed in one policy only: {}",
            lost.join(", ")
        )))
    }

    fn push(&mut self, mut policy: Policy) -> Result<(), Verdict> {
        let yaml = serde_yaml::to_string(&policy).map_err(invalid)?;
        let indented_bytes = yaml.len() + 4 * yaml.lines().count();
        if self.policies.len() == limits::MAX_POLICIES
            || self.bytes + indented_bytes > MAX_POLICY_BYTES
        {
            return Err(Reason::LimitReached.because(format!(
                "older policies fill the cluster's config file, which holds {} policies and 1 MiB; \
                 merge or delete some",
                limits::MAX_POLICIES
            )));
        }
        for (kind, names) in targets(&mut policy) {
            self.owners.extend(
                names
                    .iter()
                    .map(|name| ((kind, name.clone()), self.policies.len())),
            );
        }
        self.bytes += indented_bytes;
        self.policies.push(policy);
        Ok(())
    }
}

fn targets(policy: &mut Policy) -> [(&'static str, &mut Vec<String>); 2] {
    [
        ("topic", &mut policy.topics),
        ("producer group", &mut policy.producer_groups),
    ]
}

#[cfg(test)]
mod tests {
    use halfmq_config::Config;
    use serde_json::{Value, json};

    use super::*;
    use crate::declared::fixture;
    use crate::plan::Plan;

    fn policy(name: &str, mut spec: Value) -> DeclaredPolicy {
        spec["clusterRef"] = json!({"name": "shop"});
        fixture(name, spec)
    }

    fn reasons(admission: &Admission) -> Vec<Option<Reason>> {
        admission
            .outcomes
            .iter()
            .map(|o| o.as_ref().err().map(|v| v.reason))
            .collect()
    }

    #[test]
    fn the_older_policy_wins_a_target_and_the_younger_keeps_the_rest() {
        let admission = admit_policies(&[
            policy("old", json!({"topics": ["orders"]})),
            policy(
                "part",
                json!({"topics": ["orders", "refunds"], "producerGroups": ["orders"]}),
            ),
            policy("none", json!({"topics": ["refunds"]})),
        ]);
        let kept: Vec<_> = admission.policies.iter().map(|p| json!(p)).collect();
        assert_eq!(
            kept,
            [
                json!({"name": "old", "topics": ["orders"]}),
                json!({"name": "part", "topics": ["refunds"], "producerGroups": ["orders"]}),
            ]
        );
        assert_eq!(
            reasons(&admission),
            [None, Some(Reason::Conflict), Some(Reason::Conflict)]
        );
        let message = &admission.outcomes[1].as_ref().unwrap_err().message;
        assert!(
            message.ends_with("topic orders follows the older policy old"),
            "{message}"
        );
    }

    #[test]
    fn a_malformed_policy_claims_nothing() {
        let admission = admit_policies(&[
            policy("typed", json!({"topics": ["orders"], "maxChecks": "many"})),
            policy("ranged", json!({"topics": ["orders"], "interval": "1ms"})),
            policy("good", json!({"topics": ["orders"]})),
        ]);
        assert_eq!(
            reasons(&admission),
            [Some(Reason::InvalidSpec), Some(Reason::InvalidSpec), None]
        );
        assert_eq!(admission.policies.len(), 1);
    }

    #[test]
    fn too_many_policies_never_break_the_file() {
        for (count, topics_each, name_chars) in [(limits::MAX_POLICIES + 1, 1, 8), (40, 256, 127)] {
            let declared: Vec<_> = (0..count)
                .map(|p| {
                    let topics: Vec<_> = (0..topics_each)
                        .map(|t| format!("{:t<name_chars$}", format!("{p}-{t}")))
                        .collect();
                    policy(&format!("p{p}"), json!({"topics": topics}))
                })
                .collect();
            let admission = admit_policies(&declared);
            let reasons = reasons(&admission);
            assert_eq!(
                (reasons[0], reasons[count - 1]),
                (None, Some(Reason::LimitReached))
            );

            let plan = Plan::new(&fixture("shop", json!({})), admission.policies.clone()).unwrap();
            let config = Config::parse(plan.config_text.as_bytes()).unwrap();
            assert_eq!(config.transaction_check.policies, admission.policies);
        }
    }
}
