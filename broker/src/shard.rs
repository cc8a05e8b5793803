//! The shard API, as the shard's leader serves it.

pub(crate) mod access;
mod backup;
mod classic;
mod consume;
mod dead_letters;
mod events;
mod failure;
mod find;
mod groups;
mod ids;
mod inventory;
mod produce;
mod receipts;
mod retention;
mod timers;
mod topics;
mod transactions;
mod unread;

use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use halfmq_engine::{Command, Locator, QueueEntry};
use halfmq_filter::Filter;
use halfmq_gateway::{LiveConfig, Placement, Role};
use halfmq_protocol::admin::FoundMessage;
use halfmq_protocol::cluster::{Done, Failure, reply, request};
use halfmq_protocol::record::Message;
use halfmq_replication::{Leader, ProposeError};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::classic::Classic;
use self::consume::Consumers;
use self::dead_letters::Blockage;
use self::failure::{OrFail, ToFailure};
pub(crate) use self::ids::Ids;
use self::timers::Alarm;
use self::unread::Unread;
use crate::checks::Checker;
use crate::metrics::Counters;

/// There is one for each spell of leadership, so no poll or check outlives the spell.
pub struct Shard {
    this: Weak<Self>,
    role: Role,
    pub(crate) config: Arc<LiveConfig>,
    pub(crate) leader: Arc<Leader>,
    pub(crate) ids: Ids,
    pub(crate) checker: Checker,
    pub(crate) counters: Counters,
    consumers: Consumers,
    classic: Classic,
    alarm: Alarm,
    blockage: Mutex<Option<Blockage>>,
    unread: Unread,
    searches: Arc<Semaphore>,
    /// Ends long polls and links.
    pub(crate) draining: CancellationToken,
}

type Serving<'a> = BoxFuture<'a, Result<reply::Kind, Failure>>;

/// A message as the log holds it.
pub(crate) struct Stored {
    pub message: Message,
    pub transactional: bool,
    pub bytes: u32,
}

impl Stored {
    fn is_wanted(&self, filter: &Filter, group: &str) -> bool {
        let message = &self.message;
        (message.only_for_group.is_empty() || message.only_for_group == group)
            && filter.matches(&message.tag, &message.keys, &message.properties)
    }
}

