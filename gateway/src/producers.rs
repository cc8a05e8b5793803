//! The producers whose streams this node holds, and what each can be asked about.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use halfmq_config::users::Right;
use halfmq_protocol::cluster::{Check, CheckReceipt, Member, ProducerUpdate};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

use crate::auth::{Need, PUBLISH, Pass};
use crate::wire::{InTransit, Wire};

const MAX_SESSIONS: usize = 65_536;
const MAX_TOPICS_PER_PRODUCER: usize = 1024;
const QUEUED_CHECKS_PER_STREAM: usize = 128;
/// Room for the largest check. One stuck stream must not use up the room of the others.
const QUEUED_CHECK_BYTES_PER_STREAM: usize = 5 << 20;
const QUEUED_CHECK_BYTES: usize = 128 << 20;
/// Client ids can collide, and some clients open brief streams beside their lasting one.
const MAX_STREAMS_PER_CLIENT: usize = 16;
/// A producer can send for minutes before it opens its stream. Its topics are kept until then.
const STREAMLESS_LIFE: Duration = Duration::from_secs(600);
/// A classic producer stays in a group for this long after its last half or heartbeat for it.
const GROUP_LIFE: Duration = Duration::from_secs(120);
/// A heartbeat that lacks a group may be older than a half that has just come.
const HEARTBEAT_LAG: Duration = Duration::from_secs(5);
const UPDATES_PER_BATCH: usize = 16;

pub struct Producers {
    /// The only shard that may ask classic producers: they answer the address that asked.
    home: u32,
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
    /// A classic producer's, each with when it last spoke of it.
    groups: BTreeMap<String, Instant>,
    identity: Option<Member>,
    /// The last is the newest, and gets the checks.
    streams: Vec<Outlet>,
    seen: Instant,
}

