//! Requests from producers, consumers and operators.

use std::pin::Pin;

use futures::future::{join_all, maybe_done};
use futures::poll;
use halfmq_broker::Shard;
use halfmq_protocol::admin::{Decider, SettleAction, SettleTransactionRequest};
use halfmq_protocol::cluster::{
    AckRequest, EndRequest, Failure, Fault, SendRequest, Verdict, reply, request,
};
use halfmq_protocol::record::Message;

use super::{Case, Down, Step};
use crate::checkers::p4_exactly_once;
use crate::coverage::Reached;
use crate::model::{Answer, Change, Send, Serial, TOPICS};
use crate::node::CONSUMERS;
use crate::snapshot::Delivered;
use crate::workload::{Call, End, Flaw};

/// All are in flight at once, and reach the log in this order, but for republishing, which comes last.
async fn in_order(
    shard: &Shard,
    requests: Vec<request::Kind>,
) -> Vec<Result<reply::Kind, Failure>> {
    let mut calls = Vec::new();
    for request in requests {
        let reads_first = matches!(&request, request::Kind::SettleTransaction(it) if it.action() != SettleAction::Republish);
        let call = calls.push_mut(maybe_done(shard.handle(request)));
        let _ = poll!(&mut *call);
        if reads_first {
            // There is one blocking thread, so its read has then ended.
            tokio::task::spawn_blocking(|| ()).await.unwrap();
            let _ = poll!(&mut *call);
        }
    }
    join_all(&mut calls).await;
    let replies = calls.iter_mut().map(|call| Pin::new(call).take_output());
    replies.map(Option::unwrap).collect()
}

impl Case {
    /// Makes the calls at once. They reach the log in this order.
    pub(super) async fn call(&mut self, calls: Vec<Call>) -> Step {
        let prepared = calls.iter().filter_map(|call| self.prepare(call));
        let (requests, changes): (Vec<_>, Vec<_>) = prepared.unzip();
        let replies = in_order(&self.node.shard, requests).await;
        let (mut outcome, mut republished) = (Ok(()), Vec::new());
        for (change, reply) in changes.into_iter().zip(replies) {
            let answer = self.read_answer(&change, reply);
            self.note(format!("{change:?} -> {answer:?}"));
            self.note_coverage(&change, answer);
            match (change, answer) {
                (Change::Republish { serial, .. }, answer) => republished.push((serial, answer)),
                (change, Some(answer)) => self.worlds.answered(&change, answer),
                (change, None) => self.worlds.unanswered(&change),
            }
            if answer.is_none() {
                outcome = Err(Down);
            }
        }
        // Each first reads the body, so either of two can win.
        republished.sort_by_key(|(_, answer)| *answer != Some(Answer::Done));
        for &(serial, answer) in &republished {
            self.republish(serial, answer);
        }
        if outcome.is_ok() && !republished.is_empty() {
            self.audit().await;
        }
        outcome
    }

    /// The shard chooses the queue, so each one is a world until the next audit.
    fn republish(&mut self, serial: Serial, answer: Option<Answer>) {
        let to = |queue| Change::Republish { serial, queue };
        if let Some(answer) = answer {
            self.worlds.require(|model| {
                let expected = model.clone().apply(&to(0));
                Vec::from_iter(crate::checkers::answer(&to(0), expected, answer).err())
            });
        }
        let queues = TOPICS[self.send(serial).topic].queues;
        let happened = (0..queues).map(|queue| vec![to(queue)]);
        let futures = Vec::from_iter(happened.chain(answer.is_none().then(Vec::new)));
        self.worlds.branch(|_| futures.clone());
    }

    pub(super) async fn consume(&mut self) -> Step {
        let topic = self.workload.rng.usize(..TOPICS.len());
        let max_messages = self.workload.rng.u32(1..=4);
        let invisible_ms = self.workload.pick(&[1000, 30_000, 3_600_000]);
        let Some(received) = self.node.receive(topic, max_messages, invisible_ms).await else {
            let until_ms = self.now_ms() + u64::from(invisible_ms);
            let lost = Some((topic, max_messages as usize, until_ms));
            self.worlds.update(|model| model.lost_receive = lost);
            return Err(Down);
        };
        let received = received.into_iter();
        let mut got = Vec::from_iter(received.map(|delivery| Delivered::new(topic, delivery)));
        self.worlds.require(|model| {
            let verdict = p4_exactly_once::receive(model, topic, max_messages as usize, &got);
            let until_ms = model.now_ms + u64::from(invisible_ms);
            (model.invisible_until).extend(got.iter().map(|d| (d.place, until_ms)));
            Vec::from_iter(verdict.err())
        });
        got.retain(|_| !self.workload.one_in(3));
        self.workload.rng.shuffle(&mut got);
        let acks = got.into_iter().map(|d| Call::Ack(d.place, d.receipt));
        self.call(acks.collect()).await
    }

    fn send(&self, serial: Serial) -> &Send {
        &self.workload.sends[serial as usize].0
    }

