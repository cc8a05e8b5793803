//! Who can be asked, through which gateway, and what they have been asked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use halfmq_engine::{Half, Locator, TopicId};
use halfmq_protocol::cluster::{Member, ProducerUpdate};
use halfmq_replication::Proposal;
use tokio::sync::mpsc;

use crate::shard::access::is_within;

/// The unanswered checks that one producer may have. Each shard has an equal share.
pub const SLOTS_PER_PRODUCER: usize = 64;
/// Silence is how Java says "unknown", but also how a stuck producer behaves. Freeing its slots
/// slowly keeps a stuck one from using up the checks of a whole backlog.
pub const SILENCE_FREES_SLOT_MS: u64 = 20_000;
/// How long a producer is left alone after its gateway could not hand it a check. It doubles
/// while that goes on, as each try reads the bodies again and keeps them from other producers.
const REST_MS: u64 = 200;
const MAX_REST_MS: u64 = 3200;
/// Checks that are ordered and not yet logged, which also bounds each gateway's queue of orders.
const MAX_BUSY: usize = 4096;

/// Who can be asked about a half: its classic producer group, or else its topic's gRPC producers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Audience {
    Topic(String),
    Group(String),
}

impl Audience {
    pub fn of(topic: &str, producer_group: &str) -> Self {
        match producer_group {
            "" => Self::Topic(topic.to_owned()),
            group => Self::Group(group.to_owned()),
        }
    }

    fn includes(&self, stream: &ProducerUpdate) -> bool {
        match self {
            Self::Topic(topic) => stream.topics.contains(topic),
            Self::Group(group) => stream.producer_groups.contains(group),
        }
    }
}

pub(super) struct Order {
    pub token: u64,
    pub client_id: String,
    pub topic: String,
    pub transaction: Locator,
    /// From 1.
    pub number: u32,
    pub queue: u16,
    pub resends: u16,
}

#[derive(Default)]
struct Producer {
    share: usize,
    /// By gateway. A client may hold a stream to several nodes.
    streams: BTreeMap<u64, Box<ProducerUpdate>>,
    /// The unanswered checks, oldest first, with their times and topics.
    slots: VecDeque<(Locator, u64, TopicId)>,
    resting_until_ms: u64,
    /// The length of the latest rest, or 0 if it has taken a check since.
    rest_ms: u64,
    /// When each of its streams, by gateway, last failed to take a check.
    refused_ms: BTreeMap<u64, u64>,
}

impl Producer {
    fn note_refusal(&mut self, gateway: u64, now_ms: u64) {
        if self.streams.contains_key(&gateway) {
            self.refused_ms.insert(gateway, now_ms);
        }
        // The checks of one round are refused together.
        if now_ms >= self.resting_until_ms {
            self.rest_ms = (2 * self.rest_ms).clamp(REST_MS, MAX_REST_MS);
            self.resting_until_ms = now_ms + self.rest_ms;
        }
    }

    fn free_slots(&self, now_ms: u64) -> usize {
        match now_ms < self.resting_until_ms {
            true => 0,
            false => self.share.saturating_sub(self.slots.len()),
        }
    }

    fn audiences(&self) -> impl Iterator<Item = Audience> {
        self.streams.values().flat_map(|stream| {
            let groups = stream.producer_groups.iter().cloned().map(Audience::Group);
            groups.chain(stream.topics.iter().cloned().map(Audience::Topic))
        })
    }

    /// The one on which it may be asked about this topic. The newest is the likeliest to be alive,
    /// unless it has refused a check more lately than another.
    fn gateway_for(&self, audience: &Audience, topic: &str) -> Option<u64> {
        let streams = self.streams.iter().rev().filter(|(_, stream)| {
            // An only stream is what has put the producer in the audience.
            (self.streams.len() == 1 || audience.includes(stream))
                && is_within(stream.scope.as_ref(), topic)
        });
        let gateways = streams.map(|(gateway, _)| *gateway);
        gateways.min_by_key(|gateway| self.refused_ms.get(gateway))
    }

