//! Registering with every nameserver, and learning from them where the other shards are.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use halfmq_gateway::{Shards, cluster_channel, cluster_error};
use halfmq_protocol::cluster::Registration;
use halfmq_protocol::cluster::registry_client::RegistryClient;
use tokio::task::{AbortHandle, JoinSet};
use tokio_stream::wrappers::IntervalStream;

use crate::Shard;

const EVERY: Duration = Duration::from_secs(1);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);
const MAX_NAMESERVER_ADDRESSES: usize = 64;

/// A name stands for all its addresses, as that of a headless Service does.
pub(crate) async fn run(shard: Arc<Shard>, shards: Arc<Shards>, port: u16) {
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
            running.entry(address).or_insert_with(|| {
                tasks.spawn(stay_registered(
                    address,
                    registration.clone(),
                    shards.clone(),
                ))
            });
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn resolve(name: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = tokio::time::timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host(name)).await??;
    Ok(addresses.collect())
}

async fn stay_registered(nameserver: SocketAddr, registration: Registration, shards: Arc<Shards>) {
    let mut reported = String::new();
    loop {
        let mut registered = || {
            if std::mem::replace(&mut reported, "registered".into()) != "registered" {
                tracing::info!(%nameserver, "registered with a nameserver");
            }
        };
        let ended = register(nameserver, registration.clone(), &shards, &mut registered).await;
        let error = ended.map_or_else(|error| cluster_error(&error), |()| "it is stopping".into());
        if error != reported {
            let cluster = &registration.cluster;
            tracing::warn!(%nameserver, cluster, error, "not registered with a nameserver");
            reported = error;
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn register(
    nameserver: SocketAddr,
    registration: Registration,
    shards: &Shards,
    registered: &mut impl FnMut(),
) -> anyhow::Result<()> {
    let mut client = RegistryClient::new(cluster_channel(&nameserver.to_string()).await?);
    let beats = IntervalStream::new(tokio::time::interval(EVERY));
    let beats = beats.map(move |_| registration.clone());
    let mut directories = client.register(beats).await?.into_inner();
    while let Some(directory) = directories.message().await? {
        registered();
        shards.locate(&directory.leaders);
    }
    Ok(())
}
