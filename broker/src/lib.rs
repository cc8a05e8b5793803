//! The broker: a gateway, and the replica of one shard.
//!
//! [`Shard`] is the leader's half of the work. It reads the clock and the config, which the
//! engine may not, and logs what follows from them. The rest of this crate connects it to the
//! gateway in this process, to other nodes' gateways, to the nameservers and to Prometheus.

mod checks;
mod link;
mod metrics;
mod registration;
mod shard;

use std::sync::Arc;

use anyhow::Context;
use halfmq_gateway::{Addresses, LiveConfig, Node, Role};
use halfmq_replication::{Replica, ReplicaOptions};
use halfmq_store::DataDir;
use tokio::task::JoinSet;

pub use crate::checks::{CheckPort, SILENCE_FREES_SLOT_MS, SLOTS_PER_PRODUCER};
pub use crate::shard::Shard;

pub struct Broker {
    node: Node,
    replica: Arc<Replica>,
    chores: JoinSet<()>,
}

impl Broker {
    /// Recovers the shard and starts to serve. A standalone broker joins no cluster.
    pub async fn start(role: Role, config: Arc<LiveConfig>) -> anyhow::Result<Self> {
        let settings = config.get();
        anyhow::ensure!(
            role != Role::Standalone || settings.cluster.shards == 1,
            "`halfmq standalone` is one shard; remove cluster.shards, or run `halfmq broker`"
        );
        // First, so that a second process is told of the directory and not of the ports.
        let path = settings.data_dir.clone();
        let lock = DataDir::lock(&path)?;
        let mut node = Node::bind(role, config.clone()).await?;
        let dir = tokio::task::spawn_blocking(|| DataDir::open(lock)).await??;
        let options = ReplicaOptions {
            shards: settings.cluster.shards,
            ..ReplicaOptions::new(settings.cluster.shard)
        };
        let replica = Replica::start(dir, options).await;
        let replica = replica.context("cannot recover the shard")?;

        let shard = Shard::new(role, config, replica.clone(), node.draining());
        node.shards().set_local(shard.clone());
        node.metrics().register(metrics::collector(&replica)?)?;
        node.serve(link::routes(shard.clone()), async {}).await?;

        let mut chores = JoinSet::new();
        chores.spawn(shard.clone().run_checks());
        chores.spawn(shard.clone().run_retention());
        chores.spawn(link::serve_local(shard.clone(), node.producers().clone()));
        if let Some(address) = node.addresses().cluster {
            let shards = node.shards().clone();
            chores.spawn(registration::run(
                shard,
                shards,
                node.dialer(),
                address.port(),
            ));
        }
        Ok(Self {
            node,
            replica,
            chores,
        })
    }

    pub fn addresses(&self) -> Addresses {
        self.node.addresses()
    }

    /// Serves until `stop` resolves, and drains. Fails if the replica halts.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => {}
            halted = self.replica.halted() => tracing::error!(%halted, "the replica has halted"),
        }
        // This leaves the routes and orders no more checks.
        self.chores.shutdown().await;
        self.node.drain().await;
        self.replica.stop().await?;
        tracing::info!("stopped");
        Ok(())
    }
}
