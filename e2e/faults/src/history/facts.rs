//! The content of a history, and what follows from it for certain.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use super::{Key, ReadBack};

/// More would say nothing new.
const MAX_STRANGERS: usize = 1000;

/// The cluster's settings. `onExhausted` must be `Park`, and `parkedRetention` must outlast the run.
#[derive(Clone, Debug)]
pub struct Rules {
    pub timeout: Duration,
    pub interval: Duration,
    pub max_checks: u32,
    /// `None` if it outlasts the run.
    pub retention: Option<Duration>,
    /// For one node's resident memory.
    pub memory_limit_bytes: u64,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(1),
            interval: Duration::from_millis(500),
            max_checks: 3,
            retention: None,
            memory_limit_bytes: 1 << 30,
        }
    }
}

/// Whole milliseconds. Of two events at the same time, either may have come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(NonZeroU32);

impl Time {
    pub fn after_start(elapsed: Duration) -> Self {
        Self(NonZeroU32::MIN.saturating_add(elapsed.as_millis() as u32))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.get().saturating_sub(earlier.0.get()).into())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}s", f64::from(self.0.get() - 1) / 1000.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Commit,
    Rollback,
}

impl Decision {
    pub fn opposite(self) -> Self {
        match self {
            Self::Commit => Self::Rollback,
            Self::Rollback => Self::Commit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// For overload or a full disk. Nothing was done.
    Refused,
    /// The opposite decision stands.
    Contradicted,
    /// The broker knows no such transaction.
    NotFound,
    /// It may have taken effect, or may yet.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Requests are answered, and every replica can lead.
    Service,
    /// Pending halves are checked until they are decided or parked.
    Checks,
}

/// All tries of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempts {
    /// Each of these times is the first of its kind.
    pub begun: Option<Time>,
    pub ok: Option<Time>,
    pub contradicted: Option<Time>,
    /// How many of the tries may have taken effect.
    pub possible: u32,
}

impl Attempts {
    pub(super) fn begin(&mut self, now: Time) {
        self.begun.get_or_insert(now);
        self.possible += 1;
    }

    pub(super) fn end(&mut self, now: Time, result: Result<(), Failure>) {
        match result {
            Ok(()) => self.ok = self.ok.or(Some(now)),
            Err(Failure::Contradicted) => self.contradicted = self.contradicted.or(Some(now)),
            Err(Failure::Refused) => self.possible -= 1,
            Err(Failure::NotFound | Failure::Unknown) => {}
        }
    }

    pub fn begun_by(&self, time: Time) -> bool {
        self.begun.is_some_and(|begun| begun <= time)
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: u8,
    pub half: bool,
    pub body_bytes: u32,
    pub sends: Attempts,
    /// A half that is sent again after it was decided or parked is a new transaction.
    pub transactions: Vec<Transaction>,
}

impl Message {
    pub fn transaction(&self, id: &str) -> Option<&Transaction> {
        self.transactions.iter().find(|it| *it.id == *id)
    }

    pub(super) fn transaction_mut(&mut self, id: &str) -> &mut Transaction {
        let known = self.transactions.iter().position(|it| *it.id == *id);
        let index = known.unwrap_or_else(|| {
            self.transactions.reserve_exact(1);
            self.transactions.push(Transaction {
                id: id.into(),
                ..Transaction::default()
            });
            self.transactions.len() - 1
        });
        &mut self.transactions[index]
    }

    /// The fewest and the most copies that it can have put in queues.
    pub fn copies(&self) -> (usize, usize) {
        if !self.half {
            return (self.sends.ok.iter().len(), self.sends.possible as usize);
        }
        let count = |test: fn(&Transaction, Decision) -> bool| {
            let all = self.transactions.iter();
            all.filter(|it| test(it, Decision::Commit)).count()
        };
        (count(Transaction::surely), count(Transaction::possibly))
    }

