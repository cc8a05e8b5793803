//! One watch for each kind, shared by every cluster.
//!
//! Custom resources are kept untyped, so that a malformed one cannot fail its kind's whole watch.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::api::{BrokerCluster, ConsumerGroup, Topic, TransactionCheckPolicy};
use crate::declared::{
    self, ClusterKey, Declared, DeclaredCluster, DeclaredGroup, DeclaredPolicy, DeclaredTopic,
};
use crate::layout::{INSTANCE_LABEL, MANAGED_BY_LABEL, OPERATOR};
use crate::manifests::Kind;

pub enum Change {
    Cluster(ClusterKey),
    /// A kind was listed afresh, which hides what was deleted meanwhile.
    Anything,
}

pub struct Cache {
    clusters: Store<DynamicObject>,
    topics: Store<DynamicObject>,
    groups: Store<DynamicObject>,
    policies: Store<DynamicObject>,
    children: HashMap<Kind, Store<DynamicObject>>,
    pods: Store<Pod>,
}

/// All that concerns one cluster. Resources that are being deleted count as gone.
pub struct Snapshot {
    pub cluster: Option<DeclaredCluster>,
    /// Oldest first.
    pub topics: Vec<DeclaredTopic>,
    /// Oldest first.
    pub groups: Vec<DeclaredGroup>,
    /// Oldest first.
    pub policies: Vec<DeclaredPolicy>,
    /// By name.
    pub pods: Vec<Arc<Pod>>,
}

impl Cache {
    /// The cache fills, and stays current, for as long as the stream is polled.
    pub fn watch(client: &Client) -> (Self, BoxStream<'static, Change>) {
        let mut watches = Watches {
            client,
            streams: Vec::new(),
        };
        let all = watcher::Config::default();
        let ours = all
            .clone()
            .labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));
        let cache = Self {
            clusters: watches.add(ApiResource::erase::<BrokerCluster>(&()), &all, by_name),
            topics: watches.add(ApiResource::erase::<Topic>(&()), &all, by_cluster_ref),
            groups: watches.add(
                ApiResource::erase::<ConsumerGroup>(&()),
                &all,
                by_cluster_ref,
            ),
            policies: watches.add(
                ApiResource::erase::<TransactionCheckPolicy>(&()),
                &all,
                by_cluster_ref,
            ),
            children: Kind::ALL
                .map(|kind| (kind, watches.add(kind.resource(), &ours, by_label)))
                .into(),
            pods: watches.add((), &ours, by_label),
        };
        (cache, stream::select_all(watches.streams).boxed())
    }

    /// Until then, a policy that is merely not listed yet would be dropped from a config file.
    pub fn is_filled(&self) -> bool {
        let mut untyped = [&self.clusters, &self.topics, &self.groups, &self.policies]
            .into_iter()
            .chain(self.children.values());
        untyped.all(|store| matches!(store.wait_until_ready().now_or_never(), Some(Ok(()))))
            && matches!(self.pods.wait_until_ready().now_or_never(), Some(Ok(())))
    }

    /// Every cluster that exists or is referred to, with repeats.
    pub fn keys(&self) -> Vec<ClusterKey> {
        let referring = [&self.topics, &self.groups, &self.policies].map(Store::state);
        let referred = (referring.iter().flatten()).map(|object| key(&**object, by_cluster_ref));
        (self.clusters.state().iter())
            .map(|object| key(&**object, by_name))
            .chain(referred)
            .collect()
    }

    pub fn snapshot(&self, cluster: &ClusterKey) -> Snapshot {
        let mut pods = belonging(&self.pods, cluster, by_label);
        pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Snapshot {
            cluster: parsed(&self.clusters, cluster, by_name).pop(),
            topics: parsed(&self.topics, cluster, by_cluster_ref),
            groups: parsed(&self.groups, cluster, by_cluster_ref),
            policies: parsed(&self.policies, cluster, by_cluster_ref),
            pods,
        }
    }

    pub fn child(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<DynamicObject>> {
        self.children[&kind].get(&ObjectRef::new_with(name, kind.resource()).within(namespace))
    }
}

/// Finds the name of the cluster that an object belongs to.
type ClusterOf<K> = fn(&K) -> Option<&str>;

fn by_name(object: &DynamicObject) -> Option<&str> {
    object.metadata.name.as_deref()
}

fn by_cluster_ref(object: &DynamicObject) -> Option<&str> {
    object.data["spec"]["clusterRef"]["name"].as_str()
}

fn by_label<K: Resource>(object: &K) -> Option<&str> {
    object.labels().get(INSTANCE_LABEL).map(String::as_str)
}

/// An object that names no cluster gets the empty name, under which it is told so.
fn key<K: Resource>(object: &K, cluster_of: ClusterOf<K>) -> ClusterKey {
    ClusterKey {
        namespace: object.namespace().unwrap_or_default(),
        name: cluster_of(object).unwrap_or_default().to_owned(),
    }
}

fn belonging<K>(store: &Store<K>, cluster: &ClusterKey, cluster_of: ClusterOf<K>) -> Vec<Arc<K>>
where
    K: Resource<DynamicType: Eq + Hash + Clone> + Clone,
{
    store.state_filter(|object| {
        object.meta().namespace.as_ref() == Some(&cluster.namespace)
            && cluster_of(object).unwrap_or_default() == cluster.name
            && object.meta().deletion_timestamp.is_none()
    })
}

fn parsed<Spec: DeserializeOwned>(
    store: &Store<DynamicObject>,
    cluster: &ClusterKey,
    cluster_of: ClusterOf<DynamicObject>,
) -> Vec<Declared<Spec>> {
    let objects = belonging(store, cluster, cluster_of);
    let mut resources: Vec<_> = objects
        .iter()
        .map(|object| Declared::from(&**object))
        .collect();
    declared::sort_oldest_first(&mut resources);
    resources
}

struct Watches<'a> {
    client: &'a Client,
    streams: Vec<BoxStream<'static, Change>>,
}

impl Watches<'_> {
    fn add<K>(
        &mut self,
        kind: K::DynamicType,
        config: &watcher::Config,
        cluster_of: ClusterOf<K>,
    ) -> Store<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
        K::DynamicType: Eq + Hash + Clone + Send + Sync,
    {
        let plural = K::plural(&kind).into_owned();
        let api = Api::<K>::all_with(self.client.clone(), &kind);
        let writer = Writer::new(kind);
        let store = writer.as_reader();
        let changes = watcher(api, config.clone())
            // Often the larger part of an object, and never read.
            .modify(|object| object.meta_mut().managed_fields = None)
            .reflect(writer)
            // Every attempt to list starts with this event, which would reset the back-off.
            .try_filter(|event| std::future::ready(!matches!(event, watcher::Event::Init)))
            .default_backoff()
            .filter_map(move |event| {
                std::future::ready(match event {
                    Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                        Some(Change::Cluster(key(&object, cluster_of)))
                    }
                    Ok(watcher::Event::InitDone) => Some(Change::Anything),
                    Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
                    Err(error) => {
                        tracing::warn!(resource = plural, %error, "a watch failed and will be retried; if this lasts, check the CRDs and the operator's RBAC");
                        None
                    }
                })
            });
        self.streams.push(changes.boxed());
        store
    }
}