    fn identity(&self) -> Option<&Member> {
        self.streams.values().find_map(|it| it.identity.as_ref())
    }
}

/// A check whose gateway has not yet said what became of it.
struct Ordered {
    gateway: u64,
    client_id: String,
    transaction: Locator,
    at_ms: u64,
}

#[derive(Default)]
pub(super) struct Roster {
    /// This shard's share of each producer's slots.
    share: usize,
    gateways: HashMap<u64, mpsc::Sender<Order>>,
    producers: HashMap<String, Producer>,
    by_audience: HashMap<Audience, BTreeSet<String>>,
    ordered: BTreeMap<u64, Ordered>,
    last_token: u64,
    /// Transactions with a check that is ordered, or being logged.
    pub busy: HashSet<Locator>,
    pub logging: Vec<(Locator, Proposal)>,
    /// The topic of each check that has been given up on since the last round.
    pub silences: Vec<TopicId>,
    /// Whether a producer has come or changed since the last round.
    pub has_news: bool,
}

impl Roster {
    pub fn new(shards: u32) -> Self {
        let mut roster = Self::default();
        roster.share_among(shards);
        roster
    }

    pub fn share_among(&mut self, shards: u32) {
        let share = (SLOTS_PER_PRODUCER / shards as usize).max(1);
        if std::mem::replace(&mut self.share, share) != share {
            self.producers.values_mut().for_each(|it| it.share = share);
        }
    }

    pub fn add_gateway(&mut self) -> (u64, mpsc::Receiver<Order>) {
        let (orders, queue) = mpsc::channel(MAX_BUSY);
        self.last_token += 1;
        self.gateways.insert(self.last_token, orders);
        (self.last_token, queue)
    }

    pub fn remove_gateway(&mut self, gateway: u64) {
        self.gateways.remove(&gateway);
        let held = self.producers.iter();
        let held = held.filter(|(_, producer)| producer.streams.contains_key(&gateway));
        for client_id in Vec::from_iter(held.map(|(client_id, _)| client_id.clone())) {
            let gone = ProducerUpdate {
                client_id,
                ..ProducerUpdate::default()
            };
            self.update(gateway, gone);
        }
        self.abandon(|order| order.gateway == gateway);
    }

    pub fn update(&mut self, gateway: u64, update: ProducerUpdate) {
        let client_id = update.client_id.clone();
        let mut producer = self.producers.remove(&client_id).unwrap_or_default();
        producer.share = self.share;
        for audience in producer.audiences() {
            if let Some(clients) = self.by_audience.get_mut(&audience)
                && clients.remove(&client_id)
                && clients.is_empty()
            {
                self.by_audience.remove(&audience);
            }
        }
        let old = producer.streams.remove(&gateway);
        if old.as_ref().is_none_or(|old| old.stream != update.stream) {
            // A new stream owes nothing for the last one's refusals.
            producer.refused_ms.remove(&gateway);
            (producer.rest_ms, producer.resting_until_ms) = (0, 0);
        }
        if old.is_some_and(|old| old.stream != update.stream) {
            // What was asked on a closed stream will not be answered.
            self.silences
                .extend(producer.slots.drain(..).map(|it| it.2));
        }
        if !(update.topics.is_empty() && update.producer_groups.is_empty()) {
            producer.streams.insert(gateway, Box::new(update));
            self.has_news = true;
        }
        for audience in producer.audiences() {
            let clients = self.by_audience.entry(audience).or_default();
            clients.insert(client_id.clone());
        }
        if producer.streams.is_empty() {
            self.silences.extend(producer.slots.iter().map(|it| it.2));
        } else {
            self.producers.insert(client_id, producer);
        }
    }

    /// Whether any connected producer may be asked about this topic, now or once it has a slot.
    pub fn can_ask(&self, audience: &Audience, topic: &str) -> bool {
        let mut clients = self.by_audience.get(audience).into_iter().flatten();
        clients.any(|id| self.producers[id].gateway_for(audience, topic).is_some())
    }

