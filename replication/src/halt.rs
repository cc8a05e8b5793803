use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::replica::Halted;

/// Stops the replica for good, and remembers the first reason.
#[derive(Clone, Default)]
pub(crate) struct Halt {
    reason: Arc<OnceLock<String>>,
    signal: CancellationToken,
}

impl Halt {
    pub fn because(&self, reason: impl Display) -> Halted {
        let first = self.reason.get_or_init(|| reason.to_string());
        self.signal.cancel();
        Halted(first.clone())
    }

    pub fn check(&self) -> Result<(), Halted> {
        self.reason.get().map_or(Ok(()), |r| Err(Halted(r.clone())))
    }

    pub async fn wait(&self) -> Halted {
        self.signal.cancelled().await;
        Halted(self.reason.get().cloned().unwrap_or_default())
    }
}
