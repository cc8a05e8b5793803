//! A record of how far the log is known to be synced, which tells damage from a torn tail.
//!
//! It is written after each sync of the log and before anyone is answered, but is itself synced
//! only now and then. So it is exact after a kill, and after a power loss it can only be too low.

use std::path::Path;

use bytes::Buf;

use crate::error::Result;
use crate::format::{FileKind, HEADER_BYTES, checked, with_checksum};
use crate::fs::{Fs, Handle};

const SLOT_BYTES: usize = 12;

/// Has two slots. Only one changes between syncs, so a torn write leaves the other.
pub(super) struct SyncMark(Handle);

fn slot(end: u64) -> Vec<u8> {
    with_checksum(end.to_le_bytes().to_vec())
}

impl SyncMark {
    /// Returns the mark, and the index below which every entry was synced.
    pub fn open(fs: &dyn Fs, dir: &Path) -> Result<(Self, u64)> {
        let path = dir.join("synced");
        let file = match Handle::open(fs, &path) {
            Err(error) if error.is_not_found() => {
                let content = [FileKind::SyncMark.header(), slot(0), slot(0)].concat();
                Handle::create(fs, &path, |file| file.write(0, &content))?
            }
            file => file?,
        };
        FileKind::SyncMark.check_header(&file)?;
        let slots = file.read(HEADER_BYTES, 2 * SLOT_BYTES)?;
        let valid = slots.chunks(SLOT_BYTES).filter_map(checked);
        match valid.map(|mut end| end.get_u64_le()).max() {
            Some(end) => Ok((Self(file), end)),
            None => Err(file.damaged(HEADER_BYTES, "both slots have a wrong checksum")),
        }
    }

    pub fn raise(&self, end: u64) -> Result<()> {
        self.0.write(HEADER_BYTES, &slot(end))
    }

    /// Sets both slots durably, one after the other. The mark may go down.
    pub fn reset(&self, end: u64) -> Result<()> {
        for offset in [0, SLOT_BYTES as u64] {
            self.0.write(HEADER_BYTES + offset, &slot(end))?;
            self.0.sync()?;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}
