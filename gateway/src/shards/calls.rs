//! The calls that wait for a remote shard. They outlive a connection, and are sent again on the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use halfmq_protocol::cluster::{
    Answer, Call, Failure, Fault, ReleaseRequest, Reply, Request, RequestId, ToShard, answer,
    reply, request,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::unconstrained;

use super::leases::receipts;
use super::link::LINK_BATCH_BYTES;

/// The calls that one gateway may have waiting for one shard.
pub const MAX_CALLS: usize = 32_768;
/// Sends are refused at these limits, which leaves room for decisions, receives and acks.
const MAX_SENDS: usize = MAX_CALLS / 2;
const MAX_SEND_BYTES: usize = 64 << 20;
/// What a key or a property costs in memory beyond its text.
const ITEM_BYTES: usize = 64;
/// A shard does not answer a receive that it has cancelled, so the oldest are forgotten.
const MAX_WITHDRAWN: usize = 1024;

type Outcome = Result<reply::Kind, Failure>;

pub(super) struct Calls {
    /// Names this table to the shard. It is new in each process, as the ids start again.
    gateway: u64,
    state: Mutex<State>,
    pub wake: Notify,
}

#[derive(Default)]
struct State {
    next_id: u64,
    /// Calls below this id have been sent on the current connection.
    sent_below: u64,
    waiting: BTreeMap<u64, Waiting>,
    sends: BTreeSet<u64>,
    send_bytes: usize,
    cancelled: Vec<u64>,
    /// Receives whose answer may still come, each with the call that gives its messages back.
    withdrawn: BTreeMap<u64, ReleaseRequest>,
}

struct Waiting {
    request: request::Kind,
    bytes: usize,
    since: Instant,
    /// An earlier connection has carried it.
    repeated: bool,
    reply: oneshot::Sender<Outcome>,
}

impl State {
    fn remove(&mut self, id: u64) -> Option<Waiting> {
        let waiting = self.waiting.remove(&id)?;
        if self.sends.remove(&id) {
            self.send_bytes -= waiting.bytes;
        }
        Some(waiting)
    }
}

fn is_repeatable(request: &request::Kind) -> bool {
    use request::Kind::*;
    match request {
        // These would report a success as a refusal.
        DeleteTopic(_) | SettleTransaction(_) => false,
        // The shard keeps no answers for these.
        SendBatch(_) => false,
        // These would undo, or add to, what has happened since.
        DeleteGroup(_) | ResetGroup(_) | RedriveGroup(_) => false,
        Seek(seek) => !seek.reset,
        _ => true,
    }
}

/// A poll that was held, or is sent again, must still end before its deadline.
pub(super) fn shorten_wait(request: &mut request::Kind, waited: Duration) {
    let wait_ms = match request {
        request::Kind::Receive(receive) => &mut receive.wait_ms,
        request::Kind::Pull(pull) => &mut pull.wait_ms,
        _ => return,
    };
    *wait_ms = wait_ms.saturating_sub(waited.as_millis() as u32);
}

/// Withdraws a call whose caller has gone.
struct Withdraw<'a> {
    calls: &'a Calls,
    id: u64,
    answer: oneshot::Receiver<Outcome>,
    /// For a receive.
    release: Option<ReleaseRequest>,
}

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        let mut state = self.calls.state.lock();
        let removed = state.remove(self.id);
        let was_waiting = removed.is_some();
        if self.id < state.sent_below
            && removed.is_some_and(|it| matches!(it.request, request::Kind::Pull(_)))
        {
            state.cancelled.push(self.id);
            self.calls.wake.notify_one();
        }
        let Some(release) = self.release.take() else {
            return;
        };
        // A poll left parked on the shard would swallow the next message for nobody.
        if was_waiting && self.id < state.sent_below {
            state.cancelled.push(self.id);
            state.withdrawn.insert(self.id, release);
            if state.withdrawn.len() > MAX_WITHDRAWN {
                state.withdrawn.pop_first();
            }
            self.calls.wake.notify_one();
        } else if let Ok(outcome) = self.answer.try_recv() {
            drop(state);
            self.calls.give_back(release, outcome);
        }
    }
}