impl Session {
    fn is_connected(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Returns whether the group is new.
    fn mention(&mut self, group: &str, now: Instant) -> bool {
        if let Some(mentioned) = self.groups.get_mut(group) {
            *mentioned = now;
            return false;
        }
        self.groups.len() < MAX_TOPICS_PER_PRODUCER
            && self.groups.insert(group.to_owned(), now).is_none()
    }

    /// Returns whether it dropped any.
    fn drop_groups(&mut self, now: Instant, life: Duration) -> bool {
        self.groups
            .extract_if(.., |_, mentioned| now - *mentioned > life)
            .count()
            > 0
    }
}

struct Outlet {
    number: u64,
    pass: Pass,
    /// Boxed, as an empty channel has room for 32.
    checks: mpsc::Sender<Box<Handover>>,
    bytes: Arc<Semaphore>,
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
                let alive = |s: &Session| s.is_connected() || seen - s.seen < STREAMLESS_LIFE;
                self.sessions.retain(|_, session| alive(session));
            }
            if self.sessions.len() >= MAX_SESSIONS {
                return None;
            }
            let session = Session {
                topics: BTreeSet::new(),
                groups: BTreeMap::new(),
                identity: None,
                streams: Vec::new(),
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
    pub(crate) fn new(home: u32) -> Arc<Self> {
        Arc::new(Self {
            home,
            state: Mutex::default(),
            check_bytes: Arc::new(Semaphore::new(QUEUED_CHECK_BYTES)),
        })
    }

    /// None if the node has too many sessions.
    pub(crate) fn open_stream(
        self: &Arc<Self>,
        client_id: &str,
        pass: Pass,
        wire: Wire,
    ) -> Option<ProducerStream> {
        let (sender, checks) = mpsc::channel(QUEUED_CHECKS_PER_STREAM);
        let mut state = self.state.lock();
        state.last_stream += 1;
        let number = state.last_stream;
        let streams = &mut state.session(client_id)?.streams;
        if streams.len() == MAX_STREAMS_PER_CLIENT {
            streams.remove(0);
        }
        streams.push(Outlet {
            number,
            pass,
            checks: sender,
            bytes: Arc::new(Semaphore::new(QUEUED_CHECK_BYTES_PER_STREAM)),
        });
        state.announce(client_id);
        Some(ProducerStream {
            producers: self.clone(),
            client_id: client_id.to_owned(),
            number,
            checks,
            in_transit: InTransit::on(wire),
        })
    }

    /// For a classic connection, which shows whose it is only with a request.
    pub(crate) fn set_pass(&self, client_id: &str, pass: &Pass) {
        self.edit_groups(client_id, |session, _| {
            (session.streams.iter_mut()).for_each(|outlet| outlet.pass = pass.clone());
            !session.groups.is_empty()
        });
    }

    /// Tells the shards again what each producer may be asked about.
    pub(crate) fn announce_rights(&self) {
        let mut state = self.state.lock();
        let connected = state.sessions.iter().filter(|(_, it)| it.is_connected());
        for client_id in Vec::from_iter(connected.map(|(id, _)| id.clone())) {
            state.announce(&client_id);
        }
    }

    /// Notes a topic that the client declared, or sent a half to.
    pub(crate) fn add_topic(&self, client_id: &str, topic: &str) {
        let mut state = self.state.lock();
        if let Some(session) = state.session(client_id)
            && !session.topics.contains(topic)
            && session.topics.len() < MAX_TOPICS_PER_PRODUCER
        {
            session.topics.insert(topic.to_owned());
            if session.is_connected() {
                state.announce(client_id);
            }
        }
    }

    pub(crate) fn add_group(&self, client_id: &str, group: &str) {
        self.edit_groups(client_id, |session, now| session.mention(group, now));
    }

    pub(crate) fn remove_group(&self, client_id: &str, group: &str) {
        self.edit_groups(client_id, |session, _| {
            session.groups.remove(group).is_some()
        });
    }

    pub(crate) fn expire_groups(&self, client_id: &str) {
        self.edit_groups(client_id, |session, now| {
            session.drop_groups(now, GROUP_LIFE)
        });
    }

    /// Notes a classic producer's heartbeat.
    pub(crate) fn declare_groups(
        &self,
        client_id: &str,
        identity: &Member,
        groups: impl Iterator<Item = String>,
    ) {
        self.edit_groups(client_id, |session, now| {
            let is_new = session.identity.replace(identity.clone()).as_ref() != Some(identity);
            let has_more = groups.fold(false, |any, group| session.mention(&group, now) | any);
            session.drop_groups(now, HEARTBEAT_LAG) | has_more | is_new
        });
    }

    /// `edit` returns whether the shard needs to hear of it.
    fn edit_groups(&self, client_id: &str, edit: impl FnOnce(&mut Session, Instant) -> bool) {
        let mut state = self.state.lock();
        if (state.sessions.get_mut(client_id)).is_some_and(|session| edit(session, Instant::now()))
        {
            state.announce(client_id);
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
            if session.is_connected() {
                state.announce(client_id);
            }
        }
    }

    /// A feed for one shard. It starts with every producer that is connected now.
    pub fn feed(self: &Arc<Self>, shard: u32) -> ProducerFeed {
        let changed = Arc::new(Changed::default());
        let mut state = self.state.lock();
        let connected = state.sessions.iter().filter(|(_, s)| s.is_connected());
        *changed.clients.lock() = connected.map(|(id, _)| id.clone()).collect();
        state.feeds.push(Arc::downgrade(&changed));
        ProducerFeed {
            producers: self.clone(),
            is_home: shard == self.home,
            changed,
        }
    }

    /// Queues a check for its producer's stream. `receipts` hears once whether the stream took it,
    /// so that channel holds no more than the checks that the shard has outstanding.
    pub fn deliver(&self, check: Check, receipts: &mpsc::UnboundedSender<CheckReceipt>) {
        let bytes = check.encoded_len() as u32;
        let take = |room: &Arc<Semaphore>| room.clone().try_acquire_many_owned(bytes).ok();
        let state = self.state.lock();
        let session = state.sessions.get(&check.client_id);
        let outlet = session.and_then(|session| session.streams.last());
        let handover = Handover {
            check,
            taken: false,
            receipts: receipts.clone(),
            room: outlet.and_then(|outlet| Some([take(&outlet.bytes)?, take(&self.check_bytes)?])),
        };
        if let Some(outlet) = outlet.filter(|_| handover.room.is_some()) {
            let _ = outlet.checks.try_send(Box::new(handover));
        }
    }
}

/// A check on its way to a stream. However it ends, the shard is told.
struct Handover {
    check: Check,
    taken: bool,
    receipts: mpsc::UnboundedSender<CheckReceipt>,
    room: Option<[OwnedSemaphorePermit; 2]>,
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
    checks: mpsc::Receiver<Box<Handover>>,
    in_transit: InTransit,
}

impl ProducerStream {
    /// The check counts from here on. None once newer streams have displaced this one.
    pub async fn next_check(&mut self) -> Option<Check> {
        let mut handover = self.checks.recv().await?;
        // The shard may have ordered it before it heard that the right had gone, and it cannot know
        // that the connection has stalled.
        while !(self.may_be_asked_about(&handover.check.topic)
            && self.in_transit.admit(&handover.check.transaction_id))
        {
            drop(handover);
            handover = self.checks.recv().await?;
        }
        handover.taken = true;
        let token = handover.check.token;
        let spent = Check {
            token,
            ..Check::default()
        };
        Some(std::mem::replace(&mut handover.check, spent))
    }

