//! The side store: records that outlive their segment, under their unchanged locators.
//!
//! Each removed segment leaves at most one file, written once.
//!
//! ```text
//! header | u64 records | per record, by locator: u64 locator | u64 offset | u32 length | u32 CRC-32
//! the records
//! ```

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use halfmq_engine::Locator;
use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::format::{FileKind, HEADER_BYTES};
use crate::fs::{self, Fs, Handle};
use crate::log::{Log, MAX_ENTRY_BYTES};

const EXTENSION: &str = "side";
const TABLE_OFFSET: u64 = HEADER_BYTES + 8;
const SLOT_BYTES: u64 = 24;
const RECORDS_PER_READ: usize = 4;

pub struct SideStore {
    fs: Arc<dyn Fs>,
    dir: PathBuf,
    /// The first log index that each file covers.
    files: RwLock<BTreeSet<u64>>,
}

/// Covers the locator too, so that a damaged table cannot pass one record off as another.
fn checksum(locator: Locator, record: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&locator.0.to_le_bytes());
    hasher.update(record);
    hasher.finalize()
}

impl SideStore {
    pub fn open(fs: Arc<dyn Fs>, dir: &Path) -> Result<Self> {
        let files = fs::open_numbered(&*fs, dir, EXTENSION)?;
        Ok(Self {
            fs,
            dir: dir.to_owned(),
            files: RwLock::new(files.into_iter().collect()),
        })
    }

    /// The first log index that each file covers, in order.
    pub fn files(&self) -> Vec<u64> {
        self.files.read().iter().copied().collect()
    }

    /// Durably copies records, given in order, from the segment that starts at index `first`.
    pub fn save(&self, log: &Log, first: u64, locators: &[Locator]) -> Result<()> {
        let read = |some: &[Locator]| {
            let records = some.iter().zip(log.records(some)?);
            let found =
                |(at, record): (&Locator, Option<_>)| record.ok_or_else(|| self.missing(*at));
            records.map(found).collect()
        };
        self.write(first, locators, read)
    }

    /// Durably stores records, given in order, that come from another replica. They are all that
    /// is needed from index `first` to the next file.
    pub fn receive(&self, first: u64, records: Vec<(Locator, Bytes)>) -> Result<()> {
        let (locators, records): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        let mut records = records.into_iter();
        self.write(first, &locators, |some| {
            Ok(records.by_ref().take(some.len()).collect())
        })
    }

    fn write(
        &self,
        first: u64,
        locators: &[Locator],
        mut read: impl FnMut(&[Locator]) -> Result<Vec<Bytes>>,
    ) -> Result<()> {
        Handle::create(&*self.fs, &self.path(first), |file| {
            let mut head = FileKind::Side.header();
            head.put_u64_le(locators.len() as u64);
            let mut offset = TABLE_OFFSET + locators.len() as u64 * SLOT_BYTES;
            for some in locators.chunks(RECORDS_PER_READ) {
                for (locator, record) in some.iter().zip(read(some)?) {
                    head.put_u64_le(locator.0);
                    head.put_u64_le(offset);
                    head.put_u32_le(record.len() as u32);
                    head.put_u32_le(checksum(*locator, &record));
                    file.write(offset, &record)?;
                    offset += record.len() as u64;
                }
            }
            file.write(0, &head)
        })?;
        self.files.write().insert(first);
        Ok(())
    }

    pub fn record(&self, locator: Locator) -> Result<Option<Bytes>> {
        let file = {
            let files = self.files.read();
            let Some(first) = files.range(..=locator.index()).next_back() else {
                return Ok(None);
            };
            Handle::open_expected(&*self.fs, &self.path(*first))?
        };
        FileKind::Side.check_header(&file)?;
        let count = file.read(HEADER_BYTES, 8)?.as_slice().get_u64_le();
        let mut slots = 0..count.min(file.size()? / SLOT_BYTES);
        while !slots.is_empty() {
            let middle = slots.start.midpoint(slots.end);
            let slot = file.read(TABLE_OFFSET + middle * SLOT_BYTES, SLOT_BYTES as usize)?;
            let mut slot = slot.as_slice();
            match slot.get_u64_le().cmp(&locator.0) {
                std::cmp::Ordering::Less => slots.start = middle + 1,
                std::cmp::Ordering::Greater => slots.end = middle,
                std::cmp::Ordering::Equal => {
                    let (offset, len) = (slot.get_u64_le(), slot.get_u32_le() as usize);
                    let record = file.read(offset, len.min(MAX_ENTRY_BYTES))?;
                    if checksum(locator, &record) != slot.get_u32_le() {
                        return Err(file.damaged(offset, "a record has a wrong checksum"));
                    }
                    return Ok(Some(record.into()));
                }
            }
        }
        Ok(None)
    }

    pub fn remove(&self, first: u64) -> Result<()> {
        self.files.write().remove(&first);
        fs::remove(&*self.fs, &self.path(first))
    }

    /// The error for a record that is still needed, and is neither in the log nor here.
    pub fn missing(&self, locator: Locator) -> Error {
        let files = self.files.read();
        let first = files.range(..=locator.index()).next_back();
        let path = first.map_or_else(|| self.dir.clone(), |first| self.path(*first));
        Error::damaged(&path, TABLE_OFFSET, format!("record {locator} is missing"))
    }

    fn path(&self, first: u64) -> PathBuf {
        fs::numbered(&self.dir, first, EXTENSION)
    }
}
