//! Starting, using and stopping a replica.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use halfmq_engine::{Command, Engine, Event, Locator};
use halfmq_store::{DataDir, Index, LogOptions, SideStore};
use openraft::{BasicNode, ServerState, SnapshotPolicy};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Raft;
use crate::checkpoint::off_thread;
use crate::clock::Clock;
use crate::entry::Batch;
use crate::halt::Halt;
use crate::identity::Identity;
use crate::log_store::LogStore;
use crate::network::NoPeers;
use crate::proposer::{Proposal, Proposer};
use crate::reclaim::Reclaimer;
use crate::record::Record;
use crate::state_machine::{State, StateMachine};

pub type ShardEngine = Engine<Index>;

/// Why the replica stopped: a failed disk, or damaged data. It serves nothing more.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halted(pub(crate) String);

impl From<Halted> for io::Error {
    fn from(halted: Halted) -> Self {
        io::Error::other(halted)
    }
}

#[derive(Clone)]
pub struct ReplicaOptions {
    pub shard: u32,
    /// How many shards the cluster has.
    pub shards: u32,
    pub clock: Clock,
    pub log: LogOptions,
    /// The longest time between checkpoints, while the state changes.
    pub checkpoint_every: Duration,
}

impl ReplicaOptions {
    pub fn new(shard: u32) -> Self {
        Self {
            shard,
            shards: shard + 1,
            clock: Clock::system(),
            log: LogOptions::default(),
            checkpoint_every: Duration::from_secs(2),
        }
    }
}

pub struct Replica {
    raft: Raft,
    state: Arc<State>,
    log: LogStore,
    side: Arc<SideStore>,
    proposer: Proposer,
    reclaimer: tokio::sync::Mutex<Reclaimer>,
    clock: Clock,
    halt: Halt,
    proposer_stopped: CancellationToken,
    tasks: TaskTracker,
    log_thread: Mutex<Option<std::thread::JoinHandle<()>>>,
    /// Holds the lock on the directory.
    _dir: DataDir,
}

fn raft_config() -> io::Result<openraft::Config> {
    let config = openraft::Config {
        heartbeat_interval: 150,
        election_timeout_min: 600,
        election_timeout_max: 1000,
        // The log is the message store: retention alone decides when it is cut.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A leader that resumed its old term could give a lost entry's id to a new entry.
        enable_leader_restore: Some(false),
        ..Default::default()
    };
    config.validate().map_err(io::Error::other)
}

impl Replica {
    /// Recovers the state, and returns once this replica leads and has applied its whole log.
    pub async fn start(dir: DataDir, options: ReplicaOptions) -> Result<Arc<Self>, Halted> {
        let halt = Halt::default();
        let replica = Self::open(dir, &options, halt.clone()).await;
        let replica = Arc::new(replica.map_err(|error| halt.because(error))?);
        replica.spawn(replica.clone().maintain(options.checkpoint_every));
        let led = tokio::select! {
            led = replica.lead() => led.map_err(|error| halt.because(error)),
            halted = halt.wait() => Err(halted),
        };
        if let Err(halted) = led {
            let _ = replica.stop().await;
            return Err(halted);
        }
        let this = replica.clone();
        replica.spawn(async move {
            let _stopped = this.proposer_stopped.drop_guard_ref();
            this.proposer.run(&this.raft, &this.clock).await
        });
        Ok(replica)
    }

