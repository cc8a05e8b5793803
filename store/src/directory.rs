use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{At, Error, Result};
use crate::fs::{Fs, RealFs};

/// A replica's data directory, for this process alone.
///
/// The data is in a numbered *copy*. A replica that rebuilds fills the next one, and so never
/// changes or moves what it had.
pub struct DataDir {
    pub path: PathBuf,
    pub fs: Arc<dyn Fs>,
    /// The kernel releases the lock however the process ends.
    pub(crate) _lock: Option<std::fs::File>,
}

impl DataDir {
    /// Creates the directory if need be, and refuses if another process has it.
    pub fn lock(path: &Path) -> Result<Self> {
        RealFs.create_dir(path).at(path)?;
        // The directory itself is locked: a lock file could be deleted by someone tidying up.
        let lock = std::fs::File::open(path).at(path)?;
        let path = path.to_owned();
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path,
                fs: Arc::new(RealFs),
                _lock: Some(lock),
            }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path }),
            Err(TryLockError::Error(cause)) => Err(Error::Io { path, cause }),
        }
    }

    pub fn copy(&self, number: u64) -> PathBuf {
        self.path.join(format!("copy-{number}"))
    }

    /// The numbers of the copies that exist, in order.
    pub fn copies(&self) -> Result<Vec<u64>> {
        let number = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?;
            name.strip_prefix("copy-")?.parse::<u64>().ok()
        };
        let paths = self.fs.list(&self.path).at(&self.path)?;
        let mut numbers = Vec::from_iter(paths.iter().filter_map(number));
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Removes a directory with all that is in it, if it exists.
    pub fn remove(&self, dir: &Path) -> Result<()> {
        match self.fs.remove_dir(dir).at(dir) {
            Err(error) if error.is_not_found() => Ok(()),
            removed => removed,
        }
    }
}
