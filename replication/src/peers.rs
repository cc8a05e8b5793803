//! Where the shard's other replicas are, and how they are doing.
//!
//! Addresses come from the nameservers and from the replicas that call. Every one is asked for its
//! report a few times a second, so what is known here does not depend on a nameserver staying up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use halfmq_protocol::replica::{Report, Request, reply, request};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior};

use crate::network::{Lane, ask};
use crate::options::ReplicaOptions;
use crate::replica::Replica;

const MAX_ADDRESSES: usize = 64;
const MAX_ADDRESS_BYTES: usize = 300;

pub(crate) struct Peers {
    known: Mutex<BTreeMap<String, Known>>,
    discovered: Notify,
    lease: Duration,
}

struct Known {
    mentioned: Instant,
    /// Its last answer, with the address that it was reached at. The time is that of the question,
    /// so the answer is no older.
    answered: Option<(Instant, Report)>,
}

impl Peers {
    pub fn new(options: &ReplicaOptions) -> Self {
        Self {
            known: Mutex::default(),
            discovered: Notify::new(),
            lease: options.lease(),
        }
    }

    pub fn discover(&self, address: &str) {
        let (mut known, mentioned) = (self.known.lock(), Instant::now());
        if let Some(peer) = known.get_mut(address) {
            peer.mentioned = mentioned;
        } else if known.len() < MAX_ADDRESSES && (1..=MAX_ADDRESS_BYTES).contains(&address.len()) {
            let answered = None;
            known.insert(
                address.to_owned(),
                Known {
                    mentioned,
                    answered,
                },
            );
            self.discovered.notify_one();
        }
    }

    /// The reports of the replicas that have answered since `time`.
    pub fn heard_since(&self, time: Instant) -> Vec<Report> {
        let known = self.known.lock();
        let answers = known.values().filter_map(|peer| peer.answered.as_ref());
        let recent = answers.filter(|(at, _)| *at >= time);
        recent.map(|(_, report)| report.clone()).collect()
    }

    /// The reports of the replicas that answer.
    pub fn alive(&self) -> Vec<Report> {
        let now = Instant::now();
        self.heard_since(now.checked_sub(2 * self.lease).unwrap_or(now))
    }

    /// The system clock of each replica that answers, as it should be by now.
    fn wall_clocks_ms(&self) -> Vec<u64> {
        let known = self.known.lock();
        let answers = known.values().filter_map(|peer| peer.answered.as_ref());
        let clocks = answers
            .filter(|(at, _)| at.elapsed() < 10 * self.lease)
            .map(|(at, report)| {
                (
                    report.replica,
                    report
                        .wall_ms
                        .saturating_add(at.elapsed().as_millis() as u64),
                )
            });
        BTreeMap::from_iter(clocks).into_values().collect()
    }

    /// Where this node answered last.
    pub fn address_of(&self, node_id: u64) -> Option<String> {
        let known = self.known.lock();
        let answers = known.values().filter_map(|peer| peer.answered.as_ref());
        let its_own = answers.filter(|(_, report)| report.node_id == node_id);
        let latest = its_own.max_by_key(|(at, _)| *at);
        latest.map(|(_, report)| report.address.clone())
    }

    fn record(&self, address: &str, asked: Instant, report: Option<Report>) {
        if let Some(peer) = self.known.lock().get_mut(address) {
            let address = address.to_owned();
            peer.answered = report.map(|report| (asked, Report { address, ..report }));
        }
    }

    /// Forgets silent addresses, but never the last one of a wanted replica.
    fn addresses(&self, wanted_replicas: u32) -> Vec<String> {
        let mut known = self.known.lock();
        let mut latest = BTreeMap::new();
        for (at, report) in known.values().filter_map(|peer| peer.answered.as_ref()) {
            let latest = latest.entry(report.replica).or_insert(*at);
            *latest = (*latest).max(*at);
        }
        let is_recent = |at: Instant| at.elapsed() < 10 * self.lease;
        known.retain(|_, peer| {
            let is_useful = |(at, report): &(Instant, Report)| {
                is_recent(*at)
                    || (report.replica < wanted_replicas && latest[&report.replica] == *at)
            };
            is_recent(peer.mentioned) || peer.answered.as_ref().is_some_and(is_useful)
        });
        known.keys().cloned().collect()
    }
}

/// Exchanges reports with every known address. A silent one holds up no other.
pub(crate) async fn survey(replica: Arc<Replica>) {
    let (options, peers) = (&replica.context.options, &replica.context.peers);
    let Some(transport) = &options.transport else {
        return;
    };
    let mut ticks = tokio::time::interval(2 * options.heartbeat);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut calls = FuturesUnordered::<BoxFuture<'_, (String, _)>>::new();
    let mut asked = HashMap::new();
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            () = peers.discovered.notified() => {}
            Some((address, reply)) = calls.next() => {
                if let (Some(at), Ok(reply::Kind::Report(report))) = (asked.remove(&address), reply) {
                    // The address may be its own, or have passed to a pod of another shard.
                    let is_peer = (&report.cluster, report.shard) == (&options.cluster, options.shard)
                        && report.node_id != replica.node_id();
                    peers.record(&address, at, is_peer.then_some(report));
                    options.clock.compare(peers.wall_clocks_ms());
                }
                continue;
            }
        }
        let request = Request {
            kind: Some(request::Kind::Survey(replica.report())),
            ..Request::default()
        };
        for address in peers.addresses(replica.context.wanted_replicas()) {
            if !asked.contains_key(&address) {
                asked.insert(address.clone(), Instant::now());
                let reply = ask(
                    &**transport,
                    &address,
                    Lane::Raft,
                    request.clone(),
                    options.lease(),
                );
                calls.push(Box::pin(async move { (address, reply.await) }));
            }
        }
    }
}
