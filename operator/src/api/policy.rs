//! `TransactionCheckPolicy`.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{ClusterRef, OnExhausted, PolicyStatus, schema};

pub const MAX_POLICY_TARGETS: usize = 256;

/// The targets and their settings. A setting that is left out comes from the next less specific place: producer group, topic, cluster.
#[derive(Clone, Debug, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "halfmq.io",
    version = "v1alpha1",
    kind = "TransactionCheckPolicy",
    plural = "transactioncheckpolicies",
    shortname = "txpolicy",
    namespaced,
    category = "halfmq",
    status = "PolicyStatus",
    doc = "How a BrokerCluster checks the undecided transactions of some topics or producer groups. An edit restarts no pod, and also applies to pending transactions. Of two policies for one target, the older wins.",
    validation = Rule::new("(has(self.spec.topics) && size(self.spec.topics) > 0) || (has(self.spec.producerGroups) && size(self.spec.producerGroups) > 0)")
        .message("the policy applies to nothing; list spec.topics or spec.producerGroups")
        .field_path(".spec"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Timeout", type_ = "string", json_path = ".spec.timeout"),
    printcolumn(name = "Interval", type_ = "string", json_path = ".spec.interval"),
    printcolumn(name = "Max checks", type_ = "integer", json_path = ".spec.maxChecks"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Message", type_ = "string", priority = "1", json_path = ".status.conditions[?(@.type==\"Ready\")].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
)]
#[serde(rename_all = "camelCase")]
pub struct TransactionCheckPolicySpec {
    /// The cluster whose brokers follow the policy.
    pub cluster_ref: ClusterRef,
    /// The topics that the policy applies to, by the names that clients use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::topic_names")]
    pub topics: Vec<String>,
    /// The producer groups that the policy applies to, on any topic. gRPC producers have no group.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::group_names")]
    pub producer_groups: Vec<String>,
    /// From storing a half message to its first check, from 100ms to 7d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::check_delay")]
    pub timeout: Option<String>,
    /// From one check to the next, from 100ms to 7d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::check_delay")]
    pub interval: Option<String>,
    /// The number of checks after which onExhausted applies, from 1 to 1000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::max_checks")]
    pub max_checks: Option<u16>,
    /// Park keeps an undecided transaction, undelivered, for someone to settle. Discard rolls it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_exhausted: Option<OnExhausted>,
    /// How long a parked or conflicted transaction is kept, from 1s to 3650d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::retention")]
    pub parked_retention: Option<String>,
}
