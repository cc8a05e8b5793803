//! Recovering the log, and changing it.
//!
//! | Found at start | Meaning | Action |
//! |---|---|---|
//! | a bad or partial entry at or past the synced end | a torn write that nobody was told of | trimmed |
//! | a bad entry before the synced end | damage | refused, naming file and offset |
//! | fewer entries than were synced | a truncated or missing file | refused |
//! | good entries past the synced end | written, and perhaps not synced | written again, synced and kept |

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::segment::{EXTENSION, Segment};
use super::sync_mark::SyncMark;
use super::{Entry, Log, Segments};
use crate::error::{Error, Result};
use crate::fs::{self, Fs};

/// Keeps a segment's positions within 1 MiB of memory.
const MAX_SEGMENT_ENTRIES: usize = 1 << 18;
const KEPT_BUFFER_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct LogOptions {
    /// A segment is sealed once it has reached this size.
    pub segment_bytes: u32,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
        }
    }
}

/// After any error the writer must be dropped, and the log opened again.
pub struct LogWriter {
    log: Arc<Log>,
    options: LogOptions,
    buffer: Vec<u8>,
}

impl LogWriter {
    /// Makes an empty log whose first entry will be `first`, in a directory that holds none.
    pub fn create(fs: &Arc<dyn Fs>, dir: &Path, first: u64) -> Result<()> {
        fs::open_numbered(&**fs, dir, EXTENSION)?;
        Segment::create(fs, dir, first).map(drop)
    }

    pub fn exists(fs: &dyn Fs, dir: &Path) -> Result<bool> {
        Ok(!fs::open_numbered(fs, dir, EXTENSION)?.is_empty())
    }

    /// Opens or creates the log. The caller knows that every entry below `synced_end` was synced.
    /// All that the log holds on return is durable.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, synced_end: u64, options: LogOptions) -> Result<Self> {
        let mut sealed = BTreeSet::from_iter(fs::open_numbered(&*fs, dir, EXTENSION)?);
        let (mark, marked_end) = SyncMark::open(&*fs, dir)?;
        let synced_end = synced_end.max(marked_end);
        let active = match sealed.pop_last() {
            Some(first) => recover_active(&fs, dir, first, synced_end)?,
            None if synced_end == 0 => Segment::create(&fs, dir, 0)?,
            None => return Err(Error::damaged(dir, 0, "every segment is missing")),
        };
        mark.reset(active.end())?;
        let log = Log {
            fs,
            dir: dir.to_owned(),
            segments: RwLock::new(Segments { sealed, active }),
            open_sealed: Mutex::new(VecDeque::new()),
            mark,
        };
        Ok(Self {
            log: Arc::new(log),
            options,
            buffer: Vec::new(),
        })
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Writes entries that follow the last one. On return they can be read, and survive a kill.
    /// They survive a power loss only after [`LogWriter::sync`].
    pub fn append<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let (file, start, mut next, mut count) = {
                let active = &self.log.segments.read().active;
                let count = active.positions.len() - 1;
                (active.file.clone(), active.size(), active.end(), count)
            };
            let mut ends = Vec::new();
            self.buffer.clear();
            let mut size = start;
            while (count == 0 || size < self.options.segment_bytes.into())
                && count < MAX_SEGMENT_ENTRIES
                && self.buffer.len() < KEPT_BUFFER_BYTES / 2
                && let Some(entry) = entries.next()
            {
                assert_eq!(entry.index, next, "the log has no gaps");
                entry.encode(&mut self.buffer);
                size = start + self.buffer.len() as u64;
                ends.push(size as u32);
                (next, count) = (next + 1, count + 1);
            }
            if ends.is_empty() {
                self.seal()?;
                continue;
            }
            file.write(start, &self.buffer)?;
            self.log.segments.write().active.positions.extend(ends);
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        Ok(())
    }

    /// Makes all that was appended durable.
    pub fn sync(&mut self) -> Result<()> {
        let (file, end) = {
            let active = &self.log.segments.read().active;
            (active.file.clone(), active.end())
        };
        file.sync()?;
        self.log.mark.raise(end)
    }

    /// Ends the active segment, unless it is empty, so that retention can remove it.
    pub fn seal(&mut self) -> Result<()> {
        self.sync()?;
        let Log { fs, dir, .. } = &*self.log;
        let next = {
            let active = &self.log.segments.read().active;
            if active.end() == active.first {
                return Ok(());
            }
            active.save_positions(fs, dir)?;
            Segment::create(fs, dir, active.end())?
        };
        let mut segments = self.log.segments.write();
        let full = std::mem::replace(&mut segments.active, next);
        segments.sealed.insert(full.first);
        Ok(())
    }

    /// Durably removes the entries from `end` on.
    pub fn truncate(&mut self, end: u64) -> Result<()> {
        if end >= self.log.range().end {
            return Ok(());
        }
        self.sync()?;
        let log = &*self.log;
        let end = end.max(log.range().start);
        log.mark.reset(end)?;
        let mut open_sealed = log.open_sealed.lock();
        open_sealed.clear();
        let mut segments = log.segments.write();
        while segments.active.first > end
            && let Some(first) = segments.sealed.pop_last()
        {
            let indexes = first..segments.active.first;
            Segment::remove(&log.fs, &log.dir, indexes.end)?;
            segments.active = Segment::open_sealed(&log.fs, &log.dir, indexes)?;
            Segment::forget_positions(&log.fs, &log.dir, first)?;
        }
        let active = &mut segments.active;
        active.positions.truncate((end - active.first) as usize + 1);
        active.file.truncate(active.size())?;
        active.file.sync()
    }
}

fn recover_active(fs: &Arc<dyn Fs>, dir: &Path, first: u64, synced_end: u64) -> Result<Segment> {
    let (segment, stop) = Segment::scan(fs, dir, first)?;
    segment.require(synced_end, stop)?;
    if stop.is_some() {
        let bytes = segment.file.size()? - segment.size();
        let (file, offset) = (segment.file.path.display(), segment.size());
        tracing::warn!(%file, offset, bytes, "trimming a torn write that was never acknowledged");
        segment.file.truncate(segment.size())?;
    }
    // After a failed sync the kernel serves these from its cache, and no longer means to write them.
    for index in synced_end.max(first)..segment.end() {
        if let Some((file, frame)) = segment.locate(index) {
            let bytes = file.read(frame.start, (frame.end - frame.start) as usize)?;
            file.write(frame.start, &bytes)?;
        }
    }
    segment.file.sync()?;
    // Left by a crash while sealing, and wrong once the segment changes.
    Segment::forget_positions(fs, dir, first)?;
    Ok(segment)
}
