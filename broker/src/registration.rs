//! Registering with every nameserver, and learning from them where the other shards are.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use halfmq_gateway::{Dialer, Shards, cluster_error};
use halfmq_protocol::cluster::Registration;
use halfmq_protocol::cluster::registry_client::RegistryClient;
use tokio::task::{AbortHandle, JoinSet};
use tokio_stream::wrappers::IntervalStream;
use tonic::{Code, Status};

use crate::Shard;

const EVERY: Duration = Duration::from_secs(1);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);
const MAX_NAMESERVER_ADDRESSES: usize = 64;

/// A name stands for all its addresses, as that of a headless Service does.
pub(crate) async fn run(shard: Arc<Shard>, shards: Arc<Shards>, dialer: Dialer, port: u16) {
    let cluster = shard.config.get().cluster.clone();
    let registration = Registration {
        cluster: cluster.name,
        shards: cluster.shards,
        shard: cluster.shard,
        creation_id: shard.ids.creation_id,
        term: shard.replica.term(),
        address: cluster.advertise.unwrap_or_default(),
        port: port.into(),
    };
    let registrant = Arc::new(Registrant {
        shard,
        shards,
        dialer,
        registration,
        admitted: AtomicBool::new(false),
    });
    let mut resolved: Vec<Option<Vec<SocketAddr>>> = vec![None; cluster.nameservers.len()];
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::<SocketAddr, AbortHandle>::new());
    loop {
        let answers = join_all(cluster.nameservers.iter().map(|name| resolve(name))).await;
        for ((name, known), answer) in cluster.nameservers.iter().zip(&mut resolved).zip(answers) {
            match answer {
                Ok(addresses) => *known = Some(addresses),
                // An outage of DNS must not take the broker out of the routes.
                Err(_) if known.is_some() => {}
                Err(error) => {
                    tracing::warn!(nameserver = name, %error, "cannot resolve a nameserver yet");
                    *known = Some(Vec::new());
                }
            }
        }
        let addresses = resolved.iter().flatten().flatten().copied();
        let addresses = BTreeSet::from_iter(addresses.take(MAX_NAMESERVER_ADDRESSES));
        for (_, task) in running.extract_if(|address, _| !addresses.contains(address)) {
            task.abort();
        }
        while tasks.try_join_next().is_some() {}
        for address in addresses {
            running
                .entry(address)
                .or_insert_with(|| tasks.spawn(registrant.clone().stay_registered(address)));
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn resolve(name: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = tokio::time::timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host(name)).await??;
    Ok(addresses.collect())
}

struct Registrant {
    shard: Arc<Shard>,
    shards: Arc<Shards>,
    dialer: Dialer,
    registration: Registration,
    /// Whether any nameserver has admitted this process.
    admitted: AtomicBool,
}

impl Registrant {
    async fn stay_registered(self: Arc<Self>, nameserver: SocketAddr) {
        // Why it is not registered, as last logged.
        let mut trouble = Some(String::new());
        loop {
            let Err(error) = self.register(nameserver, &mut trouble).await;
            let taken = error.downcast_ref().map(Status::code) == Some(Code::AlreadyExists);
            let error = cluster_error(&error);
            // Left running, it would take the shard over when its rightful broker restarts.
            if taken && !self.admitted.load(Ordering::Relaxed) {
                self.shard.replica.halt(error);
                return;
            }
            if trouble.as_ref() != Some(&error) {
                let cluster = &self.registration.cluster;
                tracing::warn!(%nameserver, cluster, error, "not registered with a nameserver");
                trouble = Some(error);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn register(
        &self,
        nameserver: SocketAddr,
        trouble: &mut Option<String>,
    ) -> anyhow::Result<Infallible> {
        let mut client = RegistryClient::new(self.dialer.connect(&nameserver.to_string()).await?);
        let registration = self.registration.clone();
        let beats = IntervalStream::new(tokio::time::interval(EVERY));
        let beats = beats.map(move |_| registration.clone());
        let mut directories = client.register(beats).await?.into_inner();
        while let Some(directory) = directories.message().await? {
            if trouble.take().is_some() {
                self.admitted.store(true, Ordering::Relaxed);
                tracing::info!(%nameserver, "registered with a nameserver");
            }
            self.shards.locate(&directory.leaders);
        }
        anyhow::bail!("it is stopping")
    }
}
