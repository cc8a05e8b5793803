//! Checkpoints in fjall.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::compaction::Leveled;
use fjall::config::PartitioningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode, Readable, Snapshot};

use super::{Changes, Checkpoints};
use crate::error::{At, Error, Result};
use crate::format::{FileKind, SmallFile};
use crate::fs::{Fs, RealFs, is_bad_sector};

const CACHE_BYTES: u64 = 16 << 20;
const OPEN_FILES: usize = 256;
const MEMTABLE_BYTES: u64 = 8 << 20;
/// Every flush spans the whole key space, and so rewrites all of level 1, which is four tables.
const TABLE_BYTES: u64 = 8 << 20;
/// The least that fjall allows.
const JOURNAL_BYTES: u64 = 64 << 20;
/// fjall does not say why its background work failed. With less room than this, that was why.
const CRAMPED_BYTES: u64 = 128 << 20;

/// Uses one keyspace. fjall drops whatever follows damage in its journal, and with one keyspace
/// that leaves an earlier checkpoint, whole, which the log then brings up to date.
pub struct FjallCheckpoints {
    path: PathBuf,
    database: Database,
    rows: Keyspace,
    /// Set in a view.
    as_of: Option<Snapshot>,
}

impl FjallCheckpoints {
    pub fn open(dir: &Path) -> Result<Self> {
        if !dir.try_exists().at(dir)? {
            Self::create(dir)?;
        }
        if format_file(dir).read()?.is_none() {
            return Err(Error::damaged(
                &dir.join("format"),
                0,
                "the file is missing",
            ));
        }
        Self::open_database(dir)
    }

    /// Builds it under another name, so that a crash cannot leave half a database.
    fn create(dir: &Path) -> Result<()> {
        let temporary = dir.with_added_extension("tmp");
        if temporary.exists() {
            std::fs::remove_dir_all(&temporary).at(&temporary)?;
        }
        RealFs.create_dir(&temporary).at(&temporary)?;
        drop(Self::open_database(&temporary)?);
        format_file(&temporary).write(Vec::new())?;
        RealFs.rename(&temporary, dir).at(dir)?;
        RealFs.sync_dir(dir.parent().unwrap_or(dir)).at(dir)
    }

    fn open_database(dir: &Path) -> Result<Self> {
        let path = dir.join("fjall");
        let open = || {
            let database = Database::builder(&path)
                .cache_size(CACHE_BYTES)
                .max_cached_files(Some(OPEN_FILES))
                .max_journaling_size(JOURNAL_BYTES)
                // With more, the first spins for as long as another compacts.
                .worker_threads(1)
                .open()?;
            let rows = database.keyspace("state", keyspace_options)?;
            fjall::Result::Ok((database, rows))
        };
        let (database, rows) = open().map_err(|e| classify(&path, e)).at(&path)?;
        Ok(Self {
            path,
            database,
            rows,
            as_of: None,
        })
    }

    fn unreadable(&self, error: fjall::Error) -> io::Error {
        match &error {
            fjall::Error::Storage(LsmError::Io(cause)) if is_bad_sector(cause) => {
                Error::damaged(&self.path, 0, cause.to_string()).into()
            }
            _ => self.failed(error),
        }
    }

    fn failed(&self, error: fjall::Error) -> io::Error {
        let error = classify(&self.path, error);
        io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
    }
}

/// Tells a full disk and damage from other failures, by the error's kind.
fn classify(path: &Path, error: fjall::Error) -> io::Error {
    use fjall::Error::{InvalidVersion, Io, Locked, Poisoned, Storage};
    use io::ErrorKind::{InvalidData, NotFound, Other, StorageFull, UnexpectedEof};
    let is_cramped = || {
        RealFs
            .space(path)
            .is_ok_and(|s| s.free_bytes < CRAMPED_BYTES)
    };
    let kind = match &error {
        Io(cause) | Storage(LsmError::Io(cause)) => match cause.kind() {
            NotFound | UnexpectedEof => InvalidData,
            kind => kind,
        },
        Poisoned if is_cramped() => StorageFull,
        Poisoned | Locked | InvalidVersion(Some(_)) => Other,
        _ => InvalidData,
    };
    io::Error::new(kind, error)
}

fn keyspace_options() -> KeyspaceCreateOptions {
    // A whole table's filter or index is too large for the cache to keep, and would be read again
    // for every lookup. Those of level 0 are small, and stay in memory.
    let below_level_0 = || PartitioningPolicy::new([false, true]);
    KeyspaceCreateOptions::default()
        .max_memtable_size(MEMTABLE_BYTES)
        .filter_block_partitioning_policy(below_level_0())
        .index_block_partitioning_policy(below_level_0())
        .compaction_strategy(Arc::new(
            Leveled::default().with_table_target_size(TABLE_BYTES),
        ))
}

fn format_file(dir: &Path) -> SmallFile {
    let fs: Arc<dyn Fs> = Arc::new(RealFs);
    SmallFile::new(&fs, dir.join("format"), FileKind::IndexFormat)
}

impl Checkpoints for FjallCheckpoints {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let value = match &self.as_of {
            Some(snapshot) => snapshot.get(&self.rows, key),
            None => self.rows.get(key),
        };
        let value = value.map_err(|error| self.unreadable(error))?;
        Ok(value.map(|value| value.to_vec()))
    }

    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
    ) -> io::Result<()> {
        let rows = match &self.as_of {
            Some(snapshot) => snapshot.range(&self.rows, from..to),
            None => self.rows.range(from..to),
        };
        for row in rows {
            let (key, value) = row.into_inner().map_err(|error| self.unreadable(error))?;
            if !visit(&key, &value) {
                break;
            }
        }
        Ok(())
    }

    fn commit(&self, changes: &Changes) -> io::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncAll));
        for (key, value) in changes.iter() {
            match value {
                Some(value) => batch.insert(&self.rows, key, value),
                None => batch.remove(&self.rows, key),
            }
        }
        batch.commit().map_err(|error| self.failed(error))
    }

    fn view(&self) -> Arc<dyn Checkpoints> {
        let as_of = self.as_of.clone();
        Arc::new(Self {
            path: self.path.clone(),
            database: self.database.clone(),
            rows: self.rows.clone(),
            as_of: Some(as_of.unwrap_or_else(|| self.database.snapshot())),
        })
    }
}
