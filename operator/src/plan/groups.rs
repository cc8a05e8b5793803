//! Which consumer groups a cluster should have.

use halfmq_config::{limits, names, retry};

use super::{Wanted, invalid, parse_duration};
use crate::api::{ConsumerGroup, ConsumerGroupSpec};
use crate::declared::DeclaredGroup;
use crate::verdict::Verdict;

/// Has the defaults filled in, as a cluster lists it.
#[derive(Debug, PartialEq, Eq)]
pub struct WantedGroup {
    pub name: String,
    pub fifo: bool,
    pub max_attempts: u32,
    pub backoff_ms: Vec<u32>,
}

impl Wanted for WantedGroup {
    type Resource = ConsumerGroup;
    type Spec = ConsumerGroupSpec;
    const NOUN: &str = "group";

    fn validate(declared: &DeclaredGroup) -> Result<Self, Verdict> {
        let spec = declared.spec()?;
        let name = spec.group_name.as_deref().unwrap_or(declared.name());
        names::check_group(name).map_err(|problem| invalid(format!("groupName: {problem}")))?;
        // The admin API would take 0 for the default.
        if !limits::MAX_ATTEMPTS.contains(&spec.max_attempts) {
            let (min, max) = limits::MAX_ATTEMPTS.into_inner();
            return Err(invalid(format!("maxAttempts: must be from {min} to {max}")));
        }
        let steps = spec.backoff.iter().map(|step| {
            let step_ms = parse_duration("backoff", step)?.as_millis();
            Ok(u32::try_from(step_ms).unwrap_or(u32::MAX))
        });
        let steps_ms = steps.collect::<Result<Vec<_>, Verdict>>()?;
        let (max_attempts, backoff_ms) = retry::resolve(spec.max_attempts, &steps_ms)
            .map_err(|problem| invalid(format!("backoff: {problem}")))?;
        Ok(Self {
            name: name.to_owned(),
            fifo: spec.fifo,
            max_attempts,
            backoff_ms,
        })
    }

    fn name(&self) -> &str {
        &self.name
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::declared::fixture;
    use crate::plan::admit;
    use crate::verdict::Reason;

    fn group(name: &str, mut spec: Value) -> DeclaredGroup {
        spec["clusterRef"] = json!({"name": "shop"});
        fixture(name, spec)
    }

    #[test]
    fn the_older_resource_owns_a_group_and_a_malformed_one_owns_nothing() {
        let outcomes = admit::<WantedGroup>(&[
            group("broken", json!({"groupName": "billing", "fifo": "yes"})),
            group(
                "billing",
                json!({"fifo": true, "maxAttempts": 3, "backoff": ["100ms", "1m30s", "12h"]}),
            ),
            group("again", json!({"groupName": "billing"})),
        ]);
        let billing = WantedGroup {
            name: "billing".to_owned(),
            fifo: true,
            max_attempts: 3,
            backoff_ms: vec![100, 90_000, 43_200_000],
        };
        let conflict = Reason::Conflict.because(
            "the older ConsumerGroup billing declares group billing too; delete one of the two resources",
        );
        assert_eq!(
            outcomes[0].as_ref().unwrap_err().reason,
            Reason::InvalidSpec
        );
        assert_eq!(outcomes[1..], [Ok(billing), Err(conflict)]);
    }

    #[test]
    fn an_invalid_spec_names_its_field() {
        let too_long = vec!["1s"; limits::MAX_BACKOFF_STEPS + 1];
        for (spec, message) in [
            (json!({"groupName": "%DLQ%g"}), "groupName: group name"),
            (json!({"maxAttempts": 0}), "maxAttempts: must be from 1"),
            (json!({"maxAttempts": 1001}), "maxAttempts: must be from 1"),
            (json!({"maxAttempts": -1}), "maxAttempts: invalid value"),
            (json!({"backoff": ["1s", "10"]}), "backoff: 10 has no unit"),
            (json!({"backoff": [10]}), "backoff[0]: invalid type"),
            (json!({"backoff": ["99ms"]}), "of 100ms to 12h"),
            // 1 s more than 32 bits of milliseconds hold.
            (json!({"backoff": ["4294968296ms"]}), "of 100ms to 12h"),
            (json!({"backoff": too_long}), "up to 32 steps"),
        ] {
            let verdict = WantedGroup::validate(&group("billing", spec)).unwrap_err();
            assert_eq!(verdict.reason, Reason::InvalidSpec);
            assert!(verdict.message.contains(message), "{verdict:?}");
        }
    }
}
