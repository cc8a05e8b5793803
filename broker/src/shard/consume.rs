//! Long polls, acknowledgements and changes of invisibility.

mod room;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use halfmq_engine::{Command, GroupId, Refusal, Subscription, TopicId, tag_hash};
use halfmq_protocol::cluster::{
    AckRequest, ChangeInvisibleRequest, Delivery, Done, Failure, Fault, ReceiveRequest, Received,
};
use halfmq_replication::Proposal;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use self::room::ReadBudget;
use super::Shard;
use super::failure::{OrFail, ToFailure};
use super::ids::Receipt;
use super::leases::{Leases, MAX_LEASES, Taken, Wanted};

const MAX_POLLS: usize = 16_384;

pub(super) struct Consumers {
    leases: Mutex<Leases>,
    arrivals: Mutex<HashMap<TopicId, Arc<Notify>>>,
    polls: Semaphore,
    reads: ReadBudget,
}

impl Default for Consumers {
    fn default() -> Self {
        Self {
            leases: Mutex::default(),
            arrivals: Mutex::default(),
            polls: Semaphore::new(MAX_POLLS),
            reads: ReadBudget::default(),
        }
    }
}

impl Consumers {
    pub fn wake(&self, topic: TopicId) {
        if let Some(arrivals) = self.arrivals.lock().get(&topic) {
            arrivals.notify_waiters();
        }
    }

    pub fn forget(&self, topic: TopicId) {
        self.leases.lock().forget(topic);
        self.arrivals.lock().remove(&topic);
    }
}

fn overloaded(limit: usize, what: &str) -> Failure {
    let message = format!("the shard has reached its limit of {limit} {what}; retry later");
    Failure::new(Fault::Overloaded, message)
}

impl Shard {
    pub(super) async fn receive(&self, request: ReceiveRequest) -> Result<Received, Failure> {
        let poll = self.consumers.polls.try_acquire();
        let _poll = poll.map_err(|_| overloaded(MAX_POLLS, "waiting receives"))?;
        let deadline = Instant::now() + Duration::from_millis(request.wait_ms.into());
        let (topic, _) = self.topic_for_use(&request.topic).await?;
        let filter = halfmq_filter::Filter::parse(&request.filter, request.sql);
        let filter = filter.map_err(|error| Failure::new(Fault::Invalid, error))?;
        let tags = filter.tags().unwrap_or_default();
        let wanted = Wanted {
            topic,
            group: self.group_for_use(&request.group).await?,
            tag_hashes: &Vec::from_iter(tags.iter().map(|tag| tag_hash(tag))),
            max_messages: request.max_messages as usize,
            invisible_ms: request.invisible_ms.into(),
        };
        self.note_reader(topic, wanted.group).await?;
        let arrivals = self
            .consumers
            .arrivals
            .lock()
            .entry(topic)
            .or_default()
            .clone();
        loop {
            let Some(mut room) = self.consumers.reads.reserve(deadline).await else {
                return Ok(Received::default());
            };
            // Listening starts before looking, so that nothing arrives unnoticed in between.
            let arrival = arrivals.notified();
            let now_ms = self.now_ms();
            let mut taken = self.take(&wanted, now_ms)?;
            room.shrink_to(taken.bytes);
            let skipped = std::mem::take(&mut taken.skipped).into_iter();
            let skips = Vec::from_iter(skipped.map(|(subscription, offsets)| {
                self.leader.propose(&Command::Ack {
                    subscription,
                    offsets,
                })
            }));
            let mut deliveries = self.deliver(&taken, &filter).await?;
            room.tie_to(&mut deliveries);
            let available = request.max_messages == 0 && taken.left_some;
            if available || !deliveries.is_empty() {
                return Ok(Received {
                    deliveries,
                    available,
                });
            }
            try_join_all(skips).await.or_fail()?;

            if Instant::now() >= deadline {
                return Ok(Received::default());
            }
            if taken.unfinished || !taken.leased.is_empty() {
                continue;
            }
            let returns = taken.next_return_ms.map(|at_ms| {
                Instant::now() + Duration::from_millis(at_ms.saturating_sub(now_ms) + 1)
            });
            tokio::select! {
                () = arrival => {}
                () = tokio::time::sleep_until(returns.unwrap_or(deadline).min(deadline)) => {}
                () = self.draining.cancelled() => return Ok(Received::default()),
            }
        }
    }

