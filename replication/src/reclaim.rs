//! Checkpoints in the background, and gives back the disk space that retention has freed.
//!
//! A segment goes only after a durable checkpoint has its floor past it, Raft has let go of it,
//! and the records still needed from it are durable in the side store.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use halfmq_engine::{Engine, Locator};
use halfmq_store::Index;
use openraft::LogIdOptionExt;

use crate::Raft;
use crate::checkpoint::off_thread;
use crate::files::Files;
use crate::log_thread::Chore;
use crate::state_machine::ShardEngine;

const RAFT_PATIENCE: Duration = Duration::from_millis(100);
const RAFT_TRIES: usize = 5;
/// Needed records are looked up many at a time, as each scan may step over many deleted rows.
pub(crate) const NEEDED_PER_SCAN: usize = 256;

pub(crate) struct Reclaimer {
    pub files: Files,
    pub raft: Raft,
    /// The floor up to which the work is done.
    pub reclaimed: Locator,
}

pub(crate) fn records_of(indexes: &Range<u64>) -> Range<Locator> {
    Locator::new(indexes.start, 0)..Locator::new(indexes.end, 0)
}

impl Reclaimer {
    pub async fn checkpoint(&self) -> io::Result<()> {
        let (state, log) = (self.files.state.clone(), self.files.log.log.clone());
        off_thread(move || state.checkpoint(&log)).await
    }

    pub async fn checkpoint_and_reclaim(&mut self) -> io::Result<()> {
        self.checkpoint().await?;
        let floor = self.files.state.checkpointed.lock().floor;
        if floor <= self.reclaimed {
            return Ok(());
        }
        let Ok(_no_snapshot_is_sent) = self.files.pin.clone().try_write_owned() else {
            return Ok(());
        };
        // A second engine over the checkpoint answers without holding up apply.
        let disk = self.files.state.disk.clone();
        let view = Arc::new(off_thread(|| Engine::open(Index::new(disk))).await?);
        loop {
            let (indexes, sealed) = self.files.log.log.oldest_segment();
            if !sealed && indexes.start < floor.index() {
                // On a quiet broker a segment would otherwise never fill, and never go.
                self.files.log.thread.run(Chore::Seal).await?;
            } else if sealed && indexes.end <= floor.index() {
                if !self.release_from_raft(indexes.end).await? {
                    return Ok(());
                }
                self.remove_segment(indexes, view.clone()).await?;
                // Apply would stall if a long run of removals kept checkpoints waiting.
                self.checkpoint().await?;
            } else {
                break;
            }
        }
        self.remove_spent_side_files(view).await?;
        self.reclaimed = floor;
        Ok(())
    }

    async fn remove_segment(&self, indexes: Range<u64>, view: Arc<ShardEngine>) -> io::Result<()> {
        let (log, side) = (self.files.log.log.clone(), self.files.side.clone());
        off_thread(move || {
            // One segment's records bound this list.
            let needed = view.needed_records(records_of(&indexes), usize::MAX)?;
            if !needed.is_empty() {
                side.save(&log, indexes.start, &needed)?;
            }
            Ok(log.remove_oldest_segment()?)
        })
        .await
    }

    /// Raft purges only up to its snapshot, may ignore a trigger while it is busy, and keeps what
    /// it is sending to a follower. Returns whether it has let go. If not, a later round asks again.
    async fn release_from_raft(&self, end: u64) -> io::Result<bool> {
        for _ in 0..RAFT_TRIES {
            self.files.state.halt.check()?;
            let (trigger, wait) = (self.raft.trigger(), self.raft.wait(Some(RAFT_PATIENCE)));
            trigger.snapshot().await.map_err(io::Error::other)?;
            let covered = wait.metrics(|m| m.snapshot.next_index() >= end, "snapshot");
            if covered.await.is_ok() {
                trigger.purge_log(end - 1).await.map_err(io::Error::other)?;
                let purged = wait.metrics(|m| m.purged.next_index() >= end, "purge");
                if purged.await.is_ok() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn remove_spent_side_files(&self, view: Arc<ShardEngine>) -> io::Result<()> {
        let (log_start, side) = (self.files.log.log.range().start, self.files.side.clone());
        off_thread(move || {
            let files = side.files();
            for (at, first) in files.iter().enumerate() {
                let end = files.get(at + 1).copied().unwrap_or(log_start);
                let records = records_of(&(*first..end));
                if view.needed_records(records, 1)?.is_empty() {
                    side.remove(*first)?;
                }
            }
            Ok(())
        })
        .await
    }
}
