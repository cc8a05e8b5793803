//! The producers whose streams this node holds, and what each can be asked about.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use halfmq_protocol::cluster::{Check, CheckReceipt, ProducerUpdate};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

const MAX_SESSIONS: usize = 65_536;
const MAX_TOPICS_PER_PRODUCER: usize = 1024;
const QUEUED_CHECKS_PER_STREAM: usize = 128;
const QUEUED_CHECK_BYTES: usize = 64 << 20;
/// A producer can send for minutes before it opens its stream. Its topics are kept until then.
const STREAMLESS_LIFE: Duration = Duration::from_secs(600);
const UPDATES_PER_BATCH: usize = 16;

pub struct Producers {
    state: Mutex<State>,
    check_bytes: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    sessions: HashMap<String, Session>,
    feeds: Vec<Weak<Changed>>,
    last_stream: u64,
    swept: Option<Instant>,
}

struct Session {
    topics: BTreeSet<String>,
    stream: Option<(u64, mpsc::Sender<Handover>)>,
    seen: Instant,
}

#[derive(Default)]
struct Changed {
    clients: Mutex<HashSet<String>>,
    wake: Notify,
}

impl State {
    fn session(&mut self, client_id: &str) -> Option<&mut Session> {
        let seen = Instant::now();
        if !self.sessions.contains_key(client_id) {
            if self
                .swept
                .is_none_or(|at| seen - at > Duration::from_secs(1))
            {
                self.swept = Some(seen);
                let alive = |s: &Session| s.stream.is_some() || seen - s.seen < STREAMLESS_LIFE;
                self.sessions.retain(|_, session| alive(session));
            }
            if self.sessions.len() >= MAX_SESSIONS {
                return None;
            }
            let (topics, stream) = (BTreeSet::new(), None);
            let session = Session {
                topics,
                stream,
                seen,
            };
            self.sessions.insert(client_id.to_owned(), session);
        }
        let session = self.sessions.get_mut(client_id)?;
        session.seen = seen;
        Some(session)
    }

    fn announce(&mut self, client_id: &str) {
        self.feeds.retain(|feed| {
            let Some(feed) = feed.upgrade() else {
                return false;
            };
            feed.clients.lock().insert(client_id.to_owned());
            feed.wake.notify_one();
            true
        });
    }
}

impl Producers {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            check_bytes: Arc::new(Semaphore::new(QUEUED_CHECK_BYTES)),
        })
    }

    /// Replaces any earlier stream of this client. None if the node has too many sessions.
    pub(crate) fn open_stream(self: &Arc<Self>, client_id: &str) -> Option<ProducerStream> {
        let (sender, checks) = mpsc::channel(QUEUED_CHECKS_PER_STREAM);
        let mut state = self.state.lock();
        state.last_stream += 1;
        let number = state.last_stream;
        state.session(client_id)?.stream = Some((number, sender));
        state.announce(client_id);
        Some(ProducerStream {
            producers: self.clone(),
            client_id: client_id.to_owned(),
            number,
            checks,
        })
    }

    /// Notes a topic that the client declared, or sent a half to.
    pub(crate) fn add_topic(&self, client_id: &str, topic: &str) {
        let mut state = self.state.lock();
        if let Some(session) = state.session(client_id)
            && !session.topics.contains(topic)
            && session.topics.len() < MAX_TOPICS_PER_PRODUCER
        {
            session.topics.insert(topic.to_owned());
            if session.stream.is_some() {
                state.announce(client_id);
            }
        }
    }

    pub(crate) fn heartbeat(&self, client_id: &str) {
        if let Some(session) = self.state.lock().sessions.get_mut(client_id) {
            session.seen = Instant::now();
        }
    }

    /// The client is shutting down, and would answer no more checks.
    pub(crate) fn leave(&self, client_id: &str) {
        let mut state = self.state.lock();
        if let Some(session) = state.sessions.get_mut(client_id) {
            session.topics.clear();
            if session.stream.is_some() {
                state.announce(client_id);
            }
        }
    }

    /// A feed for one shard. It starts with every producer that is connected now.
    pub fn feed(self: &Arc<Self>) -> ProducerFeed {
        let changed = Arc::new(Changed::default());
        let mut state = self.state.lock();
        let connected = state.sessions.iter().filter(|(_, s)| s.stream.is_some());
        *changed.clients.lock() = connected.map(|(id, _)| id.clone()).collect();
        state.feeds.push(Arc::downgrade(&changed));
        ProducerFeed {
            producers: self.clone(),
            changed,
        }
    }

    /// Queues a check for its producer's stream. `receipts` hears once whether the stream took it,
    /// so that channel holds no more than the checks that the shard has outstanding.
    pub fn deliver(&self, check: Check, receipts: &mpsc::UnboundedSender<CheckReceipt>) {
        let bytes = check.encoded_len() as u32;
        let room = self.check_bytes.clone().try_acquire_many_owned(bytes).ok();
        let state = self.state.lock();
        let session = state.sessions.get(&check.client_id);
        let stream = session.and_then(|session| session.stream.as_ref());
        let handover = Handover {
            check,
            taken: false,
            receipts: receipts.clone(),
            room,
        };
        if let Some((_, stream)) = stream.filter(|_| handover.room.is_some()) {
            let _ = stream.try_send(handover);
        }
    }
}