    /// None for a call that no client could make, such as one on a transaction whose id is unknown.
    fn prepare(&mut self, call: &Call) -> Option<(request::Kind, Change)> {
        Some(match *call {
            Call::Send(ref send) => {
                let is_retry = self.forwarded.contains(&send.serial);
                if is_retry && !self.workload.may_retry(send, self.now_ms()) {
                    return None;
                }
                (send_request(send), Change::Send(send.clone()))
            }
            Call::End(ref end) => self.prepare_end(end)?,
            Call::Settle(serial, action) => {
                let settle = SettleTransactionRequest {
                    id: self.ids.get(serial)?.clone(),
                    action: action.into(),
                    reason: "a test".into(),
                    ..SettleTransactionRequest::default()
                };
                let change = match action {
                    SettleAction::Commit => Change::Commit(serial, Decider::Operator),
                    SettleAction::Rollback => Change::Rollback(serial, Decider::Operator),
                    SettleAction::Resume => Change::Resume(serial),
                    _ => Change::Republish { serial, queue: 0 },
                };
                (request::Kind::SettleTransaction(settle), change)
            }
            Call::Ack(place, ref receipt) => {
                let ack = AckRequest {
                    topic: TOPICS[place.0].name.into(),
                    group: CONSUMERS.into(),
                    receipt: receipt.clone(),
                };
                (request::Kind::Ack(ack), Change::Ack(place))
            }
        })
    }

    fn prepare_end(&mut self, end: &End) -> Option<(request::Kind, Change)> {
        let (serial, send) = (end.serial, self.send(end.serial));
        let mut request = EndRequest {
            topic: TOPICS[send.topic].name.into(),
            message_id: send.message_id.to_string(),
            transaction_id: self.ids.get(serial)?.clone(),
            verdict: end.verdict.into(),
            answers_check: end.answers_check,
            client_id: end.client.into(),
            classic: None,
        };
        let id = &mut request.transaction_id;
        match end.flaw {
            Some(Flaw::MessageId) => request.message_id.push('0'),
            Some(Flaw::Topic) => request.topic = TOPICS[1 - send.topic].name.into(),
            Some(Flaw::Incarnation) => id.replace_range(2..18, "0000000000000001"),
            Some(Flaw::Locator) => id.push_str("FFFF"),
            None => {}
        }
        let names_it = !matches!(end.flaw, Some(Flaw::Incarnation | Flaw::Locator));
        let was_asked = names_it && self.producers.answer(end.client, serial);
        let decider = match was_asked || end.answers_check {
            true => Decider::Check,
            false => Decider::Producer,
        };
        let change = match end.verdict {
            _ if end.flaw.is_some() => Change::Misaddressed,
            Verdict::Commit => Change::Commit(serial, decider),
            Verdict::Rollback => Change::Rollback(serial, decider),
            Verdict::Unknown => Change::Unknown(serial),
        };
        Some((request::Kind::End(request), change))
    }

    /// None if the request may or may not have taken effect.
    fn read_answer(
        &mut self,
        change: &Change,
        reply: Result<reply::Kind, Failure>,
    ) -> Option<Answer> {
        Some(match (change, reply) {
            (_, Err(failure)) if self.failing && failure.fault() == Fault::Unavailable => {
                return None;
            }
            (_, Err(failure)) => Answer::Refused(failure.fault()),
            (Change::Send(send), Ok(reply::Kind::Sent(sent))) if send.half => {
                Answer::Transaction(self.ids.learn(&sent.transaction_id, send.serial))
            }
            (_, Ok(reply::Kind::Sent(sent))) => Answer::Offset(sent.offset),
            (_, Ok(_)) => Answer::Done,
        })
    }

    fn note_coverage(&mut self, change: &Change, answer: Option<Answer>) {
        let (coverage, is_done) = (&mut self.coverage, answer == Some(Answer::Done));
        let refused = |fault| answer == Some(Answer::Refused(fault));
        match change {
            Change::Send(send) => {
                let serial = send.serial;
                let is_retry = send.request.is_some() && !self.forwarded.insert(serial);
                let is_ok = matches!(answer, Some(Answer::Offset(_) | Answer::Transaction(_)));
                coverage.note(Reached::ForwardedRetry, is_retry && is_ok);
                let was_lost = self.unanswered.contains(&serial);
                coverage.note(Reached::ForwardedRetryAfterCrash, was_lost && is_ok);
                if let Some(Answer::Transaction(began)) = answer {
                    let mut earlier = self.worlds.any().transactions.iter();
                    let has_twin = earlier.any(|t| t.serial() != serial && t.send.repeats(send));
                    coverage.note(Reached::Resent, began != serial);
                    coverage.note(Reached::RepeatTakenAsNew, began == serial && has_twin);
                } else if answer.is_none() {
                    self.unanswered.insert(serial);
                }
            }
            Change::Commit(..) | Change::Rollback(..) => {
                coverage.note(Reached::OppositeDecisionRefused, refused(Fault::NotAllowed));
                coverage.note(Reached::OutcomeExpired, refused(Fault::UnknownTransaction));
            }
            Change::Misaddressed => {
                let is_refused = refused(Fault::UnknownTransaction);
                coverage.note(Reached::UnknownTransactionRefused, is_refused);
            }
            Change::Resume(_) => coverage.note(Reached::Resumed, is_done),
            Change::Ack(_) => coverage.note(Reached::Acked, is_done),
            _ => {}
        }
    }
}

fn send_request(send: &Send) -> request::Kind {
    request::Kind::Send(Box::new(SendRequest {
        topic: TOPICS[send.topic].name.into(),
        message: Some(Message {
            message_id: send.message_id.to_string(),
            body: send.body().into(),
            keys: vec![send.serial.to_string()],
            sender: send.sender.into(),
            producer_group: send.producer_group.into(),
            ..Message::default()
        }),
        queue: send.queue as u32,
        half: send.half,
        first_check_delay_ms: send.first_check_delay_ms,
        request_id: send.request,
        ..SendRequest::default()
    }))
}
