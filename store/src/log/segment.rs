//! One file of the log, and the positions of the entries in it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::frame::{claimed_frame_bytes, decode_entry};
use crate::error::{Error, Result};
use crate::format::{FileKind, HEADER_BYTES, SmallFile};
use crate::fs::{self, Fs, Handle};

pub(super) const EXTENSION: &str = "log";
const POSITIONS_EXTENSION: &str = "pos";
const SCAN_CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct Segment {
    pub first: u64,
    pub file: Handle,
    /// Where each entry starts, and last where the next one would.
    pub positions: Vec<u32>,
}

/// Where a scan stopped before the end of the file, and why.
pub(super) type Stop = (u64, &'static str);

impl Segment {
    pub fn create(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<Self> {
        let path = fs::numbered(dir, first, EXTENSION);
        let header = FileKind::Segment.header();
        Ok(Self {
            first,
            file: Handle::create(&**fs, &path, |file| file.write(0, &header))?,
            positions: vec![HEADER_BYTES as u32],
        })
    }

    fn open_empty(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<Self> {
        let file = Handle::open_expected(&**fs, &fs::numbered(dir, first, EXTENSION))?;
        FileKind::Segment.check_header(&file)?;
        Ok(Self {
            first,
            file,
            positions: vec![HEADER_BYTES as u32],
        })
    }

    /// Opens a segment by verifying every entry in it, up to the first bad one.
    pub fn scan(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<(Self, Option<Stop>)> {
        let mut segment = Self::open_empty(fs, dir, first)?;
        let size = segment.file.size()?;
        let mut chunk = Bytes::new();
        while segment.size() < size {
            let (at, left) = (segment.size(), size - segment.size());
            let fill = |chunk: &mut Bytes, wanted: usize| -> Result<()> {
                if chunk.len() < wanted {
                    let len = SCAN_CHUNK_BYTES.max(wanted as u64).min(left);
                    *chunk = segment.file.read(at, len as usize)?.into();
                }
                Ok(())
            };
            fill(&mut chunk, 4)?;
            let Some(len) = claimed_frame_bytes(&chunk).filter(|len| *len as u64 <= left) else {
                return Ok((
                    segment,
                    Some((at, "an entry is cut short, or its length is wrong")),
                ));
            };
            fill(&mut chunk, len)?;
            if let Err((within, what)) = decode_entry(chunk.split_to(len), segment.end()) {
                return Ok((segment, Some((at + within as u64, what))));
            }
            segment.positions.push((at + len as u64) as u32);
        }
        Ok((segment, None))
    }

    /// Opens a full segment, which must hold exactly `indexes`.
    pub fn open_sealed(fs: &Arc<dyn Fs>, dir: &Path, indexes: Range<u64>) -> Result<Self> {
        // The positions file only saves a scan, so losing it loses nothing.
        let saved = match positions_file(fs, dir, indexes.start).read() {
            Err(Error::Damaged { .. }) => None,
            saved => saved?,
        };
        if let Some(saved) = saved {
            let mut segment = Self::open_empty(fs, dir, indexes.start)?;
            segment.positions = saved.chunks_exact(4).map(|mut p| p.get_u32_le()).collect();
            if segment.positions.len() as u64 == indexes.end - indexes.start + 1 {
                return Ok(segment);
            }
        }
        let (segment, stop) = Self::scan(fs, dir, indexes.start)?;
        segment.require(indexes.end, stop)?;
        segment.save_positions(fs, dir)?;
        Ok(segment)
    }

    /// Fails unless the scan that opened this segment found every entry below `end`.
    pub fn require(&self, end: u64, stop: Option<Stop>) -> Result<()> {
        if self.end() >= end {
            return Ok(());
        }
        Err(match stop {
            Some((offset, what)) => self.file.damaged(offset, what),
            None => {
                let what = format!("entries {} to {} are missing", self.end(), end - 1);
                self.file.damaged(self.size(), what)
            }
        })
    }

    pub fn save_positions(&self, fs: &Arc<dyn Fs>, dir: &Path) -> Result<()> {
        let bytes = self.positions.iter().flat_map(|p| p.to_le_bytes());
        positions_file(fs, dir, self.first).write(bytes.collect())
    }

    pub fn forget_positions(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<()> {
        fs::remove(&**fs, &fs::numbered(dir, first, POSITIONS_EXTENSION))
    }

    pub fn remove(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<()> {
        Self::forget_positions(fs, dir, first)?;
        fs::remove(&**fs, &fs::numbered(dir, first, EXTENSION))
    }

    /// The index after its last entry.
    pub fn end(&self) -> u64 {
        self.first + self.positions.len() as u64 - 1
    }

    pub fn size(&self) -> u64 {
        self.positions.last().copied().unwrap_or(0).into()
    }

    /// The bytes that hold an entry.
    pub fn locate(&self, index: u64) -> Option<(Handle, Range<u64>)> {
        let at = usize::try_from(index.checked_sub(self.first)?).ok()?;
        let (start, end) = (*self.positions.get(at)?, *self.positions.get(at + 1)?);
        Some((self.file.clone(), start.into()..end.into()))
    }
}

fn positions_file(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> SmallFile {
    let path = fs::numbered(dir, first, POSITIONS_EXTENSION);
    SmallFile::new(fs, path, FileKind::SegmentPositions)
}