impl Calls {
    pub fn new() -> Self {
        Self {
            gateway: fastrand::u64(..),
            state: Mutex::default(),
            wake: Notify::new(),
        }
    }

    pub async fn call(&self, request: request::Kind) -> Outcome {
        let (reply, answer) = oneshot::channel();
        let release = match &request {
            request::Kind::Receive(receive) => Some(ReleaseRequest {
                topic: receive.topic.clone(),
                group: receive.group.clone(),
                receipts: Vec::new(),
                undelivered: true,
            }),
            _ => None,
        };
        let mut call = Withdraw {
            calls: self,
            id: self.add(request, reply)?,
            answer,
            release,
        };
        self.wake.notify_one();
        // One task may await thousands, and would poll them all in vain after each forced yield.
        unconstrained(&mut call.answer).await.unwrap_or_else(|_| {
            let message = "the connection to the shard broke, so this may or may not have \
                           happened; look before you retry";
            Err(Failure::new(Fault::Unavailable, message))
        })
    }

    /// Releases the messages of an answer that nobody waits for. Nobody waits for that call either.
    fn give_back(&self, mut release: ReleaseRequest, outcome: Outcome) {
        if let Ok(reply::Kind::Received(received)) = outcome
            && !received.deliveries.is_empty()
        {
            release.receipts = receipts(&received.deliveries);
            let _ = self.add(request::Kind::Release(release), oneshot::channel().0);
            self.wake.notify_one();
        }
    }

    fn add(&self, request: request::Kind, reply: oneshot::Sender<Outcome>) -> Result<u64, Failure> {
        let (messages, is_send) = match &request {
            request::Kind::Send(send) => (send.message.as_slice(), true),
            request::Kind::SendBatch(batch) => (&batch.messages[..], true),
            other => (&[][..], matches!(other, request::Kind::SendBack(_))),
        };
        let items = messages
            .iter()
            .map(|it| it.keys.len() + it.properties.len());
        let bytes =
            request.encoded_len() + size_of_val(messages) + items.sum::<usize>() * ITEM_BYTES;
        let mut state = self.state.lock();
        let no_room_for_sends =
            state.sends.len() >= MAX_SENDS || state.send_bytes + bytes > MAX_SEND_BYTES;
        if state.waiting.len() >= MAX_CALLS || (is_send && no_room_for_sends) {
            let message = "too many requests are waiting for the shard; slow down and retry";
            return Err(Failure::new(Fault::Overloaded, message));
        }
        let id = state.next_id;
        state.next_id += 1;
        if is_send {
            state.sends.insert(id);
            state.send_bytes += bytes;
        }
        let waiting = Waiting {
            request,
            bytes,
            since: Instant::now(),
            repeated: false,
            reply,
        };
        state.waiting.insert(id, waiting);
        Ok(id)
    }

    /// Adds the calls that this connection has not yet carried, in order, up to a batch.
    pub fn fill(&self, batch: &mut ToShard) {
        let state = &mut *self.state.lock();
        batch.cancelled = std::mem::take(&mut state.cancelled);
        let mut bytes = 0;
        for (&id, waiting) in state.waiting.range(state.sent_below..) {
            if bytes >= LINK_BATCH_BYTES {
                self.wake.notify_one();
                break;
            }
            bytes += waiting.bytes;
            state.sent_below = id + 1;
            let mut kind = waiting.request.clone();
            let request_id = Some(RequestId {
                gateway: self.gateway,
                sequence: id,
                settled_below: state.sends.first().copied().unwrap_or(id),
                repeated: waiting.repeated,
            });
            match &mut kind {
                request::Kind::Send(send) => send.request_id = request_id,
                request::Kind::SendBack(back) => back.request_id = request_id,
                poll => shorten_wait(poll, waiting.since.elapsed()),
            }
            let request = Some(Request { kind: Some(kind) });
            batch.calls.push(Call { id, request });
        }
    }