    async fn open(dir: DataDir, options: &ReplicaOptions, halt: Halt) -> io::Result<Self> {
        let (shard, shards) = (options.shard, options.shards);
        let (log_options, halt_copy) = (options.log, halt.clone());
        let (dir, identity, state, side, (log, log_thread)) = off_thread(move || {
            let identity = Identity::load_or_create(&dir, shard, shards)?;
            let state = Arc::new(State::open(dir.checkpoints.clone(), halt_copy.clone())?);
            let side = Arc::new(SideStore::open(dir.fs.clone(), &dir.path.join("side"))?);
            let applied_end = state.checkpointed.lock().position.end();
            let log = LogStore::open(&dir, applied_end, log_options, halt_copy)?;
            Ok((dir, identity, state, side, log))
        })
        .await?;

        let machine = StateMachine {
            state: state.clone(),
            log: log.clone(),
        };
        let config = Arc::new(raft_config()?);
        let raft = Raft::new(identity.node_id, config, NoPeers, log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;
        let reclaimer = Reclaimer {
            state: state.clone(),
            log: log.clone(),
            side: side.clone(),
            raft: raft.clone(),
            reclaimed: Locator(0),
        };
        Ok(Self {
            raft,
            state,
            log,
            side,
            proposer: Proposer::default(),
            reclaimer: tokio::sync::Mutex::new(reclaimer),
            clock: options.clock.clone(),
            halt,
            proposer_stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
            log_thread: Mutex::new(Some(log_thread)),
            _dir: dir,
        })
    }

    async fn lead(&self) -> io::Result<()> {
        let raft = &self.raft;
        if raft.is_initialized().await.map_err(io::Error::other)? {
            // Alone, there is no reason to wait for an election timeout.
            raft.trigger()
                .elect(false)
                .await
                .map_err(io::Error::other)?;
        } else {
            let members = BTreeMap::from([(*raft.node_id(), BasicNode::default())]);
            raft.initialize(members).await.map_err(io::Error::other)?;
        }
        let wait = raft.wait(None);
        let leading = wait.state(ServerState::Leader, "leadership").await;
        leading.map_err(io::Error::other)?;

        // Once this is applied, so is everything before it.
        let creation_id = fastrand::u64(..);
        let records = vec![Record::new(&Command::CreateShard { creation_id }).0];
        let time_ms = self.clock.now_ms();
        let written = raft.client_write(Batch { time_ms, records }).await;
        written.map_err(io::Error::other)?;
        self.clock.advance_to(self.engine().time_ms());
        Ok(())
    }

    fn spawn(self: &Arc<Self>, task: impl Future<Output = io::Result<()>> + Send + 'static) {
        let this = self.clone();
        self.tasks.spawn(async move {
            let result = tokio::select! {
                result = task => result,
                halted = this.halt.wait() => Err(halted.into()),
            };
            if let Err(error) = result {
                this.halt.because(error);
                this.proposer.abort();
            }
        });
    }

    async fn maintain(self: Arc<Self>, every: Duration) -> io::Result<()> {
        loop {
            tokio::select! {
                () = tokio::time::sleep(every) => {}
                () = self.state.checkpoint_wanted.notified() => {}
                () = self.proposer_stopped.cancelled() => return Ok(()),
            }
            self.checkpoint().await?;
        }
    }

    /// Logs a command that stores no message. Records are logged in the order of these calls.
    pub fn propose(&self, command: &Command) -> Proposal {
        self.proposer.push(Record::new(command), false)
    }

    /// Logs a message. Under overload these are refused first.
    pub fn propose_message(&self, record: Record) -> Proposal {
        self.proposer.push(record, true)
    }

    /// The applied state. Apply waits while this is held.
    pub fn engine(&self) -> MappedMutexGuard<'_, ShardEngine> {
        MutexGuard::map(self.state.applied.lock(), |applied| &mut applied.engine)
    }

    /// Asks the engine something that reads its index. A failed read halts the replica.
    pub fn query<T>(
        &self,
        query: impl FnOnce(&mut ShardEngine) -> io::Result<T>,
    ) -> Result<T, Halted> {
        let mut engine = self.engine();
        self.halt.check()?;
        query(&mut engine).map_err(|error| self.halt.because(error))
    }

    /// Reads stored records as command and payload. None is for one that has expired. Blocks.
    pub fn read(&self, locators: &[Locator]) -> Result<Vec<Option<(Command, Bytes)>>, Halted> {
        let read = || -> io::Result<_> {
            let records = self.log.log.records(locators)?.into_iter().zip(locators);
            let records = records.map(|(record, locator)| match record {
                Some(record) => Ok(Some(record)),
                None => self.read_aside(*locator),
            });
            let split = |record: Option<Bytes>| record.as_ref().map(Record::split).transpose();
            records.map(|record| split(record?)).collect()
        };
        read().map_err(|error| self.halt.because(error))
    }

    fn read_aside(&self, locator: Locator) -> io::Result<Option<Bytes>> {
        let record = self.side.record(locator)?;
        if record.is_none() {
            let engine = self.engine();
            let only_it = locator..Locator(locator.0 + 1);
            if locator >= engine.floor() || !engine.needed_records(only_it, 1)?.is_empty() {
                return Err(self.side.missing(locator).into());
            }
        }
        Ok(record)
    }

    /// Has `listener` told of each entry's events from now on, before the entry is answered.
    /// There can be one listener.
    pub fn listen(&self, listener: impl Fn(&[Event]) + Send + Sync + 'static) {
        let first = self.state.listener.set(Box::new(listener)).is_ok();
        assert!(first, "the replica has a listener already");
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The Raft term that this replica is in.
    pub fn term(&self) -> u64 {
        use openraft::async_runtime::WatchReceiver;
        self.raft.metrics().borrow_watched().current_term
    }

    /// Checkpoints now, and deletes the files that retention has freed.
    pub async fn checkpoint(&self) -> Result<(), Halted> {
        let done = self.reclaimer.lock().await.checkpoint_and_reclaim().await;
        done.map_err(|error| self.halt.because(error))
    }

    /// Halts the replica because of something that its user found wrong in stored data.
    pub fn halt(&self, reason: impl std::fmt::Display) -> Halted {
        self.halt.because(reason)
    }

    pub async fn halted(&self) -> Halted {
        self.halt.wait().await
    }

    /// Logs what is waiting, checkpoints, and stops. Fails if the replica has halted.
    pub async fn stop(&self) -> Result<(), Halted> {
        // Checkpoints go on until the proposer is done, as apply may be waiting for one.
        self.proposer.close();
        self.tasks.close();
        self.tasks.wait().await;
        if let Err(error) = self.reclaimer.lock().await.checkpoint().await {
            self.halt.because(error);
        }
        let _ = self.raft.shutdown().await;
        self.log.thread.stop();
        let thread = self.log_thread.lock().take();
        let _ = off_thread(|| Ok(thread.map(|thread| thread.join().is_ok()))).await;
        self.halt.check()
    }
}