impl Shard {
    /// Nothing happens with time until [`Shard::check_round`], [`Shard::fire_timers`],
    /// [`Shard::lapse`] and [`Shard::cut`] are called.
    pub fn new(
        role: Role,
        config: Arc<LiveConfig>,
        leader: Arc<Leader>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        let creation_id = leader.engine().creation_id();
        let earlier_lives = leader.engine().earlier_lives().to_vec();
        leader.engine().forget_activity();
        let shard = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            role,
            ids: Ids {
                shard: config.get().cluster.shard,
                creation_id: creation_id.expect("a spell begins by logging one"),
                earlier_lives,
            },
            checker: Checker::new(config.get().cluster.shards),
            counters: Counters::default(),
            classic: Classic::new(&leader),
            config,
            leader,
            consumers: Consumers::default(),
            alarm: Alarm::default(),
            blockage: Mutex::default(),
            unread: Unread::default(),
            searches: Arc::new(Semaphore::new(find::MAX_SEARCHES)),
            draining,
        });
        let weak = shard.this.clone();
        shard.leader.listen(move |events| {
            if let Some(shard) = weak.upgrade() {
                events.iter().for_each(|event| shard.react(*event));
            }
        });
        shard
    }

    /// [`Shard::handle`] for a caller that does not keep the shard. The requests that every message
    /// makes are spared a second box.
    pub(crate) fn serve(self: Arc<Self>, request: request::Kind) -> Serving<'static> {
        use request::Kind;
        match (request, self.leader.holds()) {
            (Kind::Send(send), true) => boxed(async move { self.send(send).await }),
            (Kind::End(end), true) => boxed(async move { self.end(end).await }),
            (Kind::Ack(ack), true) => boxed(async move { self.ack(ack).await }),
            (other, _) => Box::pin(async move { self.handle(other).await }),
        }
    }

    /// Each kind is boxed by itself, so that a send does not carry the state of the largest.
    pub fn handle(&self, request: request::Kind) -> Serving<'_> {
        use request::Kind;
        if !self.leader.holds() {
            return Box::pin(async { Err(ProposeError::Stopped.failure()) });
        }
        match request {
            Kind::Send(send) => boxed(self.send(send)),
            Kind::End(end) => boxed(self.end(end)),
            Kind::Receive(receive) => boxed(self.receive(receive)),
            Kind::Ack(ack) => boxed(self.ack(ack)),
            Kind::ChangeInvisible(change) => boxed(self.change_invisible(change)),
            Kind::Renew(renew) => boxed(self.renew(renew)),
            Kind::Release(release) => boxed(self.release(release)),
            Kind::DeadLetter(forward) => boxed(self.forward(forward)),
            Kind::Recall(recall) => boxed(self.recall(recall)),
            Kind::Route(name) => boxed(async move { self.open_topic(&name, 0).await }),
            Kind::CreateTopic(create) => boxed(self.create_topic(create)),
            Kind::ListTopics(_) => boxed(async { self.list_topics() }),
            Kind::DescribeTopic(topic) => boxed(async move { self.describe_topic(&topic.name) }),
            Kind::DeleteTopic(topic) => boxed(self.delete_topic(topic)),
            Kind::AdoptTopic(topic) => boxed(self.adopt_topic(topic)),
            Kind::AutoCreateTopic(topic) => boxed(self.auto_create_topic(topic)),
            Kind::FindGroup(name) => boxed(async move { self.show_group(&name) }),
            Kind::UseGroup(name) => boxed(self.use_group(name)),
            Kind::AutoCreateGroup(name) => {
                boxed(async move { self.auto_create_group(&name).await })
            }
            Kind::CreateGroup(create) => boxed(self.create_group(create)),
            Kind::AdoptGroup(group) => boxed(self.adopt_group(group)),
            Kind::DescribeGroup(group) => boxed(async move { self.describe_group(&group.name) }),
            Kind::ResetGroup(reset) => boxed(self.reset_group(reset)),
            Kind::RedriveGroup(redrive) => boxed(self.redrive(redrive)),
            Kind::DeleteGroup(group) => boxed(self.delete_group(group)),
            Kind::ListGroups(_) => boxed(async { Ok(self.list_groups()) }),
            Kind::ListTransactions(list) => boxed(self.list_transactions(list)),
            Kind::GetTransaction(get) => boxed(self.get_transaction(get)),
            Kind::SettleTransaction(settle) => boxed(self.settle(settle)),
            Kind::ListAudit(list) => boxed(async move { self.list_audit(&list) }),
            Kind::Status(_) => boxed(async { Ok(self.leader.status()) }),
            Kind::TransferLeader(to) => boxed(async move {
                let transferred = self.leader.transfer_to(to.replica).await;
                transferred.or_fail().map(|()| Done {})
            }),
            Kind::TakeInventory(_) => boxed(self.take_inventory()),
            Kind::ReadBackup(read) => boxed(self.read_backup(read)),
            Kind::EndBackup(end) => boxed(self.end_backup(end)),
            Kind::FindMessages(find) => boxed(self.find_messages(find)),
            Kind::OpenTopic(topic) => {
                boxed(async move { self.open_topic(&topic.name, topic.queues).await })
            }
            Kind::SendBatch(batch) => boxed(self.send_batch(batch)),
            Kind::Pull(pull) => boxed(self.pull(pull)),
            Kind::Seek(seek) => boxed(self.seek(seek)),
            Kind::QueryOffset(query) => boxed(self.query_offset(query)),
            Kind::DescribeQueues(queues) => boxed(self.describe_queues(queues)),
            Kind::DescribeProgress(group) => boxed(async move { self.describe_progress(&group) }),
            Kind::Join(join) => boxed(self.join(join)),
            Kind::Leave(leave) => boxed(self.leave(leave)),
            Kind::ListMembers(list) => boxed(async move { self.list_members(&list) }),
            Kind::WatchMembers(seen) => boxed(self.watch_members(seen)),
            Kind::Lock(lock) => boxed(self.lock(lock)),
            Kind::Unlock(unlock) => boxed(self.unlock(unlock)),
            Kind::SendBack(back) => boxed(self.send_back(*back)),
            Kind::ViewMessage(locator) => boxed(self.view(locator)),
            Kind::ListProducers(group) => boxed(async move { Ok(self.checker.members(&group)) }),
            Kind::ListReaders(topic) => boxed(async move { Ok(self.list_readers(&topic)) }),
        }
    }

    /// Reads messages off the async threads. None is for one that has expired meanwhile.
    pub(crate) async fn read(
        &self,
        locators: Vec<Locator>,
    ) -> Result<Vec<Option<Stored>>, Failure> {
        let shard = self.arc();
        let read = move || shard.read_blocking(&locators);
        tokio::task::spawn_blocking(read).await.or_fail()?
    }

    fn read_blocking(&self, locators: &[Locator]) -> Result<Vec<Option<Stored>>, Failure> {
        let records = self.leader.read(locators).or_fail()?.into_iter();
        records
            .map(|record| record.map(|it| self.decode(it)).transpose())
            .collect()
    }

    fn decode(&self, (command, payload): (Command, Bytes)) -> Result<Stored, Failure> {
        let halt = |e| (self.leader).halt(io::Error::other(format!("a stored message: {e}")));
        Ok(Stored {
            bytes: payload.len() as u32,
            message: Message::decode(payload).map_err(halt).or_fail()?,
            transactional: matches!(command, Command::Half(_)) || command.republished().is_some(),
        })
    }

    /// Without its topic.
    fn found(&self, stored: Stored, queue: u16, entry: &QueueEntry) -> FoundMessage {
        FoundMessage {
            shard: self.ids.shard,
            queue: queue.into(),
            offset: entry.offset,
            visible_ms: entry.visible_ms,
            locator: entry.locator.0,
            transactional: stored.transactional,
            body_bytes: stored.message.body.len() as u32,
            message: Some(stored.message),
            ..FoundMessage::default()
        }
    }

    pub(crate) async fn read_one(&self, locator: Locator) -> Result<Option<Message>, Failure> {
        let stored = self.read(vec![locator]).await?.pop().flatten();
        Ok(stored.map(|stored| stored.message))
    }

    fn placement(&self) -> Placement {
        Placement::of(&self.config.get().cluster)
    }

    /// Returns once all that has been proposed is applied.
    async fn catch_up(&self) -> Result<(), Failure> {
        let creation_id = self.ids.creation_id;
        let no_change = self.leader.propose(&Command::CreateShard { creation_id });
        no_change.await.or_fail().map(drop)
    }

    /// For work that goes on in another task or thread.
    fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is being called")
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.leader.clock().now_ms()
    }
}

fn boxed<'a, T: Into<reply::Kind>>(
    call: impl Future<Output = Result<T, Failure>> + Send + 'a,
) -> Serving<'a> {
    Box::pin(call.map_ok(|reply| reply.into()))
}