    fn may_be_asked_about(&self, topic: &str) -> bool {
        let state = self.producers.state.lock();
        let session = state.sessions.get(&self.client_id);
        let own = session.and_then(|it| it.streams.iter().find(|it| it.number == self.number));
        own.is_some_and(|outlet| outlet.pass.rights().meet(Need::Topic(PUBLISH, topic)))
    }
}

impl Drop for ProducerStream {
    fn drop(&mut self) {
        let mut state = self.producers.state.lock();
        let Some(session) = state.sessions.get_mut(&self.client_id) else {
            return;
        };
        session
            .streams
            .retain(|outlet| outlet.number != self.number);
        session.seen = Instant::now();
        if !session.is_connected() && session.topics.is_empty() {
            state.sessions.remove(&self.client_id);
        }
        state.announce(&self.client_id);
    }
}

/// Tells one shard which producers have changed. Changes to one producer merge while they wait.
pub struct ProducerFeed {
    producers: Arc<Producers>,
    is_home: bool,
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
            let session = state
                .sessions
                .get(&client_id)
                .filter(|it| it.is_connected());
            let classic = session.filter(|_| self.is_home);
            let outlet = session.and_then(|it| it.streams.last());
            ProducerUpdate {
                stream: outlet.map_or(0, |it| it.number),
                scope: outlet.and_then(|it| it.pass.rights().scope(Right::Publish)),
                topics: session
                    .iter()
                    .flat_map(|it| it.topics.iter().cloned())
                    .collect(),
                producer_groups: classic
                    .iter()
                    .flat_map(|it| it.groups.keys().cloned())
                    .collect(),
                identity: classic.and_then(|it| it.identity.clone()),
                client_id,
            }
        };
        clients.into_iter().map(update).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use halfmq_protocol::record;

    use super::*;

    /// Offers a check, and returns whether the node queued it.
    fn offer(producers: &Producers, client_id: &str, body_bytes: usize) -> bool {
        let check = Check {
            client_id: client_id.into(),
            message: Some(record::Message {
                body: vec![0; body_bytes].into(),
                ..record::Message::default()
            }),
            ..Check::default()
        };
        let (receipts, mut refusals) = mpsc::unbounded_channel();
        producers.deliver(check, &receipts);
        refusals.try_recv().is_err()
    }

    #[test]
    fn a_stuck_stream_leaves_room_for_the_others() {
        let producers = Producers::new(0);
        let _streams = ["stuck", "healthy"]
            .map(|id| producers.open_stream(id, Pass::TRUSTED, Wire::default()));
        let queued = (0..64).filter(|_| offer(&producers, "stuck", 4 << 20));
        assert_eq!(queued.count(), 1);
        assert!(offer(&producers, "healthy", 4 << 20));
    }

    #[test]
    fn checks_return_to_a_lasting_stream_when_a_brief_one_closes() {
        let producers = Producers::new(0);
        let mut lasting = producers
            .open_stream("p", Pass::TRUSTED, Wire::default())
            .unwrap();
        producers.add_topic("p", "orders");
        drop(producers.open_stream("p", Pass::TRUSTED, Wire::default()));
        assert_eq!(producers.feed(0).take()[0].topics, ["orders"]);
        assert!(offer(&producers, "p", 1));
        assert!(lasting.next_check().now_or_never().flatten().is_some());
    }
}