    /// How many more checks about this topic these producers can take now.
    pub fn free_slots(&self, audience: &Audience, topic: &str, now_ms: u64) -> usize {
        let clients = self.by_audience.get(audience).into_iter().flatten();
        let producers = clients.map(|client_id| &self.producers[client_id]);
        let permitted = producers.filter(|it| it.gateway_for(audience, topic).is_some());
        let free = permitted.map(|producer| producer.free_slots(now_ms));
        free.sum::<usize>().min(MAX_BUSY - self.busy.len())
    }

    /// Asks the sender first, and moves on by one producer for each check that met silence.
    /// A producer without a free slot is passed over.
    pub fn order(&mut self, transaction: Locator, topic: &str, half: &Half, now_ms: u64) -> bool {
        let audience = Audience::of(topic, &half.producer_group);
        let clients = self.by_audience.get(&audience).into_iter().flatten();
        let clients = Vec::from_iter(clients.filter_map(|client_id| {
            let gateway = self.producers[client_id].gateway_for(&audience, topic)?;
            Some((client_id, gateway))
        }));
        if clients.is_empty() {
            return false;
        }
        let sender = clients.iter().position(|&(client_id, _)| {
            let identity = self.producers[client_id].identity();
            *client_id == half.sender || identity.is_some_and(|it| it.client_id == half.sender)
        });
        let first = sender.unwrap_or(half.id_hash as usize % clients.len());
        let turn = (first + usize::from(half.silences())) % clients.len();
        for &(client_id, gateway) in clients.iter().cycle().skip(turn).take(clients.len()) {
            let producer = self.producers.get_mut(client_id);
            let Some(producer) = producer.filter(|it| it.free_slots(now_ms) > 0) else {
                continue;
            };
            self.last_token += 1;
            let order = Order {
                token: self.last_token,
                client_id: client_id.clone(),
                topic: topic.to_owned(),
                transaction,
                number: u32::from(half.checks) + 1,
                queue: half.envelope.queue,
                resends: half.resends,
            };
            if self.gateways[&gateway].try_send(order).is_ok() {
                producer
                    .slots
                    .push_back((transaction, now_ms, half.envelope.topic));
                self.busy.insert(transaction);
                let ordered = Ordered {
                    gateway,
                    client_id: client_id.clone(),
                    transaction,
                    at_ms: now_ms,
                };
                self.ordered.insert(self.last_token, ordered);
                return true;
            }
        }
        false
    }

    /// Closes an order. If the check counts, and must now be logged, returns its transaction and
    /// the name that its recipient goes by.
    pub fn receipt(
        &mut self,
        token: u64,
        handed_over: bool,
        now_ms: u64,
    ) -> Option<(Locator, String)> {
        let order = self.ordered.remove(&token)?;
        if handed_over {
            if let Some(producer) = self.producers.get_mut(&order.client_id) {
                producer.rest_ms = 0;
            }
            let identity = self
                .producers
                .get(&order.client_id)
                .and_then(Producer::identity);
            let name = identity.map_or(order.client_id, |it| it.client_id.clone());
            return Some((order.transaction, name));
        }
        self.busy.remove(&order.transaction);
        self.free_slot(&order.client_id, order.transaction);
        if let Some(producer) = self.producers.get_mut(&order.client_id) {
            producer.note_refusal(order.gateway, now_ms);
        }
        None
    }

    pub fn free_slot(&mut self, client_id: &str, transaction: Locator) -> bool {
        self.producers.get_mut(client_id).is_some_and(|producer| {
            let slot = producer.slots.iter().position(|slot| slot.0 == transaction);
            slot.and_then(|slot| producer.slots.remove(slot)).is_some()
        })
    }

