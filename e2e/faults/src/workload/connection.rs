//! What the workload needs of a cluster. Every call ends by itself, and none is retried.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::BoxStream;
use halfmq_protocol::admin::{
    CreateGroupRequest, CreateTopicRequest, GroupDescription, Topic, Transaction, TransactionState,
};

use crate::history::{Decision, Failure};

pub trait Answer<T>: Future<Output = Result<T, Failure>> + Send {}

impl<T, F: Future<Output = Result<T, Failure>> + Send> Answer<T> for F {}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub message_id: String,
    pub body: Bytes,
    pub half: bool,
    pub message_group: Option<String>,
    pub deliver_at: Option<SystemTime>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub message_id: String,
    pub body: Bytes,
    pub queue: u16,
    pub offset: u64,
    pub attempt: u32,
    pub receipt: String,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub message_id: String,
    pub transaction_id: String,
    pub body: Bytes,
}

/// One client of one gateway.
pub trait Connection: Send + Sync + 'static {
    /// Returns a half's transaction id, or a delayed message's recall handle.
    fn send(&self, topic: &str, message: Outgoing) -> impl Answer<String>;

    fn recall(&self, topic: &str, handle: &str) -> impl Answer<()>;

    /// `None` says "unknown".
    fn end(
        &self,
        topic: &str,
        message_id: &str,
        transaction_id: &str,
        decision: Option<Decision>,
        answers_check: bool,
    ) -> impl Answer<()>;

    /// Announces a producer of the topic. The stream ends when the connection breaks.
    fn checks(&self, topic: &str) -> impl Answer<BoxStream<'static, Check>>;

    /// Returns no messages only if no shard had any.
    fn receive(
        &self,
        topic: &str,
        group: &str,
        invisible: Duration,
        wait: Duration,
    ) -> impl Answer<Vec<Received>>;

    fn ack(&self, topic: &str, group: &str, messages: &[Received]) -> impl Answer<()>;

    fn change_invisible(
        &self,
        topic: &str,
        group: &str,
        message: &Received,
        invisible: Duration,
    ) -> impl Answer<()>;

    fn create_topic(&self, settings: CreateTopicRequest) -> impl Answer<()>;

    fn describe_topic(&self, topic: &str) -> impl Answer<Topic>;

    fn create_group(&self, settings: CreateGroupRequest) -> impl Answer<()>;

    fn describe_group(&self, group: &str) -> impl Answer<GroupDescription>;

    /// All pages. `Unspecified` lists pending, parked and conflicted transactions.
    fn list(&self, state: TransactionState) -> impl Answer<Vec<Transaction>>;

    fn lookup(&self, transaction_id: &str) -> impl Answer<Transaction>;

    /// The Prometheus text of all brokers, joined.
    fn metrics(&self) -> impl Answer<String>;
}

/// Transaction ids and receipt handles start with their shard's number.
pub fn shard_of(id: &str) -> u8 {
    let number = id.split('-').next().and_then(|it| it.parse().ok());
    number.unwrap_or(u8::MAX)
}
