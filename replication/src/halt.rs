use std::io;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

/// Why a replica, or its copy of the data, serves nothing more.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Halted {
    reason: String,
    kind: io::ErrorKind,
}

impl Halted {
    pub(crate) fn is_damage(&self) -> bool {
        self.kind == io::ErrorKind::InvalidData
    }

    pub(crate) fn is_full_disk(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.kind, StorageFull | QuotaExceeded)
    }
}

impl From<io::Error> for Halted {
    fn from(error: io::Error) -> Self {
        Self {
            reason: error.to_string(),
            kind: error.kind(),
        }
    }
}

impl From<Halted> for io::Error {
    fn from(halted: Halted) -> Self {
        io::Error::new(halted.kind, halted)
    }
}

/// Stops something for good, and remembers the first reason.
#[derive(Clone, Default)]
pub(crate) struct Halt {
    first: Arc<OnceLock<Halted>>,
    signal: CancellationToken,
}

impl Halt {
    pub fn because(&self, error: impl Into<io::Error>) -> Halted {
        let first = self.first.get_or_init(|| error.into().into());
        self.signal.cancel();
        first.clone()
    }

    pub fn check(&self) -> Result<(), Halted> {
        self.first.get().cloned().map_or(Ok(()), Err)
    }

    pub async fn wait(&self) -> Halted {
        self.signal.cancelled().await;
        self.check().expect_err("the reason is set first")
    }

    /// A token that a halt cancels.
    pub fn token(&self) -> CancellationToken {
        self.signal.child_token()
    }
}
