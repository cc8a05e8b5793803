//! A [`Shard`] for each spell in which the replica leads.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use halfmq_gateway::scrape::on_scrape;
use halfmq_gateway::{LiveConfig, LocalShard, Node, Producers, Role, Shards};
use halfmq_protocol::cluster::{Failure, Leader, reply, request};
use halfmq_replication::Replica;
use prometheus::Registry;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use crate::{Shard, link};

const TRACK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Leadership {
    role: Role,
    config: Arc<LiveConfig>,
    replica: Arc<Replica>,
    producers: Arc<Producers>,
    draining: CancellationToken,
    current: watch::Sender<Option<Arc<Shard>>>,
}

impl Leadership {
    pub fn new(
        role: Role,
        config: Arc<LiveConfig>,
        replica: Arc<Replica>,
        node: &Node,
    ) -> Arc<Self> {
        Arc::new(Self {
            role,
            config,
            replica,
            producers: node.producers().clone(),
            draining: node.draining(),
            current: watch::Sender::new(None),
        })
    }

    /// Returns when the replica halts.
    pub async fn run(self: Arc<Self>) {
        while let Ok(leader) = self.replica.lead().await {
            let ending = self.draining.child_token();
            let shard = Shard::new(
                self.role,
                self.config.clone(),
                leader.clone(),
                ending.clone(),
            );
            let mut chores = JoinSet::new();
            chores.spawn(shard.clone().run_checks());
            chores.spawn(shard.clone().run_timers());
            chores.spawn(shard.clone().run_retention());
            chores.spawn(shard.clone().run_lapses());
            if self.role == Role::Standalone {
                chores.spawn(link::serve_local(shard.clone(), self.producers.clone()));
            }
            self.current.send_replace(Some(shard));
            leader.ended().await;
            self.current.send_replace(None);
            ending.cancel();
        }
    }

    pub fn shard(&self) -> Option<Arc<Shard>> {
        self.current
            .borrow()
            .clone()
            .filter(|shard| shard.leader.holds())
    }

    pub fn export_metrics(self: &Arc<Self>, registry: &Registry) -> prometheus::Result<()> {
        let leadership = Arc::downgrade(self);
        on_scrape(registry, "shard", move |page| {
            if let Some(shard) = leadership.upgrade().and_then(|it| it.shard()) {
                shard.report_metrics(page);
            }
        })
    }

    pub fn epoch(&self) -> Option<u64> {
        self.shard().map(|shard| shard.leader.epoch())
    }

    /// Yields when a spell begins or ends.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        WatchStream::from_changes(self.current.subscribe()).map(drop)
    }

    /// Tells the replica how many there should be, and this node's gateway who leads its own shard.
    /// For that the gateway then needs no nameserver.
    pub async fn track(self: Arc<Self>, shards: Arc<Shards>, own_address: SocketAddr) {
        let mut changes = self.changes();
        loop {
            let cluster = &self.config.get().cluster;
            self.replica.set_replicas(cluster.replicas);
            let own = self.epoch().map(|epoch| (own_address.to_string(), epoch));
            let other = || {
                self.replica
                    .other_leader()
                    .map(|peer| (peer.address, peer.epoch))
            };
            if let Some((address, epoch)) = own.or_else(other) {
                let leader = Leader {
                    address,
                    epoch,
                    ..Leader::default()
                };
                shards.locate(&HashMap::from([(cluster.shard, leader)]));
            }
            let _ = tokio::time::timeout(TRACK_EVERY, changes.next()).await;
        }
    }
}

/// A call waits between spells, which a lone replica has when its disk fills.
impl LocalShard for Leadership {
    fn call(&self, request: request::Kind) -> BoxFuture<'_, Result<reply::Kind, Failure>> {
        let current = self.current.borrow().clone();
        if let Some(shard) = current {
            return shard.serve(request);
        }
        Box::pin(async move {
            drop(self.current.subscribe().wait_for(Option::is_some).await);
            self.call(request).await
        })
    }
}
