use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{At, Error, Result};
use crate::fs::{Fs, RealFs};
use crate::index::{Checkpoints, FjallCheckpoints};

/// A replica's data directory, for this process alone.
pub struct DataDir {
    pub path: PathBuf,
    pub fs: Arc<dyn Fs>,
    pub checkpoints: Arc<dyn Checkpoints>,
    /// The kernel releases the lock however the process ends.
    pub(crate) _lock: Option<std::fs::File>,
}

/// The right to open a data directory.
pub struct DataDirLock {
    path: PathBuf,
    lock: std::fs::File,
}

impl DataDir {
    /// Creates the directory if need be, and refuses if another process has it.
    pub fn lock(path: &Path) -> Result<DataDirLock> {
        RealFs.create_dir(path).at(path)?;
        // The directory itself is locked: a lock file could be deleted by someone tidying up.
        let lock = std::fs::File::open(path).at(path)?;
        let path = path.to_owned();
        match lock.try_lock() {
            Ok(()) => Ok(DataDirLock { path, lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path }),
            Err(TryLockError::Error(cause)) => Err(Error::Io { path, cause }),
        }
    }

    /// Recovers the index, which can take seconds.
    pub fn open(DataDirLock { path, lock }: DataDirLock) -> Result<Self> {
        Ok(Self {
            checkpoints: Arc::new(FjallCheckpoints::open(&path.join("index"))?),
            fs: Arc::new(RealFs),
            path,
            _lock: Some(lock),
        })
    }
}
