//! Seeded producers and consumers that record all that they do in a history.

mod connection;
mod consumer;
mod producer;
mod read_back;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use halfmq_protocol::admin::TransactionState;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub use self::connection::{Answer, Check, Connection, Received, shard_of};
pub use self::producer::Half;
use self::producer::Intent;
pub use self::read_back::read_back;
use crate::history::{Awaited, Decision, History, Key, Time};

/// Create these before the workload starts. Halves go to the first, plain messages to the second.
pub const TOPICS: [&str; 2] = ["orders", "notes"];
pub const GROUP: &str = "live";
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a healed cluster gets for what takes it a second or two.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Options {
    pub seed: u64,
    /// Each has one message under way.
    pub producers: usize,
    /// Of transactions. Plain messages are few, and get one consumer if these get any.
    pub consumers: usize,
    /// The mean wait of a producer between messages.
    pub pause: Duration,
    /// How many in 1,000 take each of the unusual paths.
    pub unusual_per_mille: u32,
    /// One message in 64 has up to this many bytes, and the others up to 128.
    pub large_body_bytes: u32,
}

impl Options {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            producers: 8,
            consumers: 1,
            pause: Duration::from_millis(40),
            unusual_per_mille: 40,
            large_body_bytes: 8 << 10,
        }
    }
}

/// A first commit of a transaction that was answered OK.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub shard: u8,
    /// When the try began that was answered.
    pub begun: Time,
    pub answered: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// No new messages.
    Finishing,
    /// Nothing more will become visible.
    Draining,
}

struct Shared {
    history: Arc<History>,
    options: Options,
    phase: Mutex<Phase>,
    /// The producers' database. A half that is not in it is looked up in the history.
    intents: Mutex<BTreeMap<Key, Intent>>,
    commits: Mutex<Vec<Commit>>,
    /// Whether the producers keep streams open for checks.
    listening: watch::Sender<bool>,
}

/// Dropping it stops all its clients.
pub struct Workload<C> {
    shared: Arc<Shared>,
    connections: Vec<Arc<C>>,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
    _checkers: JoinSet<()>,
}

impl<C: Connection> Workload<C> {
    /// Spreads its clients over the connections, and answers checks on each.
    pub fn start(history: Arc<History>, connections: Vec<Arc<C>>, options: Options) -> Self {
        let mut seeds = fastrand::Rng::with_seed(options.seed);
        let shared = Arc::new(Shared {
            history,
            options,
            phase: Mutex::new(Phase::Running),
            intents: Mutex::default(),
            commits: Mutex::default(),
            listening: watch::Sender::new(true),
        });
        let mut turns = connections.iter().cloned().cycle();
        let producers = (turns.by_ref().take(shared.options.producers))
            .map(|it| producer::produce(shared.clone(), it, seeds.fork()))
            .collect();
        let topics = std::iter::repeat_n(0, shared.options.consumers);
        let consumers = (topics.chain((shared.options.consumers > 0).then_some(1)))
            .zip(turns)
            .map(|(topic, it)| consumer::consume(shared.clone(), it, topic))
            .collect();
        let checkers = (connections.iter())
            .map(|it| producer::answer_checks(shared.clone(), it.clone()))
            .collect();
        Self {
            shared,
            connections,
            producers,
            consumers,
            _checkers: checkers,
        }
    }

    /// In the order of their answers.
    pub fn commits<T>(&self, read: impl FnOnce(&[Commit]) -> T) -> T {
        read(&self.shared.commits.lock())
    }

    /// Has checks of a scenario's own half answered with `decision`, in place of "unknown".
    pub fn intend(&self, half: &Half, decision: Decision) {
        let intent = Intent::Decided(half.id.clone(), decision);
        self.shared.intents.lock().insert(half.key, intent);
    }

    /// Closes or reopens the streams that checks come on.
    pub fn listen(&self, listening: bool) {
        self.shared.listening.send_replace(listening);
    }

    /// Call it on a healed cluster. It ends the sending, waits until every half is decided or
    /// parked, and lets the consumers catch up. After that, the cluster's state stands still.
    pub async fn settle(&mut self) -> Result<()> {
        let history = self.shared.history.clone();
        let give_up = |awaited, what: String| {
            history.gave_up(awaited, &what);
            bail!(what)
        };
        self.listen(true);
        *self.shared.phase.lock() = Phase::Finishing;
        if timeout(PATIENCE, join(&mut self.producers)).await.is_err() {
            return give_up(Awaited::Service, "producers still get no answers".into());
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let pending = self.connections[0].list(TransactionState::Pending).await;
            match pending {
                Ok(pending) if pending.is_empty() => break,
                _ if Instant::now() < deadline => sleep(4 * RETRY_PAUSE).await,
                Ok(pending) => {
                    return give_up(Awaited::Checks, format!("still pending: {:?}", pending[0]));
                }
                Err(_) => return give_up(Awaited::Service, "the listing still fails".into()),
            }
        }
        *self.shared.phase.lock() = Phase::Draining;
        // A backlog takes as long as it takes, if only it shrinks.
        let progress = || history.facts().acks.len();
        let mut before = progress();
        while timeout(PATIENCE, join(&mut self.consumers)).await.is_err() {
            let most = 2 * history.facts().messages.len();
            if std::mem::replace(&mut before, progress()) == before || before > most {
                return give_up(Awaited::Service, "consumers do not reach the end".into());
            }
        }
        if self.shared.options.consumers > 0 {
            history.drained(0);
        }
        Ok(())
    }
}

async fn join(tasks: &mut JoinSet<()>) {
    while let Some(ended) = tasks.join_next().await {
        ended.expect("a client of the workload panicked");
    }
}
