//! The store's log, as openraft's log.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::thread::JoinHandle;

use futures::{Stream, stream};
use halfmq_store::{DataDir, Entry, Error, FileKind, Log, LogOptions, LogWriter, SmallFile};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Types;
use crate::entry::{LogId, decode, encode, from_stored, to_stored};
use crate::halt::Halt;
use crate::log_thread::{Chore, LogThread, stopped};

/// openraft limits a read by entries, and an entry can hold megabytes.
const LIMITED_READ_BYTES: usize = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct RaftState {
    /// Term, candidate, and whether it won.
    vote: Option<(u64, u64, bool)>,
    /// Raft no longer reads the log up to here. Only retention deletes files.
    purged: Option<LogId>,
}

#[derive(Clone)]
pub(crate) struct LogStore {
    pub log: Arc<Log>,
    pub thread: LogThread,
    shared: Arc<Mutex<Shared>>,
    halt: Halt,
}

struct Shared {
    state: RaftState,
    /// Appended and not yet applied. Raft may read these before they are written.
    tail: VecDeque<Entry>,
    end: u64,
}

impl LogStore {
    /// `applied_end` is where the last checkpoint stands: the log must reach it from both sides.
    pub fn open(
        dir: &DataDir,
        applied_end: u64,
        options: LogOptions,
        halt: Halt,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let path = dir.path.join("raft");
        let file = SmallFile::new(&dir.fs, path.clone(), FileKind::RaftState);
        let saved = file.read()?.map(|b| decode::<RaftState>(&b)).transpose()?;
        let log_dir = dir.path.join("log");
        let writer = LogWriter::open(dir.fs.clone(), &log_dir, applied_end, options)?;
        let log = writer.log().clone();
        let range = log.range();

        // The first entry is written before the first vote.
        if saved.is_none() && range.end > 1 {
            return Err(Error::damaged(&path, 0, "the file is missing").into());
        }
        let state = saved.unwrap_or_default();
        if state.vote.is_some() && range.is_empty() {
            return Err(Error::damaged(&log_dir, 0, "every entry is missing").into());
        }
        let purged_end = state.purged.map_or(0, |id| id.index + 1);
        if range.start > purged_end {
            let what = format!("entries {purged_end} to {} are missing", range.start - 1);
            return Err(Error::damaged(&log_dir, 0, what).into());
        }
        if applied_end < purged_end {
            let what = "it is behind the part of the log that retention has deleted";
            return Err(Error::damaged(&dir.path.join("index"), 0, what).into());
        }

        let (thread, handle) = LogThread::spawn(writer, file, halt.clone())?;
        let shared = Arc::new(Mutex::new(Shared {
            state,
            tail: VecDeque::new(),
            end: range.end,
        }));
        let store = Self {
            log,
            thread,
            shared,
            halt,
        };
        Ok((store, handle))
    }

    /// Waits until an entry is synced here, and drops it and its forerunners from memory.
    pub async fn settle(&mut self, index: u64) -> io::Result<()> {
        let synced = self.thread.synced_end.wait_for(|end| *end > index).await;
        drop(synced.map_err(|_| stopped())?);
        let tail = &mut self.shared.lock().tail;
        while tail.pop_front_if(|entry| entry.index <= index).is_some() {}
        Ok(())
    }

    fn clamp(&self, range: &impl RangeBounds<u64>) -> Range<u64> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        let shared = self.shared.lock();
        start.max(shared.state.purged.map_or(0, |id| id.index + 1))..end.min(shared.end)
    }

    fn read(&self, index: u64) -> io::Result<Entry> {
        let cached = {
            let tail = &self.shared.lock().tail;
            let at = tail.front().and_then(|e| index.checked_sub(e.index));
            at.and_then(|at| tail.get(at as usize).cloned())
        };
        if let Some(entry) = cached {
            return Ok(entry);
        }
        let entry = self.log.entry(index).map_err(|e| self.halt.because(e))?;
        entry.ok_or_else(|| io::Error::other(format!("log entry {index} is gone")))
    }

    async fn save(&self, change: impl FnOnce(&mut RaftState)) -> io::Result<()> {
        let mut state = self.shared.lock().state.clone();
        change(&mut state);
        self.thread
            .run(Chore::SaveRaftState(encode(&state)))
            .await?;
        self.shared.lock().state = state;
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let indexes = self.clamp(&range);
        indexes.map(|i| from_stored(self.read(i)?)).collect()
    }

    /// Lazy, so that replaying a long log holds one entry at a time.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(self.clamp(&range).map(|i| from_stored(self.read(i)?)))
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for index in self.clamp(&(start..end)) {
            let entry = self.read(index)?;
            bytes += entry.frame_bytes();
            entries.push(from_stored(entry)?);
            if bytes >= LIMITED_READ_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        let vote = self.shared.lock().state.vote;
        Ok(vote.map(|(term, node_id, committed)| VoteOf::<Types> {
            leader_id: LeaderIdOf::<Types> { term, node_id },
            committed,
        }))
    }
}

/// The commit index is not saved. A replica serves only after it has committed an entry of its
/// own term, which replays everything before that entry anyway.
impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.shared.lock().state.purged.map(Into::into);
        let last_log_id = match self.clamp(&(..)).next_back() {
            Some(index) => Some(from_stored(self.read(index)?)?.log_id),
            None => last_purged_log_id,
        };
        Ok(LogState {
            last_purged_log_id,
            last_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = (vote.leader_id.term, vote.leader_id.node_id, vote.committed);
        self.save(|state| state.vote = Some(vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().map(to_stored).collect();
        {
            let mut shared = self.shared.lock();
            shared.end += entries.len() as u64;
            shared.tail.extend(entries.iter().cloned());
        }
        self.thread.append(entries, callback)
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let end = last.map_or(0, |id| id.index + 1);
        {
            let mut shared = self.shared.lock();
            shared.end = shared.end.min(end);
            shared.tail.retain(|entry| entry.index < end);
        }
        self.thread.run(Chore::Truncate { end }).await
    }

    async fn purge(&mut self, up_to: LogIdOf<Types>) -> io::Result<()> {
        self.save(|state| state.purged = Some(up_to.into())).await
    }
}
