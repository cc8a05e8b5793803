//! A ConsumerGroup, as an entry of the catalog.

use std::collections::HashMap;

use halfmq_protocol::admin;
use tokio::time::Instant;
use tonic::Status;

use super::catalog::Entry;
use crate::admin::Node;
use crate::api::{Conditions, GroupStatus};
use crate::plan::WantedGroup;

impl Entry for WantedGroup {
    type Listed = admin::Group;
    type Status = GroupStatus;

    async fn list(node: &Node, deadline: Instant) -> Result<HashMap<String, admin::Group>, Status> {
        let groups = node.groups(deadline).await?.into_iter();
        Ok(groups.map(|group| (group.name.clone(), group)).collect())
    }

    fn matches(&self, listed: &admin::Group) -> bool {
        listed.fifo == self.fifo
            && listed.max_attempts == self.max_attempts
            && listed.backoff_ms == self.backoff_ms
    }

    async fn commit(&self, node: &Node, deadline: Instant) -> Result<(), Status> {
        node.put_group(self, deadline).await
    }

    fn status(common: Conditions, group_name: Option<String>, shards: Option<i64>) -> GroupStatus {
        GroupStatus {
            common,
            group_name,
            shards,
        }
    }
}

#[cfg(test)]
mod tests {
    use halfmq_config::retry;
    use serde_json::{Value, json};

    use super::*;
    use crate::declared::fixture;
    use crate::plan::Wanted;

    #[test]
    fn a_group_with_the_defaults_needs_no_write_until_a_setting_differs() {
        let listed = admin::Group {
            name: "billing".to_owned(),
            fifo: false,
            max_attempts: retry::DEFAULT_MAX_ATTEMPTS,
            backoff_ms: retry::default_backoff_ms(),
            created_ms: 1,
        };
        let matches = |mut spec: Value| {
            spec["clusterRef"] = json!({"name": "shop"});
            let wanted = WantedGroup::validate(&fixture("billing", spec)).unwrap();
            wanted.matches(&listed)
        };
        assert!(matches(json!({})));
        assert!(!matches(json!({"fifo": true})));
        assert!(!matches(json!({"maxAttempts": 16})));
        assert!(!matches(json!({"backoff": ["1s"]})));
    }
}
