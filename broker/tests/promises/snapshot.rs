//! All that clients and operators can see of a shard at one moment. Taking it writes nothing.

use std::collections::BTreeMap;

use halfmq_engine::{Command, QueueEntry, Spot, Subscription, Totals};
use halfmq_protocol::admin::{
    DescribeTopicRequest, GetTransactionRequest, ListTransactionsRequest, Topic, Transaction,
    TransactionState as State,
};
use halfmq_protocol::cluster::{Delivery, Fault, reply, request};
use halfmq_protocol::record::Message;
use prost::Message as _;

use crate::alarms;
use crate::model::{Place, Serial, TOPICS};
use crate::node::{CONSUMERS, Node, ask};

pub const LISTED: [State; 3] = [State::Pending, State::Parked, State::Conflicted];

/// The transaction ids that the shard has given out.
#[derive(Default)]
pub struct Ids(BTreeMap<Serial, String>);

impl Ids {
    pub fn get(&self, serial: Serial) -> Option<&String> {
        self.0.get(&serial)
    }

    pub fn serial(&self, id: &str) -> Option<Serial> {
        let found = self.0.iter().find(|(_, known)| *known == id);
        found.map(|(serial, _)| *serial)
    }

    /// Returns the send that began the transaction, which for a new id is `send`.
    pub fn learn(&mut self, id: &str, send: Serial) -> Serial {
        self.serial(id).unwrap_or_else(|| {
            let other = self.0.insert(send, id.to_owned());
            assert_eq!(other, None, "P4: send {send} also began transaction {id}");
            send
        })
    }
}

pub struct Delivered {
    pub place: Place,
    pub serial: Serial,
    pub message: Message,
    pub transactional: bool,
    pub receipt: String,
}

impl Delivered {
    pub fn new(topic: usize, delivery: Delivery) -> Self {
        let message = delivery.message.unwrap();
        Self {
            place: (topic, delivery.queue as usize, delivery.offset),
            serial: message.keys[0].parse().unwrap(),
            message,
            transactional: delivery.transactional,
            receipt: delivery.receipt,
        }
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub topics: Vec<Topic>,
    /// What the counters among the metrics are read from.
    pub totals: Vec<Totals>,
    pub listing: Vec<Serial>,
    pub page_size: usize,
    pub pages: Vec<usize>,
    /// Every transaction that can still be looked up.
    pub transactions: BTreeMap<Serial, Transaction>,
    /// In the order of their places.
    pub visible: Vec<Delivered>,
    /// What the consumer group could be given.
    pub receivable: Vec<Place>,
    pub alarms: Vec<Serial>,
}

impl Snapshot {
    /// Lists in pages of `page_size`, all at once or, if `filtered`, by topic and state.
    pub async fn take(node: &Node, ids: &mut Ids, page_size: usize, filtered: bool) -> Self {
        let mut snapshot = Self {
            page_size,
            ..Self::default()
        };
        for (topic, spec) in TOPICS.iter().enumerate() {
            let name = spec.name.into();
            let described = ask!(node, DescribeTopic(DescribeTopicRequest { name }) => Topic);
            snapshot.topics.push(described);
            let totals = node.leader.engine().topic_named(spec.name).unwrap().totals;
            snapshot.totals.push(totals);
            for (spot, entry) in retained(node, topic) {
                let delivered = read(node, topic, spot, entry);
                if is_receivable(node, topic, spot) {
                    snapshot.receivable.push(delivered.place);
                }
                snapshot.visible.push(delivered);
            }
            for state in LISTED.into_iter().filter(|_| filtered) {
                snapshot.list(node, ids, spec.name, state).await;
            }
        }
        if !filtered {
            snapshot.list(node, ids, "", State::Unspecified).await;
        }
        snapshot.look_up_the_rest(node, ids).await;
        let alarms = alarms::raised().into_iter();
        snapshot.alarms = alarms.map(|id| ids.serial(&id).unwrap()).collect();
        snapshot
    }

    pub fn state(&self, serial: Serial) -> Option<State> {
        self.transactions.get(&serial).map(Transaction::state)
    }

    async fn list(&mut self, node: &Node, ids: &mut Ids, topic: &str, state: State) {
        let mut list = ListTransactionsRequest {
            topic: topic.into(),
            state: state.into(),
            page_size: self.page_size as u32,
            ..ListTransactionsRequest::default()
        };
        loop {
            let page = ask!(node, ListTransactions(list.clone()) => Transactions);
            self.pages.push(page.transactions.len());
            for shown in page.transactions {
                let serial = ids.learn(&shown.id, shown.keys[0].parse().unwrap());
                self.listing.push(serial);
                let twice = self.transactions.insert(serial, shown).is_some();
                assert!(!twice, "P9: transaction {serial} is listed twice");
            }
            if page.next_page_token.is_empty() {
                return;
            }
            list.page_token = page.next_page_token;
        }
    }

    async fn look_up_the_rest(&mut self, node: &Node, ids: &Ids) {
        for (serial, id) in &ids.0 {
            if self.transactions.contains_key(serial) {
                continue;
            }
            let get = request::Kind::GetTransaction(GetTransactionRequest {
                id: id.clone(),
                with_message: false,
            });
            match node.shard.handle(get).await {
                Ok(reply::Kind::Transaction(shown)) => {
                    drop(self.transactions.insert(*serial, *shown))
                }
                Err(failure) if failure.fault() == Fault::UnknownTransaction => {}
                other => panic!("looking up transaction {serial} gave {other:?}"),
            }
        }
    }
}

/// These three ask the engine, as a receive would write to the log.
fn retained(node: &Node, topic: usize) -> Vec<(Spot, QueueEntry)> {
    let (engine, mut found) = (node.leader.engine(), Vec::new());
    let id = engine.topic_named(TOPICS[topic].name).unwrap().id;
    for queue in 0..TOPICS[topic].queues as u16 {
        let mut from = 0;
        while let page @ [.., last] = &engine.read_queue(id, queue, from).unwrap()[..] {
            from = last.offset + 1;
            let at = |offset| Spot { queue, offset };
            found.extend(page.iter().map(|entry| (at(entry.offset), *entry)));
        }
    }
    found
}

fn read(node: &Node, topic: usize, spot: Spot, entry: QueueEntry) -> Delivered {
    let record = node.leader.read(&[entry.locator]).unwrap().remove(0);
    let (command, payload) = record.unwrap_or_else(|| panic!("P8: {spot:?} has lost its body"));
    let delivery = Delivery {
        message: Some(Message::decode(payload).unwrap()),
        transactional: !matches!(command, Command::Send { .. }),
        queue: spot.queue.into(),
        offset: spot.offset,
        ..Delivery::default()
    };
    Delivered::new(topic, delivery)
}

fn is_receivable(node: &Node, topic: usize, spot: Spot) -> bool {
    let (engine, now_ms) = (node.leader.engine(), node.replica.clock().now_ms());
    let topic = engine.topic_named(TOPICS[topic].name).unwrap();
    let subscription = Subscription {
        topic: topic.id,
        group: engine.group_named(CONSUMERS).unwrap().id,
    };
    engine.progress(subscription).is_none_or(|progress| {
        let row = engine.unfinished(progress.epoch, spot).unwrap();
        spot.offset >= progress.cursor(spot.queue, &topic.queues[usize::from(spot.queue)])
            || row.is_some_and(|row| row.due_ms.unwrap() <= now_ms)
    })
}
