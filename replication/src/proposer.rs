//! Group commit. Records that arrive while one entry is being synced form the next entry, so a
//! lone writer waits for nothing and many writers share one trip through Raft and one sync.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use halfmq_engine::{Applied, Refusal, Reply};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::Raft;
use crate::clock::Clock;
use crate::entry::Batch;
use crate::record::Record;

const ENTRY_RECORDS: usize = 4096;
/// An entry takes no more records once it has this much.
const ENTRY_BYTES: usize = 4 << 20;
/// Messages are refused at this much waiting; small commands still have room after that.
const QUEUED_MESSAGE_BYTES: usize = 48 << 20;
const QUEUED_BYTES: usize = 64 << 20;
/// What a waiting record costs beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The record was not logged.
    #[error("the broker has too many writes waiting for its disk; slow down and retry")]
    Overloaded,
    /// The record may or may not have been logged.
    #[error("the broker is stopping; retry")]
    Stopped,
}

/// Resolves once the record is durable and applied. Dropping it does not withdraw the record.
pub struct Proposal(Option<oneshot::Receiver<Reply>>);

impl Future for Proposal {
    type Output = Result<Applied, ProposeError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(reply) = &mut self.0 else {
            return Poll::Ready(Err(ProposeError::Overloaded));
        };
        let reply = std::task::ready!(Pin::new(reply).poll(context));
        Poll::Ready(Ok(reply.map_err(|_| ProposeError::Stopped)??))
    }
}

#[derive(Default)]
pub(crate) struct Proposer {
    queue: Mutex<Queue>,
    wake: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Bytes, oneshot::Sender<Reply>)>,
    bytes: usize,
    closed: bool,
}

impl Proposer {
    pub fn push(&self, record: Record, is_message: bool) -> Proposal {
        let limit = if is_message {
            QUEUED_MESSAGE_BYTES
        } else {
            QUEUED_BYTES
        };
        let (reply, wait) = oneshot::channel();
        let mut queue = self.queue.lock();
        let bytes = queue.bytes + record.0.len() + RECORD_OVERHEAD_BYTES;
        if bytes > limit || record.0.len() > halfmq_store::MAX_ENTRY_BYTES / 2 {
            return Proposal(None);
        }
        if !queue.closed {
            queue.bytes = bytes;
            queue.waiting.push_back((record.0, reply));
            drop(queue);
            self.wake.notify_one();
        }
        Proposal(Some(wait))
    }

    /// Takes no more records. Those that wait are still logged.
    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.wake.notify_one();
    }

    /// Takes no more records, and fails those that wait.
    pub fn abort(&self) {
        self.close();
        self.queue.lock().waiting.clear();
    }

    /// Returns once it is closed and empty, or Raft has failed.
    pub async fn run(&self, raft: &Raft, clock: &Clock) -> std::io::Result<()> {
        loop {
            // Requests that have been read but not yet handled get to join this entry.
            tokio::task::yield_now().await;
            let Some((records, waiters)) = self.next_entry() else {
                return Ok(());
            };
            if records.is_empty() {
                self.wake.notified().await;
                continue;
            }
            let time_ms = clock.now_ms();
            let written = raft.client_write(Batch { time_ms, records }).await;
            let replies = written.map_err(std::io::Error::other)?.data;
            for (waiter, reply) in waiters.into_iter().zip(replies) {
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
        while count < queue.waiting.len().min(ENTRY_RECORDS) && bytes < ENTRY_BYTES {
            bytes += queue.waiting[count].0.len() + RECORD_OVERHEAD_BYTES;
            count += 1;
        }
        queue.bytes -= bytes;
        Some(queue.waiting.drain(..count).unzip())
    }
}
