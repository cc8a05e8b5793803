//! Writing the engine's state to disk, so that a restart replays only the end of the log.

use std::io;

use halfmq_engine::{HOST_KEY, Kv};
use halfmq_store::Log;

use crate::entry::encode;
use crate::state_machine::{Checkpointed, State};

impl State {
    /// Blocks until all that is applied now is durable in the index.
    pub fn checkpoint(&self, log: &Log) -> io::Result<()> {
        let _turn = self.checkpointing.lock();
        let (changes, position, floor) = {
            let mut applied = self.applied.lock();
            self.halt.check()?;
            let position = applied.position.clone();
            if position.applied == self.checkpointed.lock().position.applied {
                return Ok(());
            }
            let floor = applied.engine.floor();
            let index = applied.engine.flush();
            index.put(HOST_KEY.to_vec(), encode(&position));
            (index.freeze(), position, floor)
        };
        self.checkpoint_started.notify_waiters();
        self.disk
            .commit(&changes)
            .map_err(|error| self.halt.because(error))?;
        *self.checkpointed.lock() = Checkpointed { position, floor };
        self.applied.lock().engine.kv_mut().thaw();
        Ok(log.persist_sync_mark()?)
    }
}

/// Runs blocking disk work off the async threads.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
