//! One shard with one topic, and the calls that a gateway would make.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use halfmq_broker::Shard;
use halfmq_config::Config;
use halfmq_engine::Kv;
use halfmq_gateway::{LiveConfig, Role};
use halfmq_protocol::admin::*;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{
    AckRequest, ChangeInvisibleRequest, Delivery, Done, Failure, Fault, ReceiveRequest, Received,
    SendRequest, Sent, reply,
};
use halfmq_protocol::record::Message;
use halfmq_replication::{Clock, Replica, ReplicaOptions};
use halfmq_store::LogOptions;
use halfmq_store::simulated::SimulatedDisk;
use tokio_util::sync::CancellationToken;

pub const TOPIC: &str = "orders";
pub const RETENTION_MS: u64 = 3_600_000;
pub const LEASE_MS: u32 = 10_000;
pub const BACKOFF_MS: [u32; 2] = [200, 3000];

pub struct Node {
    pub shard: Arc<Shard>,
    pub replica: Arc<Replica>,
    disk: SimulatedDisk,
}

pub fn message(id: impl ToString, message_group: &str) -> Message {
    Message {
        message_id: id.to_string(),
        body: id.to_string().into(),
        message_group: message_group.into(),
        ..Message::default()
    }
}

pub fn poll(group: &str) -> ReceiveRequest {
    ReceiveRequest {
        topic: TOPIC.into(),
        group: group.into(),
        max_messages: 32,
        invisible_ms: LEASE_MS,
        ..ReceiveRequest::default()
    }
}

pub fn id_of(delivery: &Delivery) -> &str {
    &delivery.message.as_ref().unwrap().message_id
}

/// Sorted.
pub fn ids(deliveries: &[Delivery]) -> Vec<&str> {
    let mut ids = Vec::from_iter(deliveries.iter().map(id_of));
    ids.sort_unstable();
    ids
}

impl Node {
    pub async fn new(queues: u32) -> Self {
        let node = Self::open(SimulatedDisk::default(), 1_800_000_000_000).await;
        node.set_queues(queues).await;
        node
    }

    async fn open(disk: SimulatedDisk, now_ms: u64) -> Self {
        let options = ReplicaOptions {
            clock: Clock::manual(now_ms),
            log: LogOptions {
                segment_bytes: 4000,
            },
            checkpoint_every: Duration::from_hours(24),
            ..ReplicaOptions::new(0)
        };
        let replica = Replica::start(disk.data_dir(), options).await.unwrap();
        let config = LiveConfig::fixed(Config {
            retention: Duration::from_millis(RETENTION_MS),
            ..Config::default()
        });
        let (leader, draining) = (replica.lead().await.unwrap(), CancellationToken::new());
        let shard = Shard::new(Role::Broker, config.unwrap(), leader, draining);
        Self {
            shard,
            replica,
            disk,
        }
    }

    pub async fn lose_power(&mut self) {
        let disk = self.disk.power_cycle(fastrand::u64(..));
        let _ = self.replica.stop().await;
        *self = Self::open(disk, self.now_ms()).await;
    }

    /// Returns once the shard refuses messages, or takes them.
    pub async fn set_disk_low(&self, is_low: bool) {
        self.disk
            .set_free_bytes(if is_low { 1 << 20 } else { 1 << 40 });
        let leader = self.replica.leader().unwrap();
        let noticed = async {
            while leader.status().replicas[0].disk_low != is_low {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), noticed)
            .await
            .unwrap();
    }

    pub fn now_ms(&self) -> u64 {
        self.replica.clock().now_ms()
    }

    pub async fn pass(&self, ms: impl Into<u64>) {
        self.replica.clock().advance_to(self.now_ms() + ms.into());
        self.shard.fire_timers().await.unwrap();
    }

    /// Expires what is old, and deletes its segments: the first round seals the last of them.
    pub async fn reclaim(&self) {
        for _ in 0..2 {
            self.shard.cut().await.unwrap();
            self.replica.checkpoint().await.unwrap();
        }
    }

    /// The rows of unfinished messages and of timers.
    pub fn backlog_rows(&self) -> usize {
        let leader = self.replica.leader().unwrap();
        let rows = leader.engine().kv().scan(&[14], &[18], usize::MAX);
        rows.unwrap().len()
    }

    pub async fn try_call<T>(&self, request: Kind) -> Result<T, Fault>
    where
        T: TryFrom<reply::Kind, Error = Failure>,
    {
        let reply = self.shard.handle(request).await;
        reply.and_then(T::try_from).map_err(|it| it.fault())
    }

    pub async fn call<T: TryFrom<reply::Kind, Error = Failure>>(&self, request: Kind) -> T {
        self.try_call(request).await.unwrap()
    }

    pub async fn set_queues(&self, queues: u32) {
        let create = CreateTopicRequest {
            name: TOPIC.into(),
            queues,
            update: true,
            ..CreateTopicRequest::default()
        };
        self.call::<Topic>(Kind::CreateTopic(create)).await;
    }

    pub async fn set_group(&self, name: &str, fifo: bool, max_attempts: u32) {
        let create = CreateGroupRequest {
            name: name.into(),
            fifo,
            max_attempts,
            backoff_ms: BACKOFF_MS.into(),
            update: true,
        };
        self.call::<Group>(Kind::CreateGroup(create)).await;
    }

    pub async fn describe(&self, name: &str) -> GroupDescription {
        let describe = DescribeGroupRequest { name: name.into() };
        self.call(Kind::DescribeGroup(describe)).await
    }

    pub async fn send(&self, message: Message) -> Sent {
        let send = SendRequest {
            topic: TOPIC.into(),
            message: Some(message),
            queue: fastrand::u32(..256),
            ..SendRequest::default()
        };
        self.call(Kind::Send(Box::new(send))).await
    }

    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) {
        join_all(messages.into_iter().map(|message| self.send(message))).await;
    }

    pub async fn receive(&self, request: ReceiveRequest) -> Vec<Delivery> {
        let received: Received = self.call(Kind::Receive(request)).await;
        received.deliveries
    }

    /// Waits for messages that must come.
    pub async fn expect(&self, request: ReceiveRequest) -> Vec<Delivery> {
        let wait_ms = 60_000;
        self.receive(ReceiveRequest { wait_ms, ..request }).await
    }

    /// All that the group can get now. One empty round may have moved dead letters out of the way.
    pub async fn drain(&self, request: ReceiveRequest) -> Vec<Delivery> {
        let (mut all, mut empty) = (Vec::new(), 0);
        while empty < 2 {
            let batch = self.receive(request.clone()).await;
            empty = if batch.is_empty() { empty + 1 } else { 0 };
            all.extend(batch);
        }
        all
    }

    pub async fn ack(&self, group: &str, delivery: &Delivery) -> Result<Done, Fault> {
        self.try_call(Kind::Ack(by_receipt(group, delivery))).await
    }

    pub async fn hide(&self, group: &str, delivery: &Delivery, ms: u32) -> Result<Done, Fault> {
        let change = ChangeInvisibleRequest {
            topic: TOPIC.into(),
            group: group.into(),
            receipt: delivery.receipt.clone(),
            invisible_ms: ms,
            suspend: false,
        };
        self.try_call(Kind::ChangeInvisible(change)).await
    }
}

pub fn by_receipt(group: &str, delivery: &Delivery) -> AckRequest {
    AckRequest {
        topic: TOPIC.into(),
        group: group.into(),
        receipt: delivery.receipt.clone(),
    }
}
