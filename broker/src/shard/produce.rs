//! Sends and decisions.

use futures::future::try_join_all;
use halfmq_engine::{
    Applied, Command, DecideCommand, Decider, Decision, Envelope, HalfCommand, Locator, Marks,
    Refusal, RequestId, TopicId, TopicKind, Transaction, body_hash, id_hash, key_buckets,
    order_hash, tag_hash,
};
use halfmq_protocol::cluster::{
    self, Done, EndRequest, Failure, Fault, SendBatchRequest, SendRequest, Sent, SentBatch, Verdict,
};
use halfmq_protocol::record::Message;
use halfmq_replication::{ProposeError, Record};
use prost::Message as _;

use super::Shard;
use super::access::{is_within, out_of_scope};
use super::failure::{OrFail, ToFailure};
use crate::metrics::CheckResult;

pub(super) fn envelope(topic: TopicId, queue: u16, message: &Message) -> Envelope {
    Envelope {
        topic,
        queue,
        tag_hash: tag_hash(&message.tag),
        bytes: message.encoded_len() as u32,
        order: order_hash(&message.message_group),
        marks: Marks::of(message.keys.iter().chain([&message.message_id])),
        classic: false,
    }
}

pub(super) fn record(command: &Command, envelope: Envelope, message: Message) -> Record {
    Record::with_payload(command, envelope.bytes as usize, |buffer| {
        message.encode(buffer).expect("a Vec has room");
    })
}

pub(super) fn request_id(id: cluster::RequestId) -> RequestId {
    RequestId {
        gateway: id.gateway,
        sequence: id.sequence,
        settled_below: id.settled_below,
    }
}

impl Shard {
    pub(super) async fn send(&self, send: Box<SendRequest>) -> Result<Sent, Failure> {
        let (request, classic) = (send.request_id, send.classic);
        let applied = match self.store(send).await {
            Ok(applied) => applied,
            Err(refusal) => Box::pin(self.unless_done_before(request, refusal)).await?,
        };
        let mut sent = Sent::default();
        match applied {
            Applied::Half { transaction } => {
                sent.transaction_id = self.ids.transaction(transaction);
                sent.locator = transaction.0;
                if classic
                    && let Some(Transaction::Undecided(half)) = self.transaction(transaction)?
                {
                    sent.resends = half.resends.into();
                }
            }
            Applied::Scheduled { timer } => {
                (sent.recall_handle, sent.locator) = (self.ids.recall_handle(timer), timer.0);
            }
            Applied::Sent { offset, locator } => (sent.offset, sent.locator) = (offset, locator.0),
            _ => {}
        }
        Ok(sent)
    }

    /// A refusal says that nothing is stored. That is untrue of a repeated request whose first
    /// attempt was logged before the disk filled, say, or before the shard was sealed.
    pub(super) async fn unless_done_before(
        &self,
        request: Option<cluster::RequestId>,
        refusal: Failure,
    ) -> Result<Applied, Failure> {
        let Some(request) = request.filter(|it| it.repeated).map(request_id) else {
            return Err(refusal);
        };
        // The first attempt may still be on its way to the disk.
        let caught_up = self.catch_up().await;
        let answer = self.leader.engine().answer_to(request);
        answer.ok_or_else(|| match caught_up {
            Ok(()) => refusal,
            Err(why) => {
                let message = format!("this may or may not be stored: {}", why.message);
                Failure::new(Fault::Unavailable, message)
            }
        })
    }

    async fn store(&self, mut send: Box<SendRequest>) -> Result<Applied, Failure> {
        let (topic, kind) = match self.find_topic(&send.topic) {
            Ok(found) => found,
            Err(_) => Box::pin(self.topic_for_use(&send.topic)).await?,
        };
        let message = send.message.get_or_insert_default();
        // The engine checks this too, but by then the body would be in the log.
        let wanted = match send.half {
            true => TopicKind::Transaction,
            false if message.deliver_at_ms != 0 => TopicKind::Delay,
            false if !message.message_group.is_empty() => TopicKind::Fifo,
            false => TopicKind::Normal,
        };
        match send.classic {
            true => self.check_queue(topic, &send.topic, send.queue).map(drop)?,
            false => kind.admit(wanted).or_fail_on(&send.topic)?,
        }

        message.stored_ms = self.now_ms();
        let envelope = Envelope {
            classic: send.classic,
            ..envelope(topic, send.queue as u16, message)
        };
        let request = send.request_id.map(request_id);
        let command = match wanted {
            TopicKind::Transaction => Command::Half(HalfCommand {
                envelope,
                id_hash: id_hash(&message.message_id),
                body_hash: match send.previous_use.as_bytes() {
                    [] => body_hash(&message.body),
                    previous => body_hash(&message.body).rotate_left(1) ^ body_hash(previous),
                },
                producer_group: message.producer_group.clone(),
                sender: message.sender.clone(),
                first_check_delay_ms: send.first_check_delay_ms,
                key_buckets: key_buckets(&message.keys),
                request,
            }),
            TopicKind::Delay => Command::Schedule {
                envelope,
                due_ms: message.deliver_at_ms,
                request,
            },
            _ => Command::Send { envelope, request },
        };
        match &command {
            Command::Half(half) if send.only_as_resend => self.check_resend(half).await?,
            // A classic producer picks its own shard.
            _ if send.classic => self.check_place("")?,
            _ => self.check_place(&message.message_group)?,
        }
        let record = record(&command, envelope, std::mem::take(message));
        let proposal = self.leader.propose_message(record);
        proposal.await.or_fail_on(&send.topic)
    }

