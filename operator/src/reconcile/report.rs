//! Writes statuses and Events, and notes whether anything is still to come.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::ApiResource;
use kube::core::object::HasStatus;
use serde::{Deserialize, Serialize};

use crate::api::Conditions;
use crate::declared::Declared;
use crate::kubernetes::{Error, Kubernetes};
use crate::verdict::{Outlook, Verdict};

pub struct Reporter<'a> {
    kubernetes: &'a Kubernetes,
    settled: AtomicBool,
}

impl<'a> Reporter<'a> {
    pub fn new(kubernetes: &'a Kubernetes) -> Self {
        Self {
            kubernetes,
            settled: AtomicBool::new(true),
        }
    }

    /// Whether nothing that was reported waits, and no write failed.
    pub fn is_settled(&self) -> bool {
        self.settled.load(Ordering::Relaxed)
    }

    /// Sets a resource's status, unless it already is that. `status` adds the kind's own fields.
    pub async fn report<K, Spec>(
        &self,
        resource: &Declared<Spec>,
        verdicts: &[(&str, Verdict)],
        status: impl FnOnce(Conditions) -> K::Status,
    ) where
        K: Resource<DynamicType = ()> + HasStatus,
        K::Status: PartialEq + Serialize + for<'de> Deserialize<'de>,
    {
        if verdicts
            .iter()
            .any(|(_, verdict)| verdict.reason.outlook() == Outlook::Waiting)
        {
            self.settled.store(false, Ordering::Relaxed);
        }
        let (old, metadata) = (resource.conditions(), &resource.metadata);
        let status = status(old.updated(metadata.generation, verdicts, Timestamp::now()));
        if K::Status::deserialize(&resource.status).is_ok_and(|old| old == status) {
            return;
        }

        let kind = ApiResource::erase::<K>(&());
        let object = format!(
            "{} {}/{}",
            kind.kind,
            metadata.namespace.as_deref().unwrap_or_default(),
            resource.name()
        );
        if let Err(error) = self
            .kubernetes
            .set_status(&kind, metadata, serde_json::json!(status))
            .await
        {
            if let Error::Failed(error) = error {
                tracing::warn!(object, error, "cannot write the status");
            }
            self.settled.store(false, Ordering::Relaxed);
            return;
        }
        let mut news: Vec<_> = verdicts
            .iter()
            .filter(|(condition, verdict)| old.is_news(metadata.generation, condition, verdict))
            .map(|(_, verdict)| verdict)
            .collect();
        news.dedup();
        for verdict in news {
            tracing::info!(
                object,
                reason = verdict.reason.name(),
                "{}",
                verdict.message
            );
            if let Err(error) = self.kubernetes.record(&kind, metadata, verdict).await {
                tracing::warn!(object, %error, "cannot record an Event");
            }
        }
    }
}
