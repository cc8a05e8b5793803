//! The shard API, as the shard's leader serves it.

mod consume;
mod events;
mod failure;
mod ids;
mod leases;
mod produce;
mod retention;
mod topics;
mod transactions;

use std::sync::Arc;

use futures::future::BoxFuture;
use halfmq_engine::{Command, Locator};
use halfmq_gateway::{LiveConfig, LocalShard, Role};
use halfmq_protocol::cluster::{Failure, reply, request};
use halfmq_protocol::record::Message;
use halfmq_replication::{Halted, Replica};
use prost::Message as _;
use tokio_util::sync::CancellationToken;

use self::consume::Consumers;
use self::failure::OrFail;
pub(crate) use self::ids::Ids;
use crate::checks::Checker;

pub struct Shard {
    role: Role,
    pub(crate) config: Arc<LiveConfig>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) ids: Ids,
    pub(crate) checker: Checker,
    consumers: Consumers,
    /// Ends long polls and links.
    pub(crate) draining: CancellationToken,
}

/// A message as the log holds it.
pub(crate) struct Stored {
    pub message: Message,
    pub transactional: bool,
}

impl Shard {
    /// Nothing happens with time until [`Shard::check_round`] and [`Shard::cut`] are called.
    pub fn new(
        role: Role,
        config: Arc<LiveConfig>,
        replica: Arc<Replica>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        let creation_id = replica.engine().creation_id();
        let shard = Arc::new(Self {
            role,
            ids: Ids {
                shard: config.get().cluster.shard,
                creation_id: creation_id.expect("a started replica has logged one"),
            },
            config,
            replica,
            checker: Checker::default(),
            consumers: Consumers::default(),
            draining,
        });
        let weak = Arc::downgrade(&shard);
        shard.replica.listen(move |events| {
            if let Some(shard) = weak.upgrade() {
                events.iter().for_each(|event| shard.react(*event));
            }
        });
        shard
    }

    pub async fn handle(&self, request: request::Kind) -> Result<reply::Kind, Failure> {
        use request::Kind;
        Ok(match request {
            Kind::Send(send) => self.send(send).await?.into(),
            Kind::End(end) => self.end(end).await?.into(),
            Kind::Ack(ack) => self.ack(ack).await?.into(),
            Kind::Receive(receive) => self.receive(receive).await?.into(),
            Kind::ChangeInvisible(change) => self.change_invisible(&change)?.into(),
            Kind::Route(name) => self.route(&name).await?.into(),
            Kind::CreateTopic(create) => self.create_topic(create).await?.into(),
            Kind::ListTopics(_) => self.list_topics()?.into(),
            Kind::DescribeTopic(describe) => self.describe_topic(&describe.name)?.into(),
            Kind::DeleteTopic(delete) => self.delete_topic(&delete.name).await?.into(),
            Kind::CreateGroup(create) => self.create_group(create.name).await?.into(),
            Kind::ListGroups(_) => self.list_groups().into(),
            Kind::ListTransactions(list) => self.list_transactions(list).await?.into(),
            Kind::GetTransaction(get) => self.get_transaction(&get.id).await?.into(),
            Kind::SettleTransaction(settle) => self.settle(settle).await?.into(),
        })
    }

    /// Reads messages off the async threads. None is for one that has expired meanwhile.
    pub(crate) async fn read(
        &self,
        locators: Vec<Locator>,
    ) -> Result<Vec<Option<Stored>>, Failure> {
        let replica = self.replica.clone();
        let read = move || -> Result<_, Halted> {
            let decode = |(command, payload)| {
                let message = Message::decode(payload);
                Ok(Stored {
                    message: message.map_err(|e| replica.halt(format!("a stored message: {e}")))?,
                    transactional: !matches!(command, Command::Send { .. }),
                })
            };
            let records = replica.read(&locators)?.into_iter();
            records
                .map(|record| record.map(decode).transpose())
                .collect()
        };
        tokio::task::spawn_blocking(read).await.or_fail()?.or_fail()
    }

    pub(crate) async fn read_one(&self, locator: Locator) -> Result<Option<Message>, Failure> {
        let stored = self.read(vec![locator]).await?.pop().flatten();
        Ok(stored.map(|stored| stored.message))
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.replica.clock().now_ms()
    }
}

impl LocalShard for Shard {
    fn call(&self, request: request::Kind) -> BoxFuture<'_, Result<reply::Kind, Failure>> {
        Box::pin(self.handle(request))
    }
}
