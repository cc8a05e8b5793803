//! Which topics a cluster should have.

use std::collections::HashMap;

use halfmq_config::names;

use super::invalid;
use crate::api::{MAX_QUEUES, MessageType};
use crate::declared::DeclaredTopic;
use crate::verdict::{Reason, Verdict};

#[derive(Debug, PartialEq, Eq)]
pub struct WantedTopic {
    pub name: String,
    pub message_type: MessageType,
    pub queues: u32,
}

/// One outcome for each resource, in order. The first to name a topic owns it.
pub fn admit_topics(oldest_first: &[DeclaredTopic]) -> Vec<Result<WantedTopic, Verdict>> {
    let mut owners = HashMap::new();
    oldest_first
        .iter()
        .map(|declared| {
            let topic = validate(declared)?;
            let owner = *owners.entry(topic.name.clone()).or_insert(declared.name());
            if owner != declared.name() {
                return Err(Reason::Conflict.because(format!(
                    "the older Topic {owner} declares topic {} too; delete one of the two resources",
                    topic.name
                )));
            }
            Ok(topic)
        })
        .collect()
}

fn validate(declared: &DeclaredTopic) -> Result<WantedTopic, Verdict> {
    let spec = declared.spec()?;
    let name = spec.topic_name.as_deref().unwrap_or(declared.name());
    names::check_topic(name).map_err(|problem| invalid(format!("topicName: {problem}")))?;
    if !(1..=MAX_QUEUES).contains(&spec.queues) {
        return Err(invalid(format!("queues: must be from 1 to {MAX_QUEUES}")));
    }
    Ok(WantedTopic {
        name: name.to_owned(),
        message_type: spec.message_type,
        queues: spec.queues,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::declared::fixture;

    #[test]
    fn the_older_resource_owns_a_topic_and_a_malformed_one_owns_nothing() {
        let shop = json!({"name": "shop"});
        let outcomes = admit_topics(&[
            fixture(
                "broken",
                json!({"clusterRef": shop, "topicName": "orders", "queues": 0}),
            ),
            fixture(
                "orders",
                json!({"clusterRef": shop, "messageType": "Transaction"}),
            ),
            fixture("again", json!({"clusterRef": shop, "topicName": "orders"})),
            fixture("a.b", json!({"clusterRef": shop})),
        ]);
        let orders = WantedTopic {
            name: "orders".to_owned(),
            message_type: MessageType::Transaction,
            queues: 4,
        };
        let brief: Vec<_> = outcomes
            .into_iter()
            .map(|o| o.map_err(|v| v.reason))
            .collect();
        assert_eq!(
            brief,
            [
                Err(Reason::InvalidSpec),
                Ok(orders),
                Err(Reason::Conflict),
                Err(Reason::InvalidSpec)
            ]
        );
    }
}
