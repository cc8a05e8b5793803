//! What a node knows of one connection.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Instant;

use halfmq_protocol::cluster::Failure;
use halfmq_remoting::{Frame, OffsetId, code};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Remoting;
use crate::auth::Pass;
use crate::producers::ProducerStream;
use crate::wire::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Nameserver,
    Broker,
}

#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub port: Port,
    /// It came by `listen.remotingOutside`.
    pub is_outside: bool,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

pub(crate) struct Session {
    pub(super) node: Arc<Remoting>,
    pub(super) ends: Ends,
    pub(super) number: u64,
    /// Names it as a producer. Sends carry no client id, and may come before any heartbeat.
    pub(super) name: String,
    pub(super) state: Mutex<State>,
    pub(super) news: Notify,
    /// No more requests will come. It ends the pulls that wait, and nothing else.
    pub ended: CancellationToken,
}

#[derive(Default)]
pub(super) struct State {
    /// Of its latest request, other than an admin one.
    pub pass: Option<Pass>,
    /// The topics of each consumer group in its latest heartbeat.
    pub subscribed: HashMap<String, Vec<String>>,
    /// As its latest heartbeat said.
    pub client_id: Option<String>,
    /// The consumer groups that it has joined, each with the client id that it used.
    pub joined: BTreeMap<String, String>,
    /// Those of them whose members have changed since it was last told.
    pub changed: BTreeSet<String>,
    /// The topics that it has sent to, with their queue counts.
    pub topics: HashMap<String, u32>,
    /// When a topic last could not be opened for lack of a leader.
    pub shard_away: Option<(Instant, Failure)>,
}

/// Any other address is given as 0.0.0.0, since not every client can read one.
fn as_v4(ip: IpAddr, port: u16) -> SocketAddrV4 {
    match ip.to_canonical() {
        IpAddr::V4(ip) => SocketAddrV4::new(ip, port),
        IpAddr::V6(_) => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port),
    }
}

impl Remoting {
    /// On a broker port, also the stream of its checks, unless the node has too many.
    pub fn open(
        self: &Arc<Self>,
        ends: Ends,
        wire: Wire,
    ) -> (Arc<Session>, Option<ProducerStream>) {
        let number = fastrand::u64(..);
        let session = Arc::new(Session {
            node: self.clone(),
            ends,
            number,
            name: format!("{}#{:04x}", ends.peer, number as u16),
            state: Mutex::default(),
            news: Notify::new(),
            ended: self.gateway.draining.child_token(),
        });
        if ends.port == Port::Nameserver {
            return (session, None);
        }
        self.sessions
            .lock()
            .insert(number, Arc::downgrade(&session));
        // It is in no producer group until a request has given it a pass of its own.
        let checks = (self.gateway.producers).open_stream(&session.name, Pass::TRUSTED, wire);
        (session, checks)
    }

    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions
            .lock()
            .values()
            .filter_map(|it| it.upgrade())
            .collect()
    }
}

impl Session {
    pub(super) fn offset_id(&self, locator: u64) -> OffsetId {
        let own = || as_v4(self.ends.local.ip(), self.node.broker_port.unwrap_or(0));
        OffsetId {
            host: self.node.store_host.get().unwrap_or_else(own),
            offset: locator,
        }
    }

    /// Tells the client to share a group's queues out again. Safe to cancel.
    pub async fn next_notice(&self) -> Frame {
        loop {
            if let Some(group) = self.state.lock().changed.pop_first() {
                let notice = Frame::request(code::CONSUMERS_CHANGED).one_way();
                return notice.with("consumerGroup", group);
            }
            self.news.notified().await;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.node.sessions.lock().remove(&self.number);
    }
}