    /// It cannot have been visible before this.
    pub fn visible_from(&self) -> Option<Time> {
        match self.half {
            true => self
                .transactions
                .iter()
                .flat_map(|it| it.commit.begun)
                .min(),
            false => self.sends.begun,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub id: Box<str>,
    /// When a send returned this id. Checks and listings also reveal ids.
    pub acknowledged: Option<Time>,
    pub commit: Attempts,
    pub rollback: Attempts,
    pub not_found: Option<Time>,
    /// As the producers saw them.
    pub checks: u16,
    pub first_check: Option<Time>,
    pub check_damaged: bool,
}

impl Transaction {
    pub fn attempts(&self, decision: Decision) -> &Attempts {
        match decision {
            Decision::Commit => &self.commit,
            Decision::Rollback => &self.rollback,
        }
    }

    pub(super) fn attempts_mut(&mut self, decision: Decision) -> &mut Attempts {
        match decision {
            Decision::Commit => &mut self.commit,
            Decision::Rollback => &mut self.rollback,
        }
    }

    /// Whether the broker has said that this decision stands.
    pub fn surely(&self, decision: Decision) -> bool {
        let opposite = self.attempts(decision.opposite());
        self.attempts(decision).ok.is_some() || opposite.contradicted.is_some()
    }

    pub fn possibly(&self, decision: Decision) -> bool {
        self.attempts(decision).possible > 0 && !self.surely(decision.opposite())
    }

    pub fn surely_decided(&self) -> bool {
        self.surely(Decision::Commit) || self.surely(Decision::Rollback)
    }

    /// It cannot have been decided before this.
    pub fn decided_from(&self) -> Option<Time> {
        let both = [self.commit.begun, self.rollback.begun];
        both.into_iter().flatten().min()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: u8,
    pub shard: u8,
    pub queue: u16,
    pub offset: u32,
}

impl Place {
    pub fn same_queue(self, other: Self) -> bool {
        (self.topic, self.shard, self.queue) == (other.topic, other.shard, other.queue)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Copy {
    pub place: Place,
    pub key: Key,
    /// It has the topic and the body that were sent.
    pub intact: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub group: u8,
    pub copy: Copy,
    pub asked: Time,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ack {
    pub group: u8,
    pub place: Place,
    pub at: Time,
}

#[derive(Debug, Default)]
pub struct Facts {
    pub rules: Rules,
    /// By key.
    pub messages: Vec<Message>,
    /// Ids that the cluster showed, of messages that nobody sent.
    pub strangers: Vec<String>,
    pub deliveries: Vec<Delivery>,
    pub acks: Vec<Ack>,
    pub drained_groups: Vec<u8>,
    pub stream_ends: Vec<Time>,
    pub refused_sends: u64,
    /// Refused decisions, receives and acks.
    pub refused_others: u64,
    pub given_up: Vec<(Awaited, String)>,
    pub retention_ended: Option<Time>,
    pub clock_error: Duration,
    pub peak_memory_bytes: u64,
    /// Found by comparing the replicas' files.
    pub stored_differences: Vec<String>,
    pub read_backs: Vec<ReadBack>,
}

impl Facts {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    pub fn message(&self, key: Key) -> &Message {
        &self.messages[key.0 as usize]
    }

    pub(super) fn message_mut(&mut self, key: Key) -> &mut Message {
        &mut self.messages[key.0 as usize]
    }

    pub(super) fn identify(&mut self, message_id: &str) -> Option<Key> {
        let key = Key::parse(message_id).filter(|key| (key.0 as usize) < self.messages.len());
        if key.is_none() && self.strangers.len() < MAX_STRANGERS {
            self.strangers.push(message_id.to_owned());
        }
        key
    }

    pub fn keyed(&self) -> impl Iterator<Item = (Key, &Message)> {
        (0..).map(Key).zip(&self.messages)
    }

    pub fn transactions(&self) -> impl Iterator<Item = (Key, &Transaction)> {
        self.keyed()
            .flat_map(|(key, message)| message.transactions.iter().map(move |it| (key, it)))
    }

    /// The most time that a broker's clock can have counted between two events. Leaders stamp the
    /// log with their own clocks, and both sides round.
    pub fn at_most_between(&self, earlier: Time, later: Time) -> Duration {
        later.since(earlier) + self.clock_error + Duration::from_millis(50)
    }

    /// Whether retention, counted from `from`, may have ended by `at`.
    pub fn may_have_expired(&self, from: Option<Time>, at: Time) -> bool {
        let at = self.retention_ended.map_or(at, |ended| ended.min(at));
        let both = from.zip(self.rules.retention);
        both.is_some_and(|(from, retention)| self.at_most_between(from, at) >= retention)
    }
}