    /// From its first receive on, what expires before the group reads it is counted.
    async fn note_reader(&self, topic: TopicId, group: GroupId) -> Result<(), Failure> {
        if self.leader.engine().would_add_reader(topic, group) {
            let proposal = self.leader.propose(&Command::Ack {
                subscription: Subscription {
                    topic,
                    group,
                    queue: 0,
                },
                offsets: Vec::new(),
            });
            proposal.await.or_fail()?;
        }
        Ok(())
    }

    fn take(&self, wanted: &Wanted<'_>, now_ms: u64) -> Result<Taken, Failure> {
        let mut leases = self.consumers.leases.lock();
        if !leases.has_room(now_ms) {
            return Err(overloaded(MAX_LEASES, "unacknowledged messages"));
        }
        let taken = self
            .leader
            .query(|engine| leases.take(engine, wanted, now_ms));
        taken.or_fail()
    }

    async fn deliver(
        &self,
        taken: &Taken,
        filter: &halfmq_filter::Filter,
    ) -> Result<Vec<Delivery>, Failure> {
        if taken.leased.is_empty() {
            return Ok(Vec::new());
        }
        let locators = taken.leased.iter().map(|(_, entry)| entry.locator);
        let messages = self.read(locators.collect()).await?;
        let mut deliveries = Vec::with_capacity(messages.len());
        for (&(receipt, _), stored) in taken.leased.iter().zip(messages) {
            match stored
                .filter(|s| filter.matches(&s.message.tag, &s.message.keys, &s.message.properties))
            {
                Some(stored) => deliveries.push(Delivery {
                    message: Some(stored.message),
                    transactional: stored.transactional,
                    queue: receipt.subscription.queue.into(),
                    offset: receipt.offset,
                    attempt: receipt.attempt,
                    receipt: self.ids.receipt(receipt),
                }),
                // It has just expired, or only the hash of its tag matched.
                None => drop(self.propose_ack(receipt)),
            }
        }
        Ok(deliveries)
    }

    /// A handle from an earlier attempt still works: the message was processed all the same.
    pub(super) async fn ack(&self, request: AckRequest) -> Result<Done, Failure> {
        let receipt = self.receipt(&request.topic, &request.group, &request.receipt)?;
        self.propose_ack(receipt).await.or_fail()?;
        if self.consumers.leases.lock().release(receipt) {
            self.consumers.wake(receipt.subscription.topic);
        }
        Ok(Done {})
    }

    pub(super) fn change_invisible(
        &self,
        request: &ChangeInvisibleRequest,
    ) -> Result<Done, Failure> {
        let receipt = self.receipt(&request.topic, &request.group, &request.receipt)?;
        let (id, offset) = (receipt.subscription, receipt.offset);
        let found = self.leader.query(|engine| {
            let acked = engine.progress(id).next_unacked(offset) != offset;
            let entries = engine.read_queue(id.topic, id.queue, offset)?;
            Ok((
                acked,
                entries.first().copied().filter(|e| e.offset == offset),
            ))
        });
        let entry = match found.or_fail()? {
            (true, _) => return Ok(Done {}),
            (false, entry) => entry.ok_or_else(|| Refusal::UnknownOffset.failure())?,
        };
        let until_ms = self.now_ms() + u64::from(request.invisible_ms);
        if !self
            .consumers
            .leases
            .lock()
            .extend(receipt, entry, until_ms)
        {
            let message = "the message has been delivered again since; use the newer handle";
            return Err(Failure::new(Fault::BadReceipt, message));
        }
        // Waiting polls must learn when it now returns.
        self.consumers.wake(id.topic);
        Ok(Done {})
    }

    fn propose_ack(&self, receipt: Receipt) -> Proposal {
        self.leader.propose(&Command::Ack {
            subscription: receipt.subscription,
            offsets: Vec::from_iter(Some(receipt.offset..receipt.offset + 1)),
        })
    }

    fn receipt(&self, topic: &str, group: &str, handle: &str) -> Result<Receipt, Failure> {
        let receipt = self.ids.parse_receipt(handle).filter(|receipt| {
            let (engine, id) = (self.leader.engine(), receipt.subscription);
            engine.topic_named(topic).map(|topic| topic.id) == Some(id.topic)
                && engine.group_named(group) == Some(id.group)
        });
        receipt.ok_or_else(|| {
            let message = "the receipt handle is not for this topic and group; pass it as received";
            Failure::new(Fault::BadReceipt, message)
        })
    }
}
