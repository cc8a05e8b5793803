//! The calls that wait for a remote shard. They outlive a connection, and are sent again on the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use halfmq_protocol::cluster::{
    Answer, Call, Failure, Fault, Reply, Request, RequestId, ToShard, answer, reply, request,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::link::LINK_BATCH_BYTES;

/// The calls that one gateway may have waiting for one shard.
pub const MAX_CALLS: usize = 32_768;
/// Sends are refused at these limits, which leaves room for decisions, receives and acks.
const MAX_SENDS: usize = MAX_CALLS / 2;
const MAX_SEND_BYTES: usize = 64 << 20;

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
}

struct Waiting {
    request: request::Kind,
    bytes: usize,
    since: Instant,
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

/// Withdraws a call whose caller has gone.
struct Withdraw<'a>(&'a Calls, u64);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        let (mut state, id) = (self.0.state.lock(), self.1);
        // A poll left parked on the shard would swallow the next message for nobody.
        if let Some(Waiting { request, .. }) = state.remove(id)
            && matches!(request, request::Kind::Receive(_))
            && id < state.sent_below
        {
            state.cancelled.push(id);
            self.0.wake.notify_one();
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
        let (reply, wait) = oneshot::channel();
        let _withdraw = Withdraw(self, self.add(request, reply)?);
        self.wake.notify_one();
        wait.await.unwrap_or_else(|_| {
            let message = "the connection to the shard broke, so this may or may not have \
                           happened; look before you retry";
            Err(Failure::new(Fault::Unavailable, message))
        })
    }

    fn add(&self, request: request::Kind, reply: oneshot::Sender<Outcome>) -> Result<u64, Failure> {
        let (bytes, is_send) = (
            request.encoded_len(),
            matches!(request, request::Kind::Send(_)),
        );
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
            if let request::Kind::Send(send) = &mut kind {
                send.request_id = Some(RequestId {
                    gateway: self.gateway,
                    sequence: id,
                    settled_below: state.sends.first().copied().unwrap_or(id),
                });
            }
            if let request::Kind::Receive(receive) = &mut kind {
                // A poll that was held, or is sent again, must still end before its deadline.
                let waited_ms = waiting.since.elapsed().as_millis() as u32;
                receive.wait_ms = receive.wait_ms.saturating_sub(waited_ms);
            }
            let request = Some(Request { kind: Some(kind) });
            batch.calls.push(Call { id, request });
        }
    }

    pub fn complete(&self, answer: Answer) {
        let Some(waiting) = self.state.lock().remove(answer.id) else {
            return;
        };
        let outcome = match answer.result {
            Some(answer::Result::Reply(Reply { kind: Some(kind) })) => Ok(kind),
            Some(answer::Result::Failure(failure)) => Err(failure),
            _ => Err(Failure::new(
                Fault::Internal,
                "the shard's reply is unknown here",
            )),
        };
        let _ = waiting.reply.send(outcome);
    }

    /// After a connection has ended: queues again every call that is safe to repeat.
    pub fn rewind(&self) {
        use request::Kind::{DeleteTopic, SettleTransaction};
        let mut state = self.state.lock();
        let sent_below = std::mem::take(&mut state.sent_below);
        state.cancelled.clear();
        // Repeating these would do no harm, but would report a success as a refusal.
        state.waiting.retain(|id, waiting| {
            *id >= sent_below || !matches!(waiting.request, DeleteTopic(_) | SettleTransaction(_))
        });
        self.wake.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use halfmq_protocol::cluster::ReceiveRequest;

    use super::*;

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
