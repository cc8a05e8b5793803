//! Random histories, in which a group must get exactly what a trivial model says.

use std::collections::{BTreeMap, BTreeSet};

use halfmq_protocol::admin::ResetGroupRequest;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Delivery, Done, Fault, ReceiveRequest};
use halfmq_protocol::record::Message;

use crate::node::*;

const SEEDS: u64 = 12;
const STEPS: usize = 250;
const GROUP: &str = "billing";
const MAX_ATTEMPTS: u32 = 3;

#[derive(Default)]
struct Entry {
    line: String,
    is_wanted: bool,
    visible_ms: u64,
    is_expired: bool,
    is_finished: bool,
    attempts: u32,
    due_ms: u64,
    /// The receipt of its latest delivery since the last reset.
    receipt: String,
}

struct Case {
    node: Node,
    rng: fastrand::Rng,
    fifo: bool,
    sql: bool,
    entries: Vec<Entry>,
    /// Every delivery since the last reset.
    deliveries: Vec<Delivery>,
    dead_letters: usize,
}

impl Case {
    async fn step(&mut self) {
        match self.rng.u8(..100) {
            0..35 => self.send().await,
            35..55 => self.receive().await,
            55..80 => self.answer().await,
            80..91 => {
                self.node
                    .pass(self.rng.u64(..2 * u64::from(LEASE_MS)))
                    .await
            }
            91..94 => self.node.lose_power().await,
            94..97 => self.expire(RETENTION_MS / 2).await,
            97 => self.reset().await,
            _ => self.node.set_queues(3 + self.entries.len() as u32).await,
        }
    }

    async fn send(&mut self) {
        let entry = Entry {
            line: self.rng.u8(..6).to_string(),
            is_wanted: self.rng.u8(..4) > 0,
            visible_ms: self.node.now_ms(),
            ..Entry::default()
        };
        let message = Message {
            tag: if entry.is_wanted { "yes" } else { "no" }.into(),
            ..message(self.entries.len(), &entry.line)
        };
        self.node.send(message).await;
        self.entries.push(entry);
    }

    async fn receive(&mut self) {
        let (now_ms, mut held_up) = (self.node.now_ms(), BTreeSet::new());
        let mut expected = BTreeMap::new();
        for (id, entry) in self.entries.iter_mut().enumerate() {
            if entry.is_expired || entry.is_finished || !entry.is_wanted {
                continue;
            }
            let is_due = entry.due_ms <= now_ms;
            if is_due && entry.attempts == MAX_ATTEMPTS {
                entry.is_finished = true;
                self.dead_letters += 1;
            } else if (held_up.insert(entry.line.clone()) || !self.fifo) && is_due {
                entry.attempts += 1;
                entry.due_ms = now_ms + u64::from(LEASE_MS);
                expected.insert(id, entry.attempts);
            }
        }
        let request = ReceiveRequest {
            filter: if self.sql { "TAGS = 'yes'" } else { "yes" }.into(),
            sql: self.sql,
            max_messages: self.rng.u32(1..8),
            ..poll(GROUP)
        };
        let mut got = BTreeMap::new();
        for delivery in self.node.drain(request).await {
            let id: usize = id_of(&delivery).parse().unwrap();
            assert_eq!(got.insert(id, delivery.attempt), None, "{id} came twice");
            self.entries[id].receipt = delivery.receipt.clone();
            self.deliveries.push(delivery);
        }
        assert_eq!(got, expected);

        let open = self.entries.iter();
        let open =
            Vec::from_iter(open.filter(|it| it.is_wanted && !it.is_expired && !it.is_finished));
        let shown = self.node.describe(GROUP).await.topics.remove(0);
        assert_eq!(shown.lag, open.len() as u64);
        let in_flight = open.iter().filter(|it| it.attempts > 0).count();
        assert_eq!(shown.in_flight, in_flight as u64);
        assert_eq!(shown.oldest_ms, open.first().map_or(0, |it| it.visible_ms));
    }

    /// Acknowledges or hides a recent delivery, which need not be its message's latest.
    async fn answer(&mut self) {
        let Some(delivery) = self.deliveries.iter().rev().nth(self.rng.usize(..8)) else {
            return;
        };
        let entry = &mut self.entries[id_of(delivery).parse::<usize>().unwrap()];
        let is_open = !entry.is_finished && !entry.is_expired;
        let (is_ack, ms) = (self.rng.bool(), self.rng.u32(..3 * LEASE_MS));
        let counts = entry.receipt == delivery.receipt || (is_ack && !self.fifo);
        let answer = match is_ack {
            true => self.node.ack(GROUP, delivery).await,
            false => self.node.hide(GROUP, delivery, ms).await,
        };
        assert_eq!(
            answer.err(),
            (is_open && !counts).then_some(Fault::BadReceipt)
        );
        if is_open && counts {
            entry.is_finished = is_ack;
            entry.due_ms = self.node.now_ms() + u64::from(ms);
        }
    }

    async fn expire(&mut self, after_ms: u64) {
        self.node.pass(after_ms).await;
        self.node.reclaim().await;
        let before_ms = self.node.now_ms() - RETENTION_MS;
        for entry in &mut self.entries {
            entry.is_expired = entry.visible_ms < before_ms;
        }
    }

    async fn reset(&mut self) {
        let to_ms = self.node.now_ms() - self.rng.u64(..RETENTION_MS);
        let reset = ResetGroupRequest {
            name: GROUP.into(),
            topic: TOPIC.into(),
            to_ms,
        };
        self.node.call::<Done>(Kind::ResetGroup(reset)).await;
        for entry in &mut self.entries {
            (entry.is_finished, entry.attempts, entry.due_ms) = (entry.visible_ms < to_ms, 0, 0);
        }
        self.receive().await;
        // No receipt from before the reset may finish what it has brought back.
        let is_current = |it: &Delivery| {
            self.entries
                .iter()
                .any(|e| e.receipt == it.receipt && e.attempts > 0)
        };
        for stale in self.deliveries.extract_if(.., |it| !is_current(it)) {
            self.node.ack(GROUP, &stale).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_group_gets_exactly_what_the_model_says() {
    let mut dead_letters = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut case = Case {
            node: Node::new(2).await,
            rng: fastrand::Rng::with_seed(seed),
            fifo: seed % 3 > 0,
            sql: seed % 2 > 0,
            entries: Vec::new(),
            deliveries: Vec::new(),
            dead_letters: 0,
        };
        case.node.set_group(GROUP, case.fifo, MAX_ATTEMPTS).await;
        for _ in 0..STEPS {
            case.step().await;
        }
        let leader = case.node.replica.leader().unwrap();
        let buried = leader
            .engine()
            .topic_named("%DLQ%billing")
            .map(|it| it.queues[0].end);
        assert_eq!(buried.unwrap_or(0), case.dead_letters as u64);
        dead_letters += case.dead_letters;
        case.expire(RETENTION_MS + 1).await;
        assert_eq!(case.node.backlog_rows(), 0);
    }
    assert!(dead_letters > 10, "only {dead_letters} dead letters");
}
