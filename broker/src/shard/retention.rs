//! Deciding when to cut. What a cut does is the engine's business.

use std::sync::Arc;
use std::time::Duration;

use halfmq_engine::Command;
use halfmq_protocol::cluster::Failure;

use super::Shard;
use super::failure::OrFail;

const TICK: Duration = Duration::from_millis(250);

impl Shard {
    /// Expires all that is older than the retention in force.
    pub async fn cut(&self) -> Result<(), Failure> {
        let retention_ms = self.config.get().retention.as_millis() as u64;
        let before_ms = self.now_ms().saturating_sub(retention_ms);
        while self.leader.query(|e| e.needs_cut(before_ms)).or_fail()? {
            let proposal = self.leader.propose(&Command::Cut { before_ms });
            proposal.await.or_fail()?;
        }
        Ok(())
    }

    pub(crate) async fn run_retention(self: Arc<Self>) {
        let mut waited = Duration::ZERO;
        loop {
            tokio::time::sleep(TICK).await;
            waited += TICK;
            // Messages overstay by a twentieth of the retention, and by a minute at most.
            if waited >= (self.config.get().retention / 20).min(Duration::from_secs(60)) {
                waited = Duration::ZERO;
                if let Err(failure) = self.cut().await {
                    tracing::warn!(error = failure.message, "retention is put off");
                }
            }
            self.report_unread();
        }
    }
}
