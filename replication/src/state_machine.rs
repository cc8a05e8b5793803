//! The engine, as openraft's state machine.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use halfmq_engine::{Engine, Event, Locator, Reply};
use halfmq_store::{Checkpoints, Index};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::Types;
use crate::entry::Position;
use crate::halt::Halt;
use crate::log_store::LogStore;
use crate::record::Record;

/// This much unwritten state brings the next checkpoint forward.
const CHECKPOINT_BYTES: usize = 4 << 20;
/// At this much, apply waits for the disk, which bounds memory.
const STALL_BYTES: usize = 4 * CHECKPOINT_BYTES;

/// Apply lets other tasks run after this much work, heartbeats among them.
const YIELD_AFTER: Duration = Duration::from_millis(2);

pub type ShardEngine = Engine<Index>;

pub(crate) type Listener = Box<dyn Fn(&[Event]) + Send + Sync>;

pub(crate) struct Applied {
    pub engine: ShardEngine,
    pub position: Position,
}

/// Where the last durable checkpoint stands.
pub(crate) struct Checkpointed {
    pub position: Position,
    pub floor: Locator,
}

/// What apply, readers and checkpoints share.
pub(crate) struct State {
    pub applied: Mutex<Applied>,
    pub checkpointed: Mutex<Checkpointed>,
    pub disk: Arc<dyn Checkpoints>,
    pub checkpoint_wanted: Notify,
    pub checkpoint_started: Notify,
    pub checkpointing: Mutex<()>,
    pub listener: RwLock<Option<Listener>>,
    pub halt: Halt,
}

impl State {
    pub fn open(disk: Arc<dyn Checkpoints>, halt: Halt) -> io::Result<Self> {
        let engine = Engine::open(Index::new(disk.clone()))?;
        let position = Position::load(engine.kv())?;
        Ok(Self {
            checkpointed: Mutex::new(Checkpointed {
                position: position.clone(),
                floor: engine.floor(),
            }),
            applied: Mutex::new(Applied { engine, position }),
            disk,
            checkpoint_wanted: Notify::new(),
            checkpoint_started: Notify::new(),
            checkpointing: Mutex::new(()),
            listener: RwLock::new(None),
            halt,
        })
    }

    /// Returns the replies, and how much state now awaits a checkpoint.
    fn apply(&self, entry: EntryOf<Types>) -> io::Result<(Vec<Reply>, usize)> {
        let (mut time_ms, mut commands, mut members) = (0, Vec::new(), None);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(new) => members = Some((entry.log_id.into(), (&new).into())),
            EntryPayload::Normal(batch) => {
                time_ms = batch.time_ms;
                let records = batch.records.iter().map(|r| Ok(Record::split(r)?.0));
                commands = records.collect::<io::Result<_>>()?;
            }
        }

        let mut applied = self.applied.lock();
        // Halting under the lock keeps a half-applied entry out of any checkpoint.
        let replies = applied.engine.apply(entry.log_id.index, time_ms, commands);
        let replies = replies.map_err(|error| self.halt.because(error))?;
        applied.position.applied = Some(entry.log_id.into());
        if members.is_some() {
            applied.position.members = members;
        }
        let events = applied.engine.take_events();
        let unwritten = applied.engine.kv().recent_bytes();
        drop(applied);

        if let Some(listener) = &*self.listener.read() {
            listener(&events);
        }
        Ok((replies, unwritten))
    }

    async fn await_room(&self) -> io::Result<()> {
        loop {
            let started = self.checkpoint_started.notified();
            if self.applied.lock().engine.kv().recent_bytes() < STALL_BYTES {
                return Ok(());
            }
            self.checkpoint_wanted.notify_one();
            tokio::select! {
                () = started => {}
                halted = self.halt.wait() => return Err(halted.into()),
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct StateMachine {
    pub state: Arc<State>,
    pub log: LogStore,
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        self.state.applied.lock().position.to_raft()
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut yielded = Instant::now();
        while let Some(item) = entries.next().await {
            let (entry, responder) = item?;
            // Other replicas alone can commit an entry. If a checkpoint got ahead of the local
            // log, openraft would purge the whole log at the next start.
            self.log.settle(entry.log_id.index).await?;
            let (replies, unwritten) = self.state.apply(entry)?;
            if let Some(responder) = responder {
                responder.send(replies);
            }
            if unwritten >= CHECKPOINT_BYTES {
                self.state.checkpoint_wanted.notify_one();
                self.state.await_room().await?;
            }
            if yielded.elapsed() > YIELD_AFTER {
                tokio::task::yield_now().await;
                yielded = Instant::now();
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    /// `snapshot::receive` installs one while Raft is stopped, so this is never called.
    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other("snapshots are installed outside Raft"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        let snapshot = self.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

/// The snapshot is the last checkpoint, which is on disk already.
impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        let (last_log_id, last_membership) = self.state.checkpointed.lock().position.to_raft()?;
        let meta = SnapshotMeta {
            last_log_id,
            last_membership,
        };
        Ok(Snapshot { meta, snapshot: () })
    }
}