/// A check on its way to a stream. However it ends, the shard is told.
struct Handover {
    check: Check,
    taken: bool,
    receipts: mpsc::UnboundedSender<CheckReceipt>,
    room: Option<OwnedSemaphorePermit>,
}

impl Drop for Handover {
    fn drop(&mut self) {
        let _ = self.receipts.send(CheckReceipt {
            token: self.check.token,
            handed_over: self.taken,
        });
    }
}

/// A client's open stream. Dropping it takes the client out of every shard's rotation.
pub(crate) struct ProducerStream {
    producers: Arc<Producers>,
    pub client_id: String,
    number: u64,
    checks: mpsc::Receiver<Handover>,
}

impl ProducerStream {
    /// The check counts from here on. None once a newer stream has replaced this one.
    pub async fn next_check(&mut self) -> Option<Check> {
        let mut handover = self.checks.recv().await?;
        handover.taken = true;
        let token = handover.check.token;
        let spent = Check {
            token,
            ..Check::default()
        };
        Some(std::mem::replace(&mut handover.check, spent))
    }
}

impl Drop for ProducerStream {
    fn drop(&mut self) {
        let mut state = self.producers.state.lock();
        let Some(session) = state.sessions.get_mut(&self.client_id) else {
            return;
        };
        if session.stream.take_if(|(n, _)| *n == self.number).is_some() {
            session.seen = Instant::now();
            if session.topics.is_empty() {
                state.sessions.remove(&self.client_id);
            }
            state.announce(&self.client_id);
        }
    }
}

/// Tells one shard which producers have changed. Changes to one producer merge while they wait.
pub struct ProducerFeed {
    producers: Arc<Producers>,
    changed: Arc<Changed>,
}

impl ProducerFeed {
    /// Safe to cancel.
    pub async fn next(&self) -> Vec<ProducerUpdate> {
        loop {
            let updates = self.take();
            if !updates.is_empty() {
                return updates;
            }
            self.changed.wake.notified().await;
        }
    }

    fn take(&self) -> Vec<ProducerUpdate> {
        let clients: Vec<_> = {
            let mut clients = self.changed.clients.lock();
            clients
                .extract_if(|_| true)
                .take(UPDATES_PER_BATCH)
                .collect()
        };
        let update = |client_id: String| {
            let state = self.producers.state.lock();
            let session = state.sessions.get(&client_id);
            let connected = session.and_then(|s| Some((s.stream.as_ref()?.0, &s.topics)));
            let (stream, topics) = connected
                .map(|(stream, topics)| (stream, topics.iter().cloned().collect()))
                .unwrap_or_default();
            ProducerUpdate {
                client_id,
                stream,
                topics,
            }
        };
        clients.into_iter().map(update).collect()
    }
}