    pub(super) async fn send_batch(&self, batch: SendBatchRequest) -> Result<SentBatch, Failure> {
        let (topic, _) = self.topic_for_use(&batch.topic).await?;
        self.check_place("")?;
        let (queue, now_ms) = (
            self.check_queue(topic, &batch.topic, batch.queue)?,
            self.now_ms(),
        );
        let records = batch.messages.into_iter().map(|mut message| {
            message.stored_ms = now_ms;
            let envelope = Envelope {
                classic: true,
                ..envelope(topic, queue, &message)
            };
            record(
                &Command::Send {
                    envelope,
                    request: None,
                },
                envelope,
                message,
            )
        });
        let proposals = self
            .leader
            .propose_messages(records.collect())
            .or_fail_on(&batch.topic)?;
        let mut sent = SentBatch::default();
        for applied in try_join_all(proposals).await.or_fail_on(&batch.topic)? {
            if let Applied::Sent { locator, offset } = applied {
                sent.offset = offset - sent.locators.len() as u64;
                sent.locators.push(locator.0);
            }
        }
        Ok(sent)
    }

    /// The sender may know less than this leader of a change in the number of shards. Nothing may
    /// be awaited between this and the proposal.
    pub(super) fn check_place(&self, message_group: &str) -> Result<(), Failure> {
        let (placement, shard) = (self.placement(), self.ids.shard);
        if placement.is_sealed(shard) {
            let message = format!(
                "shard-{shard} is being removed and takes no new messages; retry with a new route"
            );
            return Err(Failure::new(Fault::Unavailable, message));
        }
        if !message_group.is_empty() && placement.home_of_group(message_group) != Some(shard) {
            return Err(Failure::group_moves());
        }
        Ok(())
    }

    async fn check_resend(&self, half: &HalfCommand) -> Result<(), Failure> {
        // The first attempt may still be on its way to the disk.
        Box::pin(self.catch_up()).await?;
        let now_ms = self.now_ms();
        let is_resend = self.leader.query(|engine| engine.is_resend(half, now_ms));
        let unknown = || Refusal::UnknownTransaction.failure();
        is_resend.or_fail()?.then_some(()).ok_or_else(unknown)
    }

    fn transaction(&self, id: Locator) -> Result<Option<Transaction>, Failure> {
        self.leader.query(|engine| engine.transaction(id)).or_fail()
    }

    /// The transaction that a decision is for, its topic, and whether it answers a check.
    fn addressee(&self, end: &EndRequest) -> Result<Option<(Locator, TopicId, bool)>, Failure> {
        let Some(half) = &end.classic else {
            let id = self.ids.parse_transaction(&end.transaction_id);
            let topic = self.leader.engine().topic_named(&end.topic).map(|t| t.id);
            // Not every client says when it answers a check.
            let answers = |id| self.checker.answered(&end.client_id, id) || end.answers_check;
            return Ok(id.zip(topic).map(|(id, topic)| (id, topic, answers(id))));
        };
        let id = Locator(half.locator);
        let found = self.transaction(id)?;
        if let (Some(found), Some(scope)) = (&found, &half.scope) {
            let engine = self.leader.engine();
            let topic = engine.topic(found.topic());
            if !topic.is_some_and(|topic| is_within(Some(scope), &topic.name)) {
                return Err(out_of_scope("Publish"));
            }
        }
        if end.answers_check {
            self.checker.answered_in(&half.producer_group, id);
        }
        let found = found.filter(|found| match found {
            Transaction::Undecided(own) => own.producer_group == half.producer_group,
            Transaction::Conflicted { .. } | Transaction::Decided(_) => true,
        });
        Ok(found.map(|found| (id, found.topic(), end.answers_check)))
    }

    pub(super) async fn end(&self, end: EndRequest) -> Result<Done, Failure> {
        let Some((transaction, topic, answers_check)) = self.addressee(&end)? else {
            return Err(Refusal::UnknownTransaction.failure());
        };
        let expect = (topic, id_hash(&end.message_id));
        let (verdict, client) = (end.verdict(), end.client_id);
        let classic = end.classic.unwrap_or_default();
        let proposal = self.leader.propose(&match verdict {
            Verdict::Unknown => Command::AnsweredUnknown {
                transaction,
                expect,
                client,
            },
            Verdict::Commit | Verdict::Rollback => Command::Decide(DecideCommand {
                transaction,
                decision: match verdict {
                    Verdict::Commit => Decision::Commit,
                    _ => Decision::Rollback,
                },
                decider: match answers_check {
                    true => Decider::Check,
                    false => Decider::Producer,
                },
                expect,
                resends: classic.resends.map(|count| count as u16),
                client,
                producer_group: classic.producer_group,
            }),
        });
        let outcome = proposal.await;
        let was_heard = matches!(
            outcome,
            Ok(_)
                | Err(ProposeError::Refused(
                    Refusal::AlreadyCommitted | Refusal::AlreadyRolledBack
                ))
        );
        if answers_check && was_heard {
            let result = match verdict {
                Verdict::Commit => CheckResult::Commit,
                Verdict::Rollback => CheckResult::Rollback,
                Verdict::Unknown => CheckResult::Unknown,
            };
            self.counters.note_check_result(topic, result);
        }
        outcome.or_fail().map(|_| Done {})
    }
}
