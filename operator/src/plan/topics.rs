//! Which topics a cluster should have.

use halfmq_config::limits::MAX_QUEUES;
use halfmq_config::names;

use super::{Wanted, invalid};
use crate::api::{MessageType, Topic, TopicSpec};
use crate::declared::DeclaredTopic;
use crate::verdict::Verdict;

#[derive(Debug, PartialEq, Eq)]
pub struct WantedTopic {
    pub name: String,
    pub message_type: MessageType,
    pub queues: u32,
}

impl Wanted for WantedTopic {
    type Resource = Topic;
    type Spec = TopicSpec;
    const NOUN: &str = "topic";

    fn validate(declared: &DeclaredTopic) -> Result<Self, Verdict> {
        let spec = declared.spec()?;
        let name = spec.topic_name.as_deref().unwrap_or(declared.name());
        names::check_topic(name).map_err(|problem| invalid(format!("topicName: {problem}")))?;
        if !(1..=MAX_QUEUES).contains(&spec.queues) {
            return Err(invalid(format!("queues: must be from 1 to {MAX_QUEUES}")));
        }
        Ok(Self {
            name: name.to_owned(),
            message_type: spec.message_type,
            queues: spec.queues,
        })
    }

    fn name(&self) -> &str {
        &self.name
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::declared::fixture;
    use crate::plan::admit;
    use crate::verdict::Reason;

    #[test]
    fn the_older_resource_owns_a_topic_and_a_malformed_one_owns_nothing() {
        let shop = json!({"name": "shop"});
        let outcomes = admit::<WantedTopic>(&[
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