    pub fn complete(&self, answer: Answer) {
        let outcome = match answer.result {
            Some(answer::Result::Reply(Reply { kind: Some(kind) })) => Ok(kind),
            Some(answer::Result::Failure(failure)) => Err(failure),
            _ => Err(Failure::new(
                Fault::Internal,
                "the shard's reply is unknown here",
            )),
        };
        let mut state = self.state.lock();
        if let Some(waiting) = state.remove(answer.id) {
            // Under the lock, so that a withdrawal finds either the call or its answer.
            let _ = waiting.reply.send(outcome);
        } else if let Some(release) = state.withdrawn.remove(&answer.id) {
            drop(state);
            self.give_back(release, outcome);
        }
    }

    /// After a connection has ended: queues again every call that is safe to repeat.
    pub fn rewind(&self) {
        let mut state = self.state.lock();
        let sent_below = std::mem::take(&mut state.sent_below);
        state.cancelled.clear();
        state.withdrawn.clear();
        let mut lost = Vec::new();
        for (id, waiting) in state.waiting.range_mut(..sent_below) {
            waiting.repeated = true;
            // Later offsets may have been stored while it waited.
            if let request::Kind::Pull(pull) = &mut waiting.request {
                pull.commit = None;
            }
            lost.extend((!is_repeatable(&waiting.request)).then_some(*id));
        }
        lost.into_iter().for_each(|id| drop(state.remove(id)));
        self.wake.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use halfmq_protocol::cluster::{Delivery, ReceiveRequest, Received};

    use super::*;

    fn sent(calls: &Calls) -> Vec<request::Kind> {
        let mut batch = ToShard::default();
        calls.fill(&mut batch);
        Vec::from_iter(
            batch
                .calls
                .into_iter()
                .filter_map(|call| call.request?.kind),
        )
    }

    #[test]
    fn messages_that_nobody_waits_for_are_given_back() {
        for is_answered_first in [true, false] {
            let calls = Calls::new();
            let mut call = Box::pin(calls.call(request::Kind::Receive(ReceiveRequest {
                topic: "orders".into(),
                group: "billing".into(),
                ..ReceiveRequest::default()
            })));
            assert!((&mut call).now_or_never().is_none());
            assert_eq!(sent(&calls).len(), 1);
            let call = is_answered_first.then_some(call);
            let received = Received {
                deliveries: vec![Delivery {
                    receipt: "0-a".into(),
                    ..Delivery::default()
                }],
                available: false,
            };
            let result = Some(answer::Result::Reply(Reply {
                kind: Some(received.into()),
            }));
            calls.complete(Answer { id: 0, result });
            drop(call);
            let release = ReleaseRequest {
                topic: "orders".into(),
                group: "billing".into(),
                receipts: vec!["0-a".into()],
                undelivered: true,
            };
            assert_eq!(sent(&calls), [request::Kind::Release(release)]);
        }
    }

    #[test]
    fn a_reset_is_not_sent_again_after_a_break_but_an_ack_is() {
        let (calls, ack) = (Calls::new(), request::Kind::Ack(Default::default()));
        for request in [request::Kind::ResetGroup(Default::default()), ack.clone()] {
            calls.add(request, oneshot::channel().0).unwrap();
        }
        assert_eq!(sent(&calls).len(), 2);
        calls.rewind();
        assert_eq!(sent(&calls), [ack]);
    }

    #[test]
    fn a_send_says_that_an_earlier_connection_has_carried_it() {
        let calls = Calls::new();
        let add = || {
            calls.add(
                request::Kind::Send(Default::default()),
                oneshot::channel().0,
            )
        };
        let repeated = || {
            Vec::from_iter(sent(&calls).into_iter().map(|call| match call {
                request::Kind::Send(send) => send.request_id.unwrap().repeated,
                other => panic!("{other:?}"),
            }))
        };
        add().unwrap();
        assert_eq!(repeated(), [false]);
        add().unwrap();
        calls.rewind();
        assert_eq!(repeated(), [true, false]);
    }

    #[test]
    fn a_held_poll_waits_only_for_the_rest_of_its_time() {
        let poll = |wait_ms| {
            request::Kind::Receive(ReceiveRequest {
                wait_ms,
                ..ReceiveRequest::default()
            })
        };
        let (calls, mut batch) = (Calls::new(), ToShard::default());
        calls.add(poll(20), oneshot::channel().0).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        calls.fill(&mut batch);
        assert_eq!(
            batch.calls[0].request,
            Some(Request {
                kind: Some(poll(0))
            })
        );
    }
}
