//! Deciding when to cut. What a cut does is the engine's business.

use std::sync::Arc;
use std::time::Duration;

use halfmq_engine::Command;
use halfmq_protocol::cluster::Failure;
use halfmq_store::Excess;

use super::Shard;
use super::failure::OrFail;

const TICK: Duration = Duration::from_millis(250);
/// Measuring the log opens each of its segments.
const MEASURE_EVERY: Duration = Duration::from_secs(1);

impl Shard {
    /// Expires all that is older than the retention in force.
    pub async fn cut(&self) -> Result<(), Failure> {
        let retention_ms = self.config.get().retention.as_millis() as u64;
        self.cut_before(self.now_ms().saturating_sub(retention_ms))
            .await
    }

    /// Expires the oldest segments' messages, if the log is larger than `retentionSize`.
    async fn cut_to_size(&self) -> Result<(), Failure> {
        let Some(bytes) = self.config.get().retention_size else {
            return Ok(());
        };
        let leader = self.leader.clone();
        let measure = move || leader.log().excess(bytes).map_err(|e| leader.halt(e));
        let excess = tokio::task::spawn_blocking(measure).await.or_fail()?;
        let Some(Excess { end, time_ms }) = excess.or_fail()? else {
            return Ok(());
        };
        // The segments outlast their cut until the next checkpoint.
        if self.leader.engine().floor().index() >= end {
            return Ok(());
        }
        let time_ms = time_ms.max(self.leader.engine().cut_ms());
        let mark = self.leader.propose(&Command::Mark {
            time_ms,
            index: end,
        });
        mark.await.or_fail()?;
        self.cut_before(time_ms + 1).await
    }

    async fn cut_before(&self, before_ms: u64) -> Result<(), Failure> {
        while self.leader.query(|e| e.needs_cut(before_ms)).or_fail()? {
            let proposal = self.leader.propose(&Command::Cut { before_ms });
            proposal.await.or_fail()?;
        }
        Ok(())
    }

    pub async fn run_retention(self: Arc<Self>) {
        let (mut since_cut, mut since_measured) = (Duration::ZERO, Duration::ZERO);
        loop {
            tokio::time::sleep(TICK).await;
            // Messages overstay by a twentieth of the retention, and by a minute at most.
            let cut_every = (self.config.get().retention / 20).min(Duration::from_secs(60));
            let mut outcome = Ok(());
            if is_due(&mut since_cut, cut_every) {
                outcome = self.cut().await;
            }
            if is_due(&mut since_measured, MEASURE_EVERY) {
                outcome = outcome.and(self.cut_to_size().await);
            }
            if let Err(failure) = outcome {
                tracing::warn!(error = failure.message, "retention is put off");
            }
            self.report_unread();
        }
    }
}

/// Counts one tick, and starts again when `every` is reached.
fn is_due(waited: &mut Duration, every: Duration) -> bool {
    *waited += TICK;
    let is_due = *waited >= every;
    if is_due {
        *waited = Duration::ZERO;
    }
    is_due
}
