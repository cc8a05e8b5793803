//! Group commit. Records that arrive while one entry is being synced form the next entry, so a
//! lone writer waits for nothing and many writers share one trip through Raft and one sync.
//! With followers a second entry may be on its way, which hides the round trip.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use halfmq_engine::{Applied, Refusal, Reply};
use openraft::impls::ProgressResponder;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;

use crate::Raft;
use crate::clock::Clock;
use crate::entry::Batch;
use crate::record::Record;

/// This many records wait for no others, which can be read while these are synced.
const WORTH_A_SYNC: usize = 16;
const ENTRY_RECORDS: usize = 4096;
/// An entry takes no more records once it has this much.
const ENTRY_BYTES: usize = 4 << 20;
const MAX_PROPOSAL_BYTES: usize = halfmq_store::MAX_ENTRY_BYTES - 2 * ENTRY_BYTES;
/// Messages are refused at this much waiting; small commands still have room after that.
const QUEUED_MESSAGE_BYTES: usize = 48 << 20;
const QUEUED_BYTES: usize = 64 << 20;
/// What a waiting record costs beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The record was not logged.
    #[error("the broker has too many writes waiting for its disk; slow down and retry")]
    Overloaded,
    /// The record was not logged.
    #[error(
        "the disk of the shard's replica {0} is nearly full, so new messages are refused until \
         there is room; grow its volume, or lower `retention`"
    )]
    DiskFull(u32),
    /// The record may or may not have been logged.
    #[error("the broker no longer leads its shard; retry")]
    Stopped,
}

/// Resolves once the record is durable and applied. Dropping it does not withdraw the record.
pub struct Proposal(Result<oneshot::Receiver<Reply>, ProposeError>);

impl Proposal {
    pub(crate) fn refused(why: ProposeError) -> Self {
        Self(Err(why))
    }
}

impl Future for Proposal {
    type Output = Result<Applied, ProposeError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = self.0.as_mut().map_err(|why| why.clone())?;
        // One task may await thousands. If it had to yield after every 128, it would poll all the
        // others in vain each time.
        let reply = std::task::ready!(Pin::new(&mut unconstrained(reply)).poll(context));
        Poll::Ready(Ok(reply.map_err(|_| ProposeError::Stopped)??))
    }
}

#[derive(Default)]
pub(crate) struct Proposer {
    queue: Mutex<Queue>,
    wake: Notify,
    pub pipelined: AtomicBool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    bytes: usize,
    closed: bool,
}

struct Waiting {
    record: Bytes,
    reply: oneshot::Sender<Reply>,
    /// The next record must be in the same entry.
    is_tied: bool,
}

fn cost(record: &Bytes) -> usize {
    record.len() + RECORD_OVERHEAD_BYTES
}

impl Proposer {
    pub fn push(&self, record: Record, is_message: bool) -> Proposal {
        let (reply, wait) = oneshot::channel();
        let bytes = cost(&record.0);
        let waiting = Waiting {
            record: record.0,
            reply,
            is_tied: false,
        };
        Proposal(self.enqueue([waiting], bytes, is_message).map(|()| wait))
    }

    /// The messages go into one entry, so all are logged or none.
    pub fn push_together(&self, records: Vec<Record>) -> Result<Vec<Proposal>, ProposeError> {
        let (count, bytes) = (records.len(), records.iter().map(|it| cost(&it.0)).sum());
        if ENTRY_RECORDS + count > usize::from(u16::MAX) {
            return Err(ProposeError::Overloaded);
        }
        let prepare = |(number, Record(record))| {
            let ((reply, wait), is_tied) = (oneshot::channel(), number < count);
            (
                Waiting {
                    record,
                    reply,
                    is_tied,
                },
                Proposal(Ok(wait)),
            )
        };
        let (waiting, proposals): (Vec<_>, _) = (1..).zip(records).map(prepare).unzip();
        self.enqueue(waiting, bytes, true).map(|()| proposals)
    }

    fn enqueue(
        &self,
        waiting: impl IntoIterator<Item = Waiting>,
        bytes: usize,
        is_message: bool,
    ) -> Result<(), ProposeError> {
        let limit = if is_message {
            QUEUED_MESSAGE_BYTES
        } else {
            QUEUED_BYTES
        };
        let mut queue = self.queue.lock();
        if queue.bytes + bytes > limit || bytes > MAX_PROPOSAL_BYTES {
            return Err(ProposeError::Overloaded);
        }
        if !queue.closed {
            queue.bytes += bytes;
            queue.waiting.extend(waiting);
            drop(queue);
            self.wake.notify_one();
        }
        Ok(())
    }

    /// Takes no more records. Those that wait are still logged.
    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.wake.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.queue.lock().closed
    }

    /// Takes no more records, and fails those that wait.
    pub fn abort(&self) {
        self.close();
        self.queue.lock().waiting.clear();
    }

    /// Returns once it is closed and empty, or Raft refuses an entry. However it ends, `ended` is
    /// cancelled before any caller hears of a failure.
    pub async fn run(&self, raft: &Raft, clock: &Clock, ended: &CancellationToken) {
        let mut in_flight = VecDeque::new();
        let _ending = ended.drop_guard_ref();
        loop {
            let depth = 1 + usize::from(self.pipelined.load(Ordering::Relaxed));
            if in_flight.len() < depth {
                // Requests that have been read but not yet handled get to join this entry.
                if self.queue.lock().waiting.len() < WORTH_A_SYNC {
                    tokio::task::yield_now().await;
                }
                match self.next_entry() {
                    None if in_flight.is_empty() => return,
                    Some((records, waiters)) if !records.is_empty() => {
                        let (responder, written) = ProgressResponder::complete_only();
                        in_flight.push_back((written, waiters));
                        let time_ms = clock.now_ms();
                        let batch = Batch { time_ms, records };
                        if raft.client_write_ff(batch, Some(responder)).await.is_err() {
                            return;
                        }
                        continue;
                    }
                    _ => {}
                }
            }
            let has_room = in_flight.len() < depth;
            let Some((written, _)) = in_flight.front_mut() else {
                self.wake.notified().await;
                continue;
            };
            let written = tokio::select! {
                biased;
                written = written => written,
                () = self.wake.notified(), if has_room => continue,
            };
            let Ok(Ok(written)) = written else {
                return;
            };
            let waiters = in_flight.pop_front().into_iter().flat_map(|entry| entry.1);
            for (waiter, reply) in waiters.zip(written.data) {
                let _ = waiter.send(reply);
            }
        }
    }

    fn next_entry(&self) -> Option<(Vec<Bytes>, Vec<oneshot::Sender<Reply>>)> {
        let mut queue = self.queue.lock();
        if queue.closed && queue.waiting.is_empty() {
            return None;
        }
        let (mut count, mut bytes) = (0, 0);
        for waiting in &queue.waiting {
            bytes += cost(&waiting.record);
            count += 1;
            if !waiting.is_tied && (count >= ENTRY_RECORDS || bytes >= ENTRY_BYTES) {
                break;
            }
        }
        queue.bytes -= bytes;
        let taken = queue.waiting.drain(..count);
        Some(taken.map(|it| (it.record, it.reply)).unzip())
    }
}
