//! A Topic: created and updated through the admin API, and never deleted.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use halfmq_protocol::admin::{self, TopicType};
use tokio::time::Instant;
use tonic::{Code, Status};

use super::cluster::Running;
use super::report::Reporter;
use super::{MAX_CONCURRENT_REQUESTS, nodes};
use crate::api::{Topic, TopicStatus};
use crate::declared::DeclaredTopic;
use crate::plan::{WantedTopic, admit_topics};
use crate::verdict::{READY, Reason, Verdict};

/// For all of a pass's admin calls, so that slow ones do not hold up the cluster's next pass.
const TIME_PER_PASS: Duration = Duration::from_secs(10);

/// The topics that every shard confirmed while these broker processes ran. A listing alone does
/// not show that a new shard, or one that lost its volume, lacks a topic.
#[derive(Default)]
pub struct Committed {
    brokers: Vec<(Option<String>, i32)>,
    topics: HashSet<String>,
}

pub async fn reconcile(
    reporter: &Reporter<'_>,
    resources: &[DeclaredTopic],
    cluster: &Result<Running, Verdict>,
    committed: &mut Committed,
) {
    let wanted = admit_topics(resources);
    let shards = cluster
        .as_ref()
        .ok()
        .map(|running| i64::from(running.plan.spec.brokers.shards));
    let topics: Vec<_> = wanted.iter().flatten().collect();
    let outcomes = match cluster {
        Ok(running) if !topics.is_empty() => commit_all(running, &topics, committed).await,
        Ok(_) => Ok(HashMap::new()),
        Err(verdict) => Err(verdict.clone()),
    };
    let outcomes = &outcomes;

    stream::iter(resources.iter().zip(&wanted))
        .for_each_concurrent(MAX_CONCURRENT_REQUESTS, |(resource, wanted)| async move {
            let verdict = match (wanted, outcomes) {
                (Ok(topic), Ok(outcomes)) => outcomes[&topic.name].clone(),
                (Err(verdict), _) | (_, Err(verdict)) => verdict.clone(),
            };
            if verdict.reason == Reason::ClusterNotReady && is_still_committed(resource, shards) {
                return;
            }
            let shards = shards.filter(|_| verdict.reason == Reason::Committed);
            let topic_name = wanted.as_ref().ok().map(|topic| topic.name.clone());
            let status = |common| TopicStatus {
                common,
                topic_name,
                shards,
            };
            reporter
                .report::<Topic, _>(resource, &[(READY, verdict)], status)
                .await;
        })
        .await;
}

/// An outage does not undo a commit, so a restart need not rewrite every Topic's status twice.
fn is_still_committed(resource: &DeclaredTopic, shards: Option<i64>) -> bool {
    shards.is_some()
        && resource.status["shards"].as_i64() == shards
        && resource.conditions().observed_generation == resource.metadata.generation
}

/// A verdict for each of `topics`, by name, or one for them all.
async fn commit_all(
    cluster: &Running,
    topics: &[&WantedTopic],
    committed: &mut Committed,
) -> Result<HashMap<String, Verdict>, Verdict> {
    let unreachable = |why: &str| {
        Reason::ClusterNotReady.because(format!("BrokerCluster {}: {why}", cluster.plan.key.name))
    };
    let gateway = cluster
        .gateway()
        .ok_or_else(|| unreachable("no nameserver reaches every shard"))?;
    let deadline = Instant::now() + TIME_PER_PASS;
    let listed = gateway
        .topics(deadline)
        .await
        .map_err(|status| unreachable(status.message()))?;
    let listed: HashMap<_, _> = listed.iter().map(|topic| (&*topic.name, topic)).collect();

    let brokers: Vec<_> = cluster
        .brokers
        .iter()
        .map(|asked| nodes::incarnation(&asked.pod))
        .collect();
    let same_brokers = brokers == committed.brokers;
    let calls: Vec<_> = topics
        .iter()
        .map(|&topic| {
            let exists = listed
                .get(&*topic.name)
                .is_some_and(|listed| matches(topic, listed));
            let known = exists && same_brokers && committed.topics.contains(&topic.name);
            async move {
                let outcome = if known {
                    Ok(())
                } else {
                    gateway.create_or_update(topic, deadline).await
                };
                (topic.name.clone(), verdict(outcome, exists))
            }
        })
        .collect();
    let verdicts: HashMap<_, _> = stream::iter(calls)
        .buffer_unordered(MAX_CONCURRENT_REQUESTS)
        .collect()
        .await;

    let done = verdicts
        .iter()
        .filter(|(_, verdict)| verdict.reason == Reason::Committed);
    *committed = Committed {
        brokers,
        topics: done.map(|(name, _)| name.clone()).collect(),
    };
    Ok(verdicts)
}

fn matches(wanted: &WantedTopic, listed: &admin::Topic) -> bool {
    listed.queues == wanted.queues
        && listed.r#type == i32::from(TopicType::from(wanted.message_type))
}

/// `exists` says whether the cluster listed the topic as it is wanted.
fn verdict(outcome: Result<(), Status>, exists: bool) -> Verdict {
    let Err(status) = outcome else {
        return Reason::Committed.because("every shard has committed the topic");
    };
    match status.code() {
        Code::InvalidArgument
        | Code::FailedPrecondition
        | Code::AlreadyExists
        | Code::Unimplemented => Reason::Refused.because(format!(
            "the brokers refused the topic: {}",
            status.message()
        )),
        _ if exists => Reason::ClusterNotReady
            .because(format!("cannot confirm the topic: {}", status.message())),
        _ => Reason::WaitingForBrokers.because(format!(
            "not every shard has committed the topic yet: {}",
            status.message()
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::declared::fixture;

    #[test]
    fn a_topic_stays_ready_through_an_outage_but_not_through_a_change() {
        let mut topic: DeclaredTopic = fixture("orders", json!({"clusterRef": {"name": "shop"}}));
        assert!(!is_still_committed(&topic, Some(1)));
        assert!(!is_still_committed(&topic, None));
        topic.status = json!({"observedGeneration": 1, "shards": 1});
        assert!(is_still_committed(&topic, Some(1)));
        assert!(!is_still_committed(&topic, Some(2)));
        topic.metadata.generation = Some(2);
        assert!(!is_still_committed(&topic, Some(1)));
    }

    #[test]
    fn a_refusal_is_told_apart_from_an_outage() {
        let reason = |status, exists| verdict(Err(status), exists).reason;
        assert_eq!(
            reason(Status::failed_precondition("it has 8 queues"), false),
            Reason::Refused
        );
        assert_eq!(
            reason(Status::unavailable(""), false),
            Reason::WaitingForBrokers
        );
        assert_eq!(
            reason(Status::unavailable(""), true),
            Reason::ClusterNotReady
        );
    }
}