    /// For an answer that may have come on any connection.
    pub fn free_any_slot(&mut self, audience: &Audience, transaction: Locator) -> bool {
        let mut clients = self.by_audience.get(audience).into_iter().flatten();
        let is_asked = |id: &&String| {
            self.producers[*id]
                .slots
                .iter()
                .any(|it| it.0 == transaction)
        };
        let asked = clients.find(is_asked).cloned();
        asked.is_some_and(|client_id| self.free_slot(&client_id, transaction))
    }

    pub fn members(&self, audience: &Audience) -> Vec<Member> {
        let clients = self.by_audience.get(audience).into_iter().flatten();
        clients
            .filter_map(|id| self.producers[id].identity().cloned())
            .collect()
    }

    /// Gives up on checks that have met silence for too long, from a producer or its gateway.
    pub fn expire(&mut self, now_ms: u64) {
        let is_old = |at_ms: u64| at_ms + SILENCE_FREES_SLOT_MS <= now_ms;
        for producer in self.producers.values_mut() {
            while let Some(slot) = producer.slots.pop_front_if(|slot| is_old(slot.1)) {
                self.silences.push(slot.2);
            }
        }
        self.abandon(|order| is_old(order.at_ms));
    }

    fn abandon(&mut self, lost: impl Fn(&Ordered) -> bool) {
        for (_, order) in self.ordered.extract_if(.., |_, order| lost(order)) {
            self.busy.remove(&order.transaction);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_share_a_producers_slots() {
        let mut roster = Roster::new(1);
        let producer = ProducerUpdate {
            topics: vec!["orders".into()],
            ..ProducerUpdate::default()
        };
        roster.update(1, producer);
        let slots = |shards| {
            roster.share_among(shards);
            roster.free_slots(&Audience::of("orders", ""), "orders", 0)
        };
        assert_eq!([1, 2, 3, 64].map(slots), [64, 32, 21, 1]);
    }

    fn connect(roster: &mut Roster, gateway: u64, stream: u64) {
        let update = ProducerUpdate {
            client_id: "p".into(),
            topics: vec!["orders".into()],
            stream,
            ..ProducerUpdate::default()
        };
        roster.update(gateway, update);
    }

    /// Takes an order through its receipt. Returns its gateway, and the end of the producer's rest.
    fn offer(roster: &mut Roster, is_taken: bool, now_ms: u64) -> (u64, u64) {
        let gateway = roster.producers["p"].gateway_for(&Audience::of("orders", ""), "orders");
        let order = Ordered {
            gateway: gateway.unwrap(),
            client_id: "p".into(),
            transaction: Locator(1),
            at_ms: now_ms,
        };
        roster.ordered.insert(0, order);
        roster.receipt(0, is_taken, now_ms);
        (gateway.unwrap(), roster.producers["p"].resting_until_ms)
    }

    #[test]
    fn rests_double_until_a_check_is_taken_or_the_producer_reconnects() {
        let mut roster = Roster::new(1);
        connect(&mut roster, 1, 1);
        let times = [0, 1, 200, 600, 1400, 3000, 6200];
        let ends = times.map(|now_ms| offer(&mut roster, false, now_ms).1);
        assert_eq!(ends, [200, 200, 600, 1400, 3000, 6200, 9400]);
        offer(&mut roster, true, 10_000);
        assert_eq!(offer(&mut roster, false, 10_000).1, 10_200);
        connect(&mut roster, 1, 2);
        assert_eq!(roster.producers["p"].free_slots(10_001), 64);
    }

    #[test]
    fn a_stream_that_refuses_gives_way_to_the_producers_other_one() {
        let mut roster = Roster::new(1);
        connect(&mut roster, 1, 1);
        connect(&mut roster, 2, 1);
        let steps = [
            (true, 0),
            (false, 1),
            (true, 1000),
            (false, 1001),
            (true, 2000),
        ];
        let asked = steps.map(|(is_taken, now_ms)| offer(&mut roster, is_taken, now_ms).0);
        assert_eq!(asked, [2, 2, 1, 1, 2]);
    }
}
