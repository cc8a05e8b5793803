//! The real shard, on a real replica, with gateways that the test plays.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use halfmq_broker::{CheckPort, Shard};
use halfmq_config::Config;
use halfmq_engine::Command;
use halfmq_gateway::{LiveConfig, Role};
use halfmq_protocol::admin::{CreateGroupRequest, CreateTopicRequest};
use halfmq_protocol::cluster::{Check, Delivery, Fault, ReceiveRequest, reply, request};
use halfmq_replication::{Clock, Halted, Leader, Replica, ReplicaOptions};
use halfmq_store::LogOptions;
use halfmq_store::simulated::SimulatedDisk;
use tokio_util::sync::CancellationToken;

use crate::model::TOPICS;
use crate::producers::GATEWAYS;

pub const CONSUMERS: &str = "consumers";
const MAX_ROUNDS: usize = 100;

pub struct Node {
    pub shard: Arc<Shard>,
    pub replica: Arc<Replica>,
    pub leader: Arc<Leader>,
    pub config: Arc<LiveConfig>,
    pub gateways: Vec<(CheckPort, BoxStream<'static, Check>)>,
}

/// For a reply of a known kind, to a request that cannot fail.
macro_rules! ask {
    ($node:expr, $request:ident($body:expr) => $reply:ident) => {{
        use halfmq_protocol::cluster::{reply, request};
        match $node.shard.handle(request::Kind::$request($body)).await {
            Ok(reply::Kind::$reply(reply)) => reply,
            other => panic!("{} got {other:?}", stringify!($request)),
        }
    }};
}
pub(crate) use ask;

impl Node {
    pub async fn start(
        disk: &SimulatedDisk,
        config: &Config,
        now_ms: u64,
        log: LogOptions,
    ) -> Result<Self, Halted> {
        let options = ReplicaOptions {
            clock: Clock::manual(now_ms),
            log,
            checkpoint_every: Duration::from_hours(24),
            ..ReplicaOptions::new(0)
        };
        let replica = Replica::start(disk.data_dir(), options).await?;
        let leader = match replica.lead().await {
            Ok(leader) => leader,
            Err(_) => return Err(replica.stop().await.unwrap_err()),
        };
        let config = LiveConfig::fixed(config.clone()).unwrap();
        let draining = CancellationToken::new();
        let shard = Shard::new(Role::Broker, config.clone(), leader.clone(), draining);
        let gateways = (0..GATEWAYS).map(|_| shard.open_check_port()).collect();
        Ok(Self {
            shard,
            replica,
            leader,
            config,
            gateways,
        })
    }

    pub async fn create_topics_and_groups(&self) {
        for topic in TOPICS {
            let create = CreateTopicRequest {
                name: topic.name.into(),
                r#type: topic.kind.into(),
                queues: topic.queues as u32,
                update: false,
            };
            ask!(self, CreateTopic(create) => Topic);
        }
        let create = CreateGroupRequest {
            name: CONSUMERS.into(),
            max_attempts: 1000,
            ..CreateGroupRequest::default()
        };
        ask!(self, CreateGroup(create) => Group);
    }

    /// Logs a record that changes nothing. If that works, all that was proposed before is durable.
    pub async fn sync(&self) -> bool {
        let again = Command::CreateShard { creation_id: 0 };
        self.leader.propose(&again).await.is_ok()
    }

    /// None if the node is down.
    pub async fn receive(
        &self,
        topic: usize,
        max_messages: u32,
        invisible_ms: u32,
    ) -> Option<Vec<Delivery>> {
        let receive = ReceiveRequest {
            topic: TOPICS[topic].name.into(),
            group: CONSUMERS.into(),
            max_messages,
            invisible_ms,
            ..ReceiveRequest::default()
        };
        match self.shard.handle(request::Kind::Receive(receive)).await {
            Ok(reply::Kind::Received(received)) => Some(received.deliveries),
            Err(failure) if failure.fault() == Fault::Unavailable => None,
            other => panic!("a receive got {other:?}"),
        }
    }

    /// Lets the checker do all that it wants to now. Returns the checks in the order in which
    /// they were ordered, each with its gateway.
    pub async fn check(&mut self) -> Result<Vec<(usize, Check)>, Halted> {
        let mut rounds = 0;
        while self.shard.check_round().await? {
            rounds += 1;
            assert!(rounds < MAX_ROUNDS, "the checker never comes to rest");
        }
        let mut checks = Vec::new();
        for (gateway, (_, stream)) in self.gateways.iter_mut().enumerate() {
            while let Some(check) = next_ordered(stream).await {
                checks.push((gateway, check));
            }
        }
        checks.sort_by_key(|(_, check)| check.token);
        Ok(checks)
    }
}

/// The stream reads a body on the blocking thread. There is only one, so once a later job there
/// is done, a stream that is still not ready is empty.
async fn next_ordered(stream: &mut BoxStream<'static, Check>) -> Option<Check> {
    if let Some(check) = stream.next().now_or_never() {
        return check;
    }
    tokio::task::spawn_blocking(|| ()).await.unwrap();
    stream.next().now_or_never().flatten()
}
