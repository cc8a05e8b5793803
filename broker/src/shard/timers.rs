//! Firing delayed messages when they are due, and recalling them before.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use halfmq_engine::{Command, Refusal};
use halfmq_protocol::cluster::{Failure, RecallRequest, Recalled};
use tokio::sync::Notify;

use super::Shard;
use super::failure::{OrFail, ToFailure};

/// The clock may step ahead during a sleep, so none is longer than this.
const MAX_SLEEP_MS: u64 = 1000;
const RETRY_MS: u64 = 100;
/// Their commands may share an entry, which is applied without a pause.
const TOPICS_AT_ONCE: usize = 8;
/// A look reads every topic that is due, so many fire before the next. Not all do, or the oldest
/// backlog would wait for them after each of its steps. Of very many, an eighth fire.
const TOPICS_PER_LOOK: usize = 128;

#[derive(Default)]
pub(super) struct Alarm {
    set_for_ms: AtomicU64,
    ring: Notify,
}

impl Alarm {
    pub fn bring_forward(&self, due_ms: u64) {
        if due_ms < self.set_for_ms.load(Ordering::SeqCst) {
            self.ring.notify_one();
        }
    }
}

impl Shard {
    /// Makes every message that is due visible. Returns a time before which no other is.
    pub async fn fire_timers(&self) -> Result<u64, Failure> {
        loop {
            let now_ms = self.now_ms();
            let mut next = self.leader.query(|it| it.next_timers(now_ms)).or_fail()?;
            next.sort_unstable_by_key(|(_, due_ms)| *due_ms);
            let first_ms = next.first().map_or(u64::MAX, |(_, due_ms)| *due_ms);
            if first_ms > now_ms {
                return Ok(first_ms);
            }
            next.retain(|(_, due_ms)| *due_ms <= now_ms);
            next.truncate(TOPICS_PER_LOOK.max(next.len() / 8));
            for due in next.chunks(TOPICS_AT_ONCE) {
                let fire = |&(topic, _): &_| self.leader.propose(&Command::Fire { topic });
                try_join_all(due.iter().map(fire)).await.or_fail()?;
            }
        }
    }

    pub async fn run_timers(self: Arc<Self>) {
        loop {
            // While it looks, any new timer makes it look again.
            self.alarm.set_for_ms.store(u64::MAX, Ordering::SeqCst);
            let next_ms = self.fire_timers().await.unwrap_or_else(|failure| {
                tracing::debug!(error = failure.message, "delayed messages are put off");
                self.now_ms() + RETRY_MS
            });
            let now_ms = self.now_ms();
            let next_ms = next_ms.min(now_ms + MAX_SLEEP_MS);
            self.alarm.set_for_ms.store(next_ms, Ordering::SeqCst);
            let pause = Duration::from_millis(next_ms.saturating_sub(now_ms));
            let _ = tokio::time::timeout(pause, self.alarm.ring.notified()).await;
        }
    }

    pub(super) async fn recall(&self, request: RecallRequest) -> Result<Recalled, Failure> {
        let unknown = || Refusal::UnknownTimer.failure();
        let timer = self.ids.parse_recall_handle(&request.handle);
        let timer = timer.ok_or_else(unknown)?;
        let (topic, _) = self.find_topic(&request.topic)?;
        let proposal = self.leader.propose(&Command::Recall { timer, topic });
        proposal.await.or_fail()?;
        let message = self.read_one(timer).await?.ok_or_else(unknown)?;
        Ok(Recalled {
            message_id: message.message_id,
        })
    }
}
