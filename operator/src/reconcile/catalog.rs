//! A cluster's topics and consumer groups: created and updated through the admin API, and never
//! deleted.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::core::object::HasStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::cluster::Running;
use super::report::Reporter;
use super::{MAX_CONCURRENT_REQUESTS, nodes};
use crate::admin::Node;
use crate::api::Conditions;
use crate::declared::Declared;
use crate::plan::{Wanted, admit};
use crate::verdict::{READY, Reason, Verdict};

/// For all of a pass's admin calls, so that slow ones do not hold up the cluster's next pass.
const TIME_PER_PASS: Duration = Duration::from_secs(10);

/// How one kind of entry is read from a cluster, written to it, and reported.
pub trait Entry: Wanted {
    type Listed;
    type Status: PartialEq + Serialize + DeserializeOwned;

    /// By name.
    async fn list(node: &Node, deadline: Instant) -> Result<HashMap<String, Self::Listed>, Status>;

    fn matches(&self, listed: &Self::Listed) -> bool;

    /// Returns once every shard has the entry as it is wanted.
    async fn commit(&self, node: &Node, deadline: Instant) -> Result<(), Status>;

    fn status(common: Conditions, name: Option<String>, shards: Option<i64>) -> Self::Status;
}

/// The entries that every shard confirmed while these broker processes ran. A listing alone does
/// not show that a new shard, or one that lost its volume, lacks one.
#[derive(Default)]
pub struct Committed {
    brokers: Vec<(Option<String>, i32)>,
    names: HashSet<String>,
}

pub async fn reconcile<E>(
    reporter: &Reporter<'_>,
    resources: &[Declared<E::Spec>],
    cluster: &Result<Running, Verdict>,
    committed: &mut Committed,
) where
    E: Entry,
    E::Resource: HasStatus<Status = E::Status>,
{
    let wanted = admit::<E>(resources);
    let shards = cluster
        .as_ref()
        .ok()
        .map(|running| i64::from(running.plan.spec.brokers.shards));
    let entries: Vec<_> = wanted.iter().flatten().collect();
    let outcomes = match cluster {
        Ok(running) if !entries.is_empty() => commit_all(running, &entries, committed).await,
        Ok(_) => Ok(HashMap::new()),
        Err(verdict) => Err(verdict.clone()),
    };
    let outcomes = &outcomes;

    stream::iter(resources.iter().zip(&wanted))
        .for_each_concurrent(MAX_CONCURRENT_REQUESTS, |(resource, wanted)| async move {
            let verdict = match (wanted, outcomes) {
                (Ok(entry), Ok(outcomes)) => outcomes[entry.name()].clone(),
                (Err(verdict), _) | (_, Err(verdict)) => verdict.clone(),
            };
            if verdict.reason == Reason::ClusterNotReady && is_still_committed(resource, shards) {
                return;
            }
            let shards = shards.filter(|_| verdict.reason == Reason::Committed);
            let name = wanted.as_ref().ok().map(|entry| entry.name().to_owned());
            let status = |common| E::status(common, name, shards);
            reporter
                .report::<E::Resource, _>(resource, &[(READY, verdict)], status)
                .await;
        })
        .await;
}

/// An outage does not undo a commit, so a restart need not rewrite every status twice.
fn is_still_committed<Spec>(resource: &Declared<Spec>, shards: Option<i64>) -> bool {
    shards.is_some()
        && resource.status["shards"].as_i64() == shards
        && resource.conditions().observed_generation == resource.metadata.generation
}

/// A verdict for each of `entries`, by name, or one for them all.
async fn commit_all<E: Entry>(
    cluster: &Running,
    entries: &[&E],
    committed: &mut Committed,
) -> Result<HashMap<String, Verdict>, Verdict> {
    let unreachable = |why: &str| {
        Reason::ClusterNotReady.because(format!("BrokerCluster {}: {why}", cluster.plan.key.name))
    };
    let gateway = cluster
        .gateway()
        .ok_or_else(|| unreachable("no nameserver reaches every shard"))?;
    let deadline = Instant::now() + TIME_PER_PASS;
    let listed = E::list(gateway, deadline)
        .await
        .map_err(|status| unreachable(status.message()))?;

    let brokers: Vec<_> = cluster
        .brokers
        .iter()
        .map(|asked| nodes::incarnation(&asked.pod))
        .collect();
    let same_brokers = brokers == committed.brokers;
    let calls: Vec<_> = entries
        .iter()
        .map(|&entry| {
            let name = entry.name();
            let exists = listed.get(name).is_some_and(|listed| entry.matches(listed));
            let known = exists && same_brokers && committed.names.contains(name);
            async move {
                let outcome = if known {
                    Ok(())
                } else {
                    entry.commit(gateway, deadline).await
                };
                (name.to_owned(), verdict(E::NOUN, outcome, exists))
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
        names: done.map(|(name, _)| name.clone()).collect(),
    };
    Ok(verdicts)
}

/// `exists` says whether the cluster listed the entry as it is wanted.
fn verdict(noun: &str, outcome: Result<(), Status>, exists: bool) -> Verdict {
    let Err(status) = outcome else {
        return Reason::Committed.because(format!("every shard has committed the {noun}"));
    };
    match status.code() {
        Code::InvalidArgument
        | Code::FailedPrecondition
        | Code::AlreadyExists
        | Code::Unimplemented => Reason::Refused.because(format!(
            "the brokers refused the {noun}: {}",
            status.message()
        )),
        _ if exists => Reason::ClusterNotReady
            .because(format!("cannot confirm the {noun}: {}", status.message())),
        _ => Reason::WaitingForBrokers.because(format!(
            "not every shard has committed the {noun} yet: {}",
            status.message()
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::declared::{DeclaredTopic, fixture};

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
        let reason = |status, exists| verdict("topic", Err(status), exists).reason;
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
