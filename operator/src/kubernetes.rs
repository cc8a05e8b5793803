//! Every request to the Kubernetes API other than the watches. Each has a deadline.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::layout::OPERATOR;
use crate::manifests::Manifest;
use crate::verdict::{Outlook, Verdict};

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The object changed or went since it was cached. Its watch brings another pass.
    #[error("{0}")]
    Stale(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Kubernetes {
    client: Client,
    recorder: Recorder,
}

impl Kubernetes {
    pub fn new(client: Client) -> Self {
        Self {
            recorder: Recorder::new(client.clone(), OPERATOR.into()),
            client,
        }
    }

    pub async fn get(
        &self,
        namespace: &str,
        manifest: &Manifest,
    ) -> Result<Option<DynamicObject>, Error> {
        request(
            self.api(namespace, &manifest.kind.resource())
                .get_opt(&manifest.name),
        )
        .await
    }

    pub async fn apply(
        &self,
        namespace: &str,
        manifest: &Manifest,
    ) -> Result<DynamicObject, Error> {
        let api = self.api(namespace, &manifest.kind.resource());
        request(api.patch(&manifest.name, &forced(), &Patch::Apply(&manifest.object))).await
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, Error> {
        request(Api::namespaced(self.client.clone(), namespace).get_opt(name)).await
    }

    /// Replaces the version in the metadata, or creates the Secret if there is none. Any other
    /// write in between makes it fail as [`Error::Stale`].
    pub async fn put_secret(&self, namespace: &str, secret: &Secret) -> Result<(), Error> {
        let api = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let params = PostParams {
            field_manager: Some(OPERATOR.to_owned()),
            ..PostParams::default()
        };
        match secret.metadata.resource_version {
            Some(_) => request(api.replace(&secret.name_any(), &params, secret)).await,
            None => request(api.create(&params, secret)).await,
        }
        .map(drop)
    }

    /// Fails as [`Error::Stale`] unless the resource is still the version in `metadata`.
    pub async fn set_status(
        &self,
        kind: &ApiResource,
        metadata: &ObjectMeta,
        status: Value,
    ) -> Result<(), Error> {
        let name = metadata.name.as_deref().unwrap_or_default();
        let object = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"name": name, "resourceVersion": metadata.resource_version},
            "status": status,
        });
        let api = self.api(metadata.namespace.as_deref().unwrap_or_default(), kind);
        request(api.patch_status(name, &forced(), &Patch::Apply(&object)))
            .await
            .map(drop)
    }

    pub async fn annotate(&self, pod: &Pod, key: &str, value: &str) -> Result<(), Error> {
        let api = self.api(
            &pod.namespace().unwrap_or_default(),
            &ApiResource::erase::<Pod>(&()),
        );
        let patch = json!({"metadata": {"annotations": {key: value}}});
        let params = PatchParams {
            field_manager: Some(OPERATOR.to_owned()),
            ..PatchParams::default()
        };
        request(api.patch(&pod.name_any(), &params, &Patch::Merge(&patch)))
            .await
            .map(drop)
    }

    pub async fn record(
        &self,
        kind: &ApiResource,
        metadata: &ObjectMeta,
        verdict: &Verdict,
    ) -> Result<(), Error> {
        let stuck = verdict.reason.outlook() == Outlook::Stuck;
        let event = Event {
            type_: if stuck {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason: verdict.reason.name(),
            note: Some(verdict.message.clone()),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        let regarding = ObjectReference {
            api_version: Some(kind.api_version.clone()),
            kind: Some(kind.kind.clone()),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        };
        request(self.recorder.publish(&event, &regarding)).await
    }

    fn api(&self, namespace: &str, kind: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, kind)
    }
}

fn forced() -> PatchParams {
    PatchParams::apply(OPERATOR).force()
}

async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) if status.is_conflict() || status.is_not_found() => {
            Err(Error::Stale(status.message))
        }
        Ok(Err(kube::Error::Api(status))) => Err(Error::Failed(status.message)),
        Ok(Err(error)) => Err(Error::Failed(error.to_string())),
        Err(_) => Err(Error::Failed(format!(
            "the Kubernetes API did not answer within {DEADLINE:?}"
        ))),
    }
}
