//! `ConsumerGroup`.

use halfmq_config::retry;
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{ClusterRef, GroupStatus, schema};

/// The consumer group to create.
#[derive(Clone, Debug, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "halfmq.io",
    version = "v1alpha1",
    kind = "ConsumerGroup",
    namespaced,
    category = "halfmq",
    status = "GroupStatus",
    doc = "A consumer group on every shard of a BrokerCluster. Deleting this resource keeps the group, its settings, its progress and its dead letters.",
    validation = schema::has_usable_name("group", halfmq_config::names::MAX_GROUP_CHARS),
    validation = schema::keeps_its_name("group", "ConsumerGroup"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Group", type_ = "string", json_path = ".status.groupName"),
    printcolumn(name = "FIFO", type_ = "boolean", json_path = ".spec.fifo"),
    printcolumn(name = "Max attempts", type_ = "integer", json_path = ".spec.maxAttempts"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Message", type_ = "string", priority = "1", json_path = ".status.conditions[?(@.type==\"Ready\")].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSpec {
    /// The cluster that holds the group.
    pub cluster_ref: ClusterRef,
    /// The name that clients use, where it cannot be this resource's name, such as GID_Billing. It cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::group_name")]
    pub group_name: Option<String>,
    /// Deliver a message only once the one before it in its message group is done. Push consumers read this when they start.
    #[serde(default)]
    pub fifo: bool,
    /// The deliveries of a message, the first included, before it becomes a dead letter, from 1 to 1000.
    #[serde(default = "default_max_attempts")]
    #[schemars(schema_with = "schema::max_attempts")]
    pub max_attempts: u32,
    /// A push consumer's wait after each failed attempt: up to 32 steps of 100ms to 12h, of which the last repeats. The default is RocketMQ's, which grows from 1s to 2h.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::backoff")]
    pub backoff: Vec<String>,
}

fn default_max_attempts() -> u32 {
    retry::DEFAULT_MAX_ATTEMPTS
}
