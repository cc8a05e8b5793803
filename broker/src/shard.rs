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
mod unread;

use std::io;
use std::sync::Arc;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use halfmq_engine::{Command, Locator};
use halfmq_gateway::{LiveConfig, Role};
use halfmq_protocol::cluster::{Done, Failure, Fault, reply, request};
use halfmq_protocol::record::Message;
use halfmq_replication::{Halted, Leader, ProposeError};
use prost::Message as _;
use tokio_util::sync::CancellationToken;

use self::consume::Consumers;
use self::failure::{OrFail, ToFailure};
pub(crate) use self::ids::Ids;
use self::unread::Unread;
use crate::checks::Checker;

/// There is one for each spell of leadership, so no lease or check outlives the spell.
pub struct Shard {
    role: Role,
    pub(crate) config: Arc<LiveConfig>,
    pub(crate) leader: Arc<Leader>,
    pub(crate) ids: Ids,
    pub(crate) checker: Checker,
    consumers: Consumers,
    unread: Unread,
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
        leader: Arc<Leader>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        let creation_id = leader.engine().creation_id();
        let shard = Arc::new(Self {
            role,
            ids: Ids {
                shard: config.get().cluster.shard,
                creation_id: creation_id.expect("a spell begins by logging one"),
            },
            checker: Checker::new(config.get().cluster.shards),
            config,
            leader,
            consumers: Consumers::default(),
            unread: Unread::default(),
            draining,
        });
        let weak = Arc::downgrade(&shard);
        shard.leader.listen(move |events| {
            if let Some(shard) = weak.upgrade() {
                events.iter().for_each(|event| shard.react(*event));
            }
        });
        shard
    }

    /// Each kind is boxed by itself, so that a send does not carry the state of the largest.
    pub fn handle(&self, request: request::Kind) -> BoxFuture<'_, Result<reply::Kind, Failure>> {
        use request::Kind;
        if !self.leader.holds() {
            return Box::pin(async { Err(ProposeError::Stopped.failure()) });
        }
        match request {
            Kind::Send(send) => boxed(self.send(send)),
            Kind::End(end) => boxed(self.end(end)),
            Kind::Receive(receive) => boxed(self.receive(receive)),
            Kind::Ack(ack) => boxed(self.ack(ack)),
            Kind::ChangeInvisible(change) => boxed(async move { self.change_invisible(&change) }),
            Kind::Route(name) => boxed(async move { self.route(&name).await }),
            Kind::CreateTopic(create) => boxed(self.create_topic(create)),
            Kind::ListTopics(_) => boxed(async { self.list_topics() }),
            Kind::DescribeTopic(topic) => boxed(async move { self.describe_topic(&topic.name) }),
            Kind::DeleteTopic(topic) => boxed(self.delete_topic(topic)),
            Kind::AdoptTopic(topic) => boxed(self.adopt_topic(topic)),
            Kind::AutoCreateTopic(name) => boxed(self.auto_create_topic(name)),
            Kind::FindGroup(name) => {
                boxed(async move { self.find_group(&name).map(|_| topics::group(&name)) })
            }
            Kind::CreateGroup(create) => boxed(self.create_group(create.name)),
            Kind::ListGroups(_) => boxed(async { Ok(self.list_groups()) }),
            Kind::ListTransactions(list) => boxed(self.list_transactions(list)),
            Kind::GetTransaction(get) => boxed(async move { self.get_transaction(&get.id).await }),
            Kind::SettleTransaction(settle) => boxed(self.settle(settle)),
            Kind::Status(_) => boxed(async { Ok(self.leader.status()) }),
            Kind::TransferLeader(to) => boxed(async move {
                let transferred = self.leader.transfer_to(to.replica).await;
                transferred.or_fail().map(|()| Done {})
            }),
            _ => Box::pin(async {
                Err(Failure::new(
                    Fault::Invalid,
                    "this broker does not know that call; upgrade it",
                ))
            }),
        }
    }

    /// Reads messages off the async threads. None is for one that has expired meanwhile.
    pub(crate) async fn read(
        &self,
        locators: Vec<Locator>,
    ) -> Result<Vec<Option<Stored>>, Failure> {
        let leader = self.leader.clone();
        let read = move || -> Result<_, Halted> {
            let decode = |(command, payload)| {
                let message = Message::decode(payload);
                Ok(Stored {
                    message: message.map_err(|e| {
                        leader.halt(io::Error::other(format!("a stored message: {e}")))
                    })?,
                    transactional: !matches!(command, Command::Send { .. }),
                })
            };
            let records = leader.read(&locators)?.into_iter();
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
        self.leader.clock().now_ms()
    }
}

fn boxed<'a, T: Into<reply::Kind>>(
    call: impl Future<Output = Result<T, Failure>> + Send + 'a,
) -> BoxFuture<'a, Result<reply::Kind, Failure>> {
    Box::pin(call.map_ok(|reply| reply.into()))
}
