use std::io;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

/// Damage that only the leader can see, with the index of an entry that is gone.
#[derive(Debug, thiserror::Error)]
#[error(
    "the log lacks entry {0}, which it had acknowledged; the volume was put back to an earlier \
     state, or the disk does not keep what it syncs"
)]
pub(crate) struct LostEntries(pub u64);

impl From<LostEntries> for io::Error {
    fn from(lost: LostEntries) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, lost)
    }
}

/// Why a replica, or its copy of the data, serves nothing more.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Halted {
    reason: String,
    kind: io::ErrorKind,
    pub(crate) has_lost_entries: bool,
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
            has_lost_entries: error.get_ref().is_some_and(|e| e.is::<LostEntries>()),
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
