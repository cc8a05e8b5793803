//! Which broker leads each shard.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use halfmq_config::Cluster;
use halfmq_gateway::Shards;
use halfmq_protocol::cluster::registry_server::{self, RegistryServer};
use halfmq_protocol::cluster::{Directory, Leader, Registration};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

/// Brokers repeat their registration every second.
const SILENCE: Duration = Duration::from_secs(5);
const MAX_REGISTRATION_BYTES: usize = 1024;

pub(crate) fn routes(cluster: Cluster, shards: Arc<Shards>, draining: CancellationToken) -> Routes {
    let registry = RegistryService(Arc::new(Registry {
        leaders: Mutex::new(Leaders::new(cluster)),
        shards,
        draining,
        streams: AtomicU64::new(0),
    }));
    Routes::new(RegistryServer::new(registry).max_decoding_message_size(MAX_REGISTRATION_BYTES))
}

struct Leaders {
    cluster: Cluster,
    /// By shard, with the stream that each came on.
    registered: HashMap<u32, (u64, Registration)>,
    /// The data that each shard last had, also while it is away.
    creation_ids: HashMap<u32, u64>,
}

impl Leaders {
    fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            registered: HashMap::new(),
            creation_ids: HashMap::new(),
        }
    }

    fn admit(&mut self, stream: u64, new: Registration) -> Result<Directory, Status> {
        let Cluster { name, shards, .. } = &self.cluster;
        if new.cluster != *name || new.shards != *shards || new.shard >= *shards {
            return Err(Status::failed_precondition(format!(
                "this nameserver serves the cluster {name} of {shards} shards; \
                 give every node the same cluster.name and cluster.shards"
            )));
        }
        match self.registered.get(&new.shard) {
            Some((_, old)) if old.creation_id != new.creation_id => {
                return Err(Status::already_exists(format!(
                    "a broker with other data is shard {} at {}; give each its own cluster.shard",
                    old.shard, old.address
                )));
            }
            Some((_, old)) if old.term > new.term => {
                let message = format!("shard {} has a leader of a later term", old.shard);
                return Err(Status::failed_precondition(message));
            }
            _ => {}
        }
        let earlier = self.creation_ids.insert(new.shard, new.creation_id);
        if earlier.is_some_and(|earlier| earlier != new.creation_id) {
            tracing::error!(
                shard = new.shard,
                address = new.address,
                "a shard has come back with other data; its earlier messages are not served"
            );
        }
        self.registered.insert(new.shard, (stream, new));
        let leaders = self.registered.values().map(|(_, leader)| {
            let (address, term) = (leader.address.clone(), leader.term);
            (leader.shard, Leader { address, term })
        });
        Ok(Directory {
            leaders: leaders.collect(),
        })
    }

    fn forget(&mut self, stream: u64) {
        self.registered.retain(|_, (held_by, _)| *held_by != stream);
    }
}

struct Registry {
    leaders: Mutex<Leaders>,
    shards: Arc<Shards>,
    draining: CancellationToken,
    streams: AtomicU64,
}

impl Registry {
    /// Returns when the broker goes, falls silent or is refused.
    async fn follow(
        &self,
        stream: u64,
        peer: SocketAddr,
        mut beats: Streaming<Registration>,
        replies: &mpsc::Sender<Result<Directory, Status>>,
    ) {
        while let Ok(Ok(Some(mut beat))) = tokio::time::timeout(SILENCE, beats.message()).await {
            if beat.address.is_empty() {
                let ip = peer.ip().to_canonical();
                beat.address = SocketAddr::new(ip, beat.port as u16).to_string();
            }
            let admitted = {
                let mut leaders = self.leaders.lock();
                let admitted = leaders.admit(stream, beat);
                admitted.inspect(|directory| self.shards.locate(&directory.leaders))
            };
            let refused = admitted.is_err();
            let _ = replies.try_send(admitted);
            if refused {
                return;
            }
        }
    }
}

struct RegistryService(Arc<Registry>);

#[tonic::async_trait]
impl registry_server::Registry for RegistryService {
    type RegisterStream = ReceiverStream<Result<Directory, Status>>;

    async fn register(
        &self,
        request: Request<Streaming<Registration>>,
    ) -> Result<Response<Self::RegisterStream>, Status> {
        let peer = request.remote_addr();
        let peer = peer.ok_or_else(|| Status::internal("the peer's address is unknown"))?;
        let (registry, (replies, directories)) = (self.0.clone(), mpsc::channel(4));
        tokio::spawn(async move {
            let stream = registry.streams.fetch_add(1, Ordering::Relaxed);
            let follow = registry.follow(stream, peer, request.into_inner(), &replies);
            registry.draining.run_until_cancelled(follow).await;
            registry.leaders.lock().forget(stream);
        });
        Ok(Response::new(ReceiverStream::new(directories)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broker(creation_id: u64, term: u64, address: &str) -> Registration {
        Registration {
            cluster: Cluster::default().name,
            shards: 1,
            creation_id,
            term,
            address: address.into(),
            ..Registration::default()
        }
    }

    #[test]
    fn a_later_term_displaces_an_earlier_one_and_never_the_reverse() {
        let mut leaders = Leaders::new(Cluster::default());
        leaders.admit(1, broker(7, 1, "a:1")).unwrap();
        assert_eq!(
            leaders.admit(2, broker(7, 2, "b:1")).unwrap().leaders[&0].address,
            "b:1"
        );
        assert!(
            leaders
                .admit(1, broker(7, 1, "a:1"))
                .unwrap_err()
                .message()
                .contains("later term")
        );
        leaders.forget(1);
        assert_eq!(leaders.registered[&0].1.address, "b:1");
    }

    #[test]
    fn other_data_takes_a_shard_only_once_its_holder_has_gone() {
        let mut leaders = Leaders::new(Cluster::default());
        leaders.admit(1, broker(7, 5, "a:1")).unwrap();
        assert!(
            leaders
                .admit(2, broker(8, 9, "b:1"))
                .unwrap_err()
                .message()
                .contains("cluster.shard")
        );
        leaders.forget(1);
        assert_eq!(
            leaders.admit(2, broker(8, 1, "b:1")).unwrap().leaders[&0].address,
            "b:1"
        );
    }
}
