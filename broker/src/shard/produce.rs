//! Sends and decisions.

use halfmq_engine::{
    Applied, Command, Decider, Decision, Envelope, HalfCommand, Marks, Refusal, RequestId, TopicId,
    TopicKind, body_hash, id_hash, order_hash, tag_hash,
};
use halfmq_protocol::cluster::{Done, EndRequest, Failure, SendRequest, Sent, Verdict};
use halfmq_protocol::record::Message;
use halfmq_replication::Record;
use prost::Message as _;

use super::Shard;
use super::failure::{OrFail, ToFailure};

pub(super) fn envelope(topic: TopicId, queue: u16, message: &Message) -> Envelope {
    Envelope {
        topic,
        queue,
        tag_hash: tag_hash(&message.tag),
        bytes: message.encoded_len() as u32,
        order: order_hash(&message.message_group),
        marks: Marks::of(message.keys.iter().chain([&message.message_id])),
    }
}

pub(super) fn record(command: &Command, envelope: Envelope, message: Message) -> Record {
    Record::with_payload(command, envelope.bytes as usize, |buffer| {
        message.encode(buffer).expect("a Vec has room");
    })
}

impl Shard {
    pub(super) async fn send(&self, send: SendRequest) -> Result<Sent, Failure> {
        let (topic, kind) = self.topic_for_use(&send.topic).await?;
        let mut message = send.message.unwrap_or_default();
        // The engine checks this too, but by then the body would be in the log.
        let wanted = match send.half {
            true => TopicKind::Transaction,
            false if message.deliver_at_ms != 0 => TopicKind::Delay,
            false if !message.message_group.is_empty() => TopicKind::Fifo,
            false => TopicKind::Normal,
        };
        kind.admit(wanted).or_fail_on(&send.topic)?;

        message.stored_ms = self.now_ms();
        let envelope = envelope(topic, send.queue as u16, &message);
        let request = send.request_id.map(|id| RequestId {
            gateway: id.gateway,
            sequence: id.sequence,
            settled_below: id.settled_below,
        });
        let command = match wanted {
            TopicKind::Transaction => Command::Half(HalfCommand {
                envelope,
                id_hash: id_hash(&message.message_id),
                body_hash: body_hash(&message.body),
                producer_group: message.producer_group.clone(),
                sender: message.sender.clone(),
                first_check_delay_ms: send.first_check_delay_ms,
                request,
            }),
            TopicKind::Delay => Command::Schedule {
                envelope,
                due_ms: message.deliver_at_ms,
                request,
            },
            _ => Command::Send { envelope, request },
        };
        let proposal = self
            .leader
            .propose_message(record(&command, envelope, message));
        let mut sent = Sent::default();
        match proposal.await.or_fail_on(&send.topic)? {
            Applied::Half { transaction } => {
                sent.transaction_id = self.ids.transaction(transaction)
            }
            Applied::Scheduled { timer } => sent.recall_handle = self.ids.recall_handle(timer),
            Applied::Sent { offset, .. } => sent.offset = offset,
            _ => {}
        }
        Ok(sent)
    }

    pub(super) async fn end(&self, end: EndRequest) -> Result<Done, Failure> {
        let transaction = self.ids.parse_transaction(&end.transaction_id);
        let topic = self.leader.engine().topic_named(&end.topic).map(|t| t.id);
        let (Some(transaction), Some(topic)) = (transaction, topic) else {
            return Err(Refusal::UnknownTransaction.failure());
        };
        // Not every client says when it answers a check.
        let was_asked = self.checker.answered(&end.client_id, transaction);
        let expect = (topic, id_hash(&end.message_id));
        let decide = |decision| Command::Decide {
            transaction,
            decision,
            decider: match end.answers_check || was_asked {
                true => Decider::Check,
                false => Decider::Producer,
            },
            expect: Some(expect),
        };
        let proposal = self.leader.propose(&match end.verdict() {
            Verdict::Commit => decide(Decision::Commit),
            Verdict::Rollback => decide(Decision::Rollback),
            Verdict::Unknown => Command::AnsweredUnknown {
                transaction,
                expect,
            },
        });
        proposal.await.or_fail().map(|_| Done {})
    }
}
