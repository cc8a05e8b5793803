//! What clients asked and were told.
//!
//! Record that a request begins before it is sent, and its result after it arrives. A request
//! whose result is never recorded may or may not have taken effect.

mod facts;
mod message;
mod read_back;

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

pub use self::facts::{
    Ack, Attempts, Awaited, Copy, Decision, Delivery, Facts, Failure, Message, Place, Rules, Time,
    Transaction,
};
pub use self::message::Key;
pub use self::read_back::{Gauges, Listed, Lookup, ReadBack, State};

/// Shared by all clients of a run. It keeps about 300 bytes per transaction, and no bodies.
pub struct History {
    start: Instant,
    facts: Mutex<Facts>,
}

impl History {
    pub fn new(rules: Rules) -> Self {
        Self {
            start: Instant::now(),
            facts: Mutex::new(Facts::new(rules)),
        }
    }

    /// Follows tokio's clock, also when that is paused.
    pub fn now(&self) -> Time {
        Time::after_start(self.start.elapsed())
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock()
    }

    /// Makes up a message. Send it with [`Key::message_id`] and [`Key::body`].
    pub fn create(&self, topic: u8, half: bool, body_bytes: u32) -> Key {
        let mut facts = self.facts();
        facts.messages.push(Message {
            topic,
            half,
            body_bytes,
            sends: Attempts::default(),
            transactions: Vec::new(),
        });
        Key(facts.messages.len() as u32 - 1)
    }

    pub fn sending(&self, key: Key) {
        self.facts().message_mut(key).sends.begin(self.now());
    }

    /// `Ok` holds the transaction id, which is empty for a plain message.
    pub fn sent(&self, key: Key, result: Result<&str, Failure>) {
        let (mut facts, now) = (self.facts(), self.now());
        facts.refused_sends += u64::from(result == Err(Failure::Refused));
        let message = facts.message_mut(key);
        message.sends.end(now, result.map(drop));
        if let (Ok(id), true) = (result, message.half) {
            message.transaction_mut(id).acknowledged.get_or_insert(now);
        }
    }

    /// Also for the answer to a check, unless that is "unknown".
    pub fn deciding(&self, key: Key, id: &str, decision: Decision) {
        let (mut facts, now) = (self.facts(), self.now());
        let transaction = facts.message_mut(key).transaction_mut(id);
        transaction.attempts_mut(decision).begin(now);
    }

    pub fn decided(&self, key: Key, id: &str, decision: Decision, result: Result<(), Failure>) {
        let (mut facts, now) = (self.facts(), self.now());
        facts.refused_others += u64::from(result == Err(Failure::Refused));
        let transaction = facts.message_mut(key).transaction_mut(id);
        transaction.attempts_mut(decision).end(now, result);
        if result == Err(Failure::NotFound) {
            transaction.not_found.get_or_insert(now);
        }
    }

    /// A producer was asked about a half. Returns its key, unless nobody sent such a message.
    pub fn checked(&self, message_id: &str, id: &str, body: &[u8]) -> Option<Key> {
        let (mut facts, now) = (self.facts(), self.now());
        let key = facts.identify(message_id)?;
        let message = facts.message_mut(key);
        let intact = key.body(message.body_bytes) == body;
        let transaction = message.transaction_mut(id);
        transaction.checks = transaction.checks.saturating_add(1);
        transaction.first_check.get_or_insert(now);
        transaction.check_damaged |= !intact;
        Some(key)
    }

    /// A producer's stream ended, and may have taken checks with it that the broker counted.
    pub fn stream_ended(&self) {
        self.facts().stream_ends.push(self.now());
    }

    /// Describes a message that was found in a queue, unless nobody sent it.
    pub fn copy(&self, place: Place, message_id: &str, body: &[u8]) -> Option<Copy> {
        let mut facts = self.facts();
        let key = facts.identify(message_id)?;
        let message = facts.message(key);
        let intact = message.topic == place.topic && key.body(message.body_bytes) == body;
        Some(Copy { place, key, intact })
    }

    /// A consumer received `copy` in answer to a request that began at `asked`.
    pub fn delivered(&self, group: u8, copy: Copy, asked: Time) {
        let at = self.now();
        self.facts().deliveries.push(Delivery {
            group,
            copy,
            asked,
            at,
        });
    }

    /// An ack was answered OK.
    pub fn acked(&self, group: u8, place: Place) {
        let at = self.now();
        self.facts().acks.push(Ack { group, place, at });
    }

    /// A receive or an ack failed.
    pub fn consuming_failed(&self, failure: Failure) {
        self.facts().refused_others += u64::from(failure == Failure::Refused);
    }

    /// The group has read all topics to their ends, and nothing more will become visible.
    pub fn drained(&self, group: u8) {
        self.facts().drained_groups.push(group);
    }

    /// Something did not happen in a healed cluster, in far more time than it needs.
    pub fn gave_up(&self, awaited: Awaited, detail: impl Into<String>) {
        self.facts().given_up.push((awaited, detail.into()));
    }

    /// From now on, retention deletes nothing.
    pub fn retention_ended(&self) {
        self.facts().retention_ended = Some(self.now());
    }

    /// A broker's wall clock was set ahead, so its deadlines may come that much early.
    pub fn clock_jumped(&self, ahead: Duration) {
        self.facts().clock_error += ahead;
    }

    pub fn measured_memory(&self, resident_bytes: u64) {
        let mut facts = self.facts();
        facts.peak_memory_bytes = facts.peak_memory_bytes.max(resident_bytes);
    }

    pub fn read_back(&self, mut read_back: ReadBack) {
        read_back.copies.sort_unstable();
        // A slow reader is handed a message again.
        read_back.copies.dedup();
        read_back.copies.shrink_to_fit();
        self.facts().read_backs.push(read_back);
    }
}
