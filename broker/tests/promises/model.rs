//! What a shard should do, in plain lists. It shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use halfmq_config::Config;
use halfmq_engine::Totals;
use halfmq_protocol::admin::{Decider, TopicType, TransactionState as State};
use halfmq_protocol::cluster::{Fault, RequestId};

use crate::policy::{Rules, millis, rules};

pub struct TopicSpec {
    pub name: &'static str,
    pub kind: TopicType,
    pub queues: usize,
}

pub const TOPICS: [TopicSpec; 2] = [
    TopicSpec {
        name: "orders",
        kind: TopicType::Transaction,
        queues: 2,
    },
    TopicSpec {
        name: "events",
        kind: TopicType::Any,
        queues: 3,
    },
];

pub const RESEND_WINDOW_MS: u64 = 60_000;
/// The log expires in steps, so an outcome may stay until this long after its half has expired.
pub const EXPIRY_STEP_MS: u64 = 1000;
/// Every body starts with this, so that it can be found in a file.
pub const BODY_MARK: &str = "BODY#";

/// Numbers the sends of a case. It travels as the message's key.
pub type Serial = u32;
/// Topic, queue and offset.
pub type Place = (usize, usize, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Send {
    pub serial: Serial,
    pub topic: usize,
    pub queue: usize,
    pub half: bool,
    pub message_id: u32,
    pub content: u32,
    pub sender: &'static str,
    pub producer_group: &'static str,
    pub first_check_delay_ms: Option<u32>,
    pub request: Option<RequestId>,
}

impl Send {
    pub fn body(&self) -> Vec<u8> {
        let padding = ".".repeat(self.content as usize * 37 % 200);
        format!("{BODY_MARK}{}{padding}", self.content).into_bytes()
    }

    pub fn repeats(&self, other: &Self) -> bool {
        (self.topic, self.message_id, self.content)
            == (other.topic, other.message_id, other.content)
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    Send(Rc<Send>),
    Commit(Serial, Decider),
    Rollback(Serial, Decider),
    Unknown(Serial),
    /// A decision with a wrong transaction id, message id or topic.
    Misaddressed,
    Resume(Serial),
    Republish {
        serial: Serial,
        queue: usize,
    },
    Ack(Place),
    HandedOver(Serial),
    /// Parks, discards or expires it, whichever it waits for.
    TimeOut(Serial),
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Offset(u64),
    /// Names the transaction by the send that began it.
    Transaction(Serial),
    Refused(Fault),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub send: Rc<Send>,
    pub state: State,
    pub stored_ms: u64,
    /// Its last event: the send, a check, parking, the conflict or resuming.
    pub since_ms: u64,
    pub wait: Wait,
    pub checks: u32,
    pub unknowns: u32,
    /// Whoever sent it last.
    pub sender: &'static str,
    pub decider: Decider,
    pub decided_ms: u64,
    /// A later transaction has the same topic, id and body, and takes the re-sends.
    pub superseded: bool,
    pub was_conflicted: bool,
    pub republished: bool,
    /// A cut may or may not have taken it.
    pub expendable: bool,
}

/// What a pending transaction waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Timeout,
    Fixed(u64),
    Interval,
}

impl Transaction {
    pub fn serial(&self) -> Serial {
        self.send.serial
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self.state, State::Pending | State::Parked)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Committed | State::RolledBack)
    }

    pub fn silences(&self) -> u32 {
        self.checks.saturating_sub(self.unknowns)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Visible {
    pub send: Rc<Send>,
    pub visible_ms: u64,
}

/// All that the queue has ever held, by offset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub messages: Vec<Visible>,
    pub expired: usize,
}

#[derive(Clone, PartialEq)]
pub struct Model {
    pub now_ms: u64,
    pub config: Rc<Config>,
    /// In the order in which they began.
    pub transactions: Vec<Transaction>,
    pub queues: [Vec<Queue>; 2],
    pub totals: [Totals; 2],
    pub acked: BTreeSet<Place>,
    pub invisible_until: BTreeMap<Place, u64>,
    /// A receive without an answer: its topic, its batch size, and when its leases would end.
    pub lost_receive: Option<(usize, usize, u64)>,
    /// The latest time that any cut has expired things before.
    pub cut_ms: u64,
    /// One for each error that the broker has logged since it started.
    pub alarms: Vec<Serial>,
    /// By gateway and sequence.
    forwarded: BTreeMap<(u64, u64), Answer>,
    settled_below: BTreeMap<u64, u64>,
}

impl Model {
    pub fn new(now_ms: u64, config: Rc<Config>) -> Self {
        Self {
            now_ms,
            config,
            transactions: Vec::new(),
            queues: TOPICS.map(|topic| vec![Queue::default(); topic.queues]),
            totals: Default::default(),
            acked: BTreeSet::new(),
            invisible_until: BTreeMap::new(),
            lost_receive: None,
            cut_ms: 0,
            alarms: Vec::new(),
            forwarded: BTreeMap::new(),
            settled_below: BTreeMap::new(),
        }
    }

    pub fn transaction(&self, serial: Serial) -> Option<&Transaction> {
        self.transactions.iter().find(|t| t.serial() == serial)
    }

    /// An outcome has no producer group, so a conflict follows its topic's policy.
    pub fn rules(&self, t: &Transaction) -> Rules {
        let group = t.is_undecided().then_some(t.send.producer_group);
        let topic = TOPICS[t.send.topic].name;
        rules(&self.config, topic, group.unwrap_or_default())
    }

    pub fn deadline_ms(&self, t: &Transaction) -> Option<u64> {
        let wait_ms = match (t.state, t.wait) {
            (State::Pending, Wait::Timeout) => self.rules(t).timeout_ms,
            (State::Pending, Wait::Fixed(ms)) => ms,
            (State::Pending, Wait::Interval) => self.rules(t).interval_ms,
            (State::Parked | State::Conflicted, _) => self.rules(t).parked_ms,
            _ => return None,
        };
        Some(t.since_ms + wait_ms)
    }

    pub fn overdue(&self) -> impl Iterator<Item = &Transaction> {
        let is_overdue = |t: &&Transaction| self.deadline_ms(t).is_some_and(|ms| ms <= self.now_ms);
        self.transactions.iter().filter(is_overdue)
    }

    pub fn has_checks_left(&self, t: &Transaction) -> bool {
        t.state == State::Pending && t.checks < self.rules(t).max_checks
    }

    pub fn retained(&self) -> impl Iterator<Item = (Place, &Visible)> {
        (0..TOPICS.len()).flat_map(move |topic| {
            let queues = self.queues[topic].iter().enumerate();
            queues.flat_map(move |(number, queue)| {
                let kept = (0..).zip(&queue.messages).skip(queue.expired);
                kept.map(move |(offset, message)| ((topic, number, offset), message))
            })
        })
    }

    /// What the consumer group can be given now.
    pub fn receivable(&self) -> impl Iterator<Item = Place> {
        let is_held =
            |place| (self.invisible_until.get(&place)).is_some_and(|ms| *ms > self.now_ms);
        let places = self.retained().map(|(place, _)| place);
        places.filter(move |place| !self.acked.contains(place) && !is_held(*place))
    }

    /// What a receive without an answer has leased shows only in what is no longer offered.
    pub fn settle_lost_receive(&mut self, offered: &[Place]) {
        if let Some((topic, most, until_ms)) = self.lost_receive.take() {
            let hidden = self
                .receivable()
                .filter(|it| it.0 == topic && !offered.contains(it));
            let leased = Vec::from_iter(hidden.take(most).map(|place| (place, until_ms)));
            self.invisible_until.extend(leased);
        }
    }

    pub fn restart(&mut self) {
        self.alarms.clear();
    }

    pub fn apply(&mut self, change: &Change) -> Answer {
        match *change {
            Change::Send(ref send) => self.send_once(send),
            Change::Commit(serial, by) => self.edit(serial, |model, t| model.commit(t, by)),
            Change::Rollback(serial, by) => self.edit(serial, |model, t| model.roll_back(t, by)),
            Change::Unknown(serial) => self.edit(serial, |_, t| {
                // An answer can overtake the receipt of its check, but only one can.
                if t.state == State::Pending && t.unknowns <= t.checks {
                    t.unknowns += 1;
                }
                Answer::Done
            }),
            Change::Misaddressed => Answer::Refused(Fault::UnknownTransaction),
            Change::Resume(serial) => self.edit(serial, Self::resume),
            Change::Republish { serial, queue } => self.edit(serial, |m, t| m.republish(t, queue)),
            Change::Ack(place) => {
                self.acked.insert(place);
                Answer::Done
            }
            Change::HandedOver(serial) => self.edit(serial, Self::count_check),
            Change::TimeOut(serial) => self.edit(serial, Self::time_out),
            Change::Cut => self.cut(),
        }
    }

    fn edit(
        &mut self,
        serial: Serial,
        edit: impl FnOnce(&mut Self, &mut Transaction) -> Answer,
    ) -> Answer {
        let Some(at) = self.transactions.iter().position(|t| t.serial() == serial) else {
            return Answer::Refused(Fault::UnknownTransaction);
        };
        let mut transaction = self.transactions[at].clone();
        let answer = edit(self, &mut transaction);
        self.transactions[at] = transaction;
        answer
    }

    fn send_once(&mut self, send: &Rc<Send>) -> Answer {
        if !send.half && TOPICS[send.topic].kind == TopicType::Transaction {
            return Answer::Refused(Fault::WrongType);
        }
        let Some(request) = send.request else {
            return self.send(send);
        };
        let settled_below = self.settled_below.entry(request.gateway).or_default();
        *settled_below = request.settled_below.max(*settled_below);
        if request.sequence < *settled_below {
            return Answer::Refused(Fault::Unavailable);
        }
        let key = (request.gateway, request.sequence);
        let earlier = self.forwarded.get(&key).copied();
        let answer = earlier.unwrap_or_else(|| self.send(send));
        self.forwarded.insert(key, answer);
        answer
    }

    fn send(&mut self, send: &Rc<Send>) -> Answer {
        if !send.half {
            return Answer::Offset(self.publish(send, send.queue));
        }
        let now_ms = self.now_ms;
        let own_delay = send.first_check_delay_ms.map(|ms| Wait::Fixed(ms.into()));
        let wait = own_delay.unwrap_or(Wait::Timeout);
        let is_twin = |t: &&mut Transaction| t.send.repeats(send) && !t.superseded;
        if let Some(twin) = self.transactions.iter_mut().find(is_twin) {
            if twin.state == State::Pending && now_ms < twin.stored_ms + RESEND_WINDOW_MS {
                (twin.since_ms, twin.wait, twin.sender) = (now_ms, wait, send.sender);
                return Answer::Transaction(twin.serial());
            }
            twin.superseded = true;
        }
        self.transactions.push(Transaction {
            send: send.clone(),
            state: State::Pending,
            stored_ms: now_ms,
            since_ms: now_ms,
            wait,
            checks: 0,
            unknowns: 0,
            sender: send.sender,
            decider: Decider::Unspecified,
            decided_ms: 0,
            superseded: false,
            was_conflicted: false,
            republished: false,
            expendable: false,
        });
        Answer::Transaction(send.serial)
    }

    fn publish(&mut self, send: &Rc<Send>, queue: usize) -> u64 {
        let queue = &mut self.queues[send.topic][queue % TOPICS[send.topic].queues];
        queue.messages.push(Visible {
            send: send.clone(),
            visible_ms: self.now_ms,
        });
        queue.messages.len() as u64 - 1
    }

    fn commit(&mut self, t: &mut Transaction, decider: Decider) -> Answer {
        if t.is_undecided() {
            self.totals[t.send.topic].committed += 1;
            self.publish(&t.send, t.send.queue);
            self.settle(t, State::Committed, decider);
        } else if t.state != State::Committed {
            if !t.was_conflicted {
                (t.state, t.since_ms, t.was_conflicted) = (State::Conflicted, self.now_ms, true);
            }
            return self.contradict(t);
        }
        Answer::Done
    }

    fn roll_back(&mut self, t: &mut Transaction, decider: Decider) -> Answer {
        match t.state {
            State::Committed => return self.contradict(t),
            State::Pending | State::Parked => {
                let totals = &mut self.totals[t.send.topic];
                match decider {
                    Decider::Discard => totals.discarded += 1,
                    Decider::Expiry => totals.expired += 1,
                    _ => totals.rolled_back += 1,
                }
                self.settle(t, State::RolledBack, decider);
            }
            State::Conflicted if matches!(decider, Decider::Operator | Decider::Expiry) => {
                self.settle(t, State::RolledBack, t.decider);
            }
            _ => {}
        }
        Answer::Done
    }

    fn settle(&self, t: &mut Transaction, state: State, decider: Decider) {
        (t.state, t.decider, t.decided_ms) = (state, decider, self.now_ms);
        // Worlds that differed only in whom to ask next can now merge.
        (t.unknowns, t.sender) = (0, "");
    }

    fn contradict(&mut self, t: &Transaction) -> Answer {
        self.totals[t.send.topic].contradictions += 1;
        self.alarms.push(t.serial());
        Answer::Refused(Fault::NotAllowed)
    }

    fn resume(&mut self, t: &mut Transaction) -> Answer {
        if t.state != State::Parked {
            return Answer::Refused(Fault::NotAllowed);
        }
        (t.state, t.since_ms, t.wait) = (State::Pending, self.now_ms, Wait::Fixed(0));
        (t.checks, t.unknowns) = (0, 0);
        Answer::Done
    }

    fn republish(&mut self, t: &mut Transaction, queue: usize) -> Answer {
        if t.state != State::Conflicted {
            return Answer::Refused(Fault::NotAllowed);
        }
        self.publish(&t.send, queue);
        t.republished = true;
        self.roll_back(t, Decider::Operator)
    }

    fn count_check(&mut self, t: &mut Transaction) -> Answer {
        self.totals[t.send.topic].checks += 1;
        if t.state == State::Pending {
            (t.since_ms, t.wait) = (self.now_ms, Wait::Interval);
        }
        // The answer can come before the receipt, and the outcome still shows the check.
        t.checks += u32::from(t.state == State::Pending || t.is_settled());
        Answer::Done
    }

    fn time_out(&mut self, t: &mut Transaction) -> Answer {
        self.alarms.push(t.serial());
        if t.state != State::Pending {
            self.roll_back(t, Decider::Expiry)
        } else if self.rules(t).discards {
            self.roll_back(t, Decider::Discard)
        } else {
            (t.state, t.since_ms, t.unknowns) = (State::Parked, self.now_ms, 0);
            Answer::Done
        }
    }

    fn cut(&mut self) -> Answer {
        let before_ms = self.now_ms - millis(self.config.retention);
        self.cut_ms = self.cut_ms.max(before_ms);
        for queue in self.queues.iter_mut().flatten() {
            let old = queue.messages.iter().filter(|m| m.visible_ms < before_ms);
            queue.expired = queue.expired.max(old.count());
        }
        self.transactions.retain_mut(|t| {
            t.expendable = t.is_settled() && t.decided_ms < before_ms;
            !(t.expendable && t.stored_ms + EXPIRY_STEP_MS <= before_ms)
        });
        Answer::Done
    }

    /// Learns which of the outcomes that the last cut was free to take are still there.
    pub fn keep_expendable(&mut self, is_kept: impl Fn(Serial) -> bool) {
        self.transactions
            .retain_mut(|t| !std::mem::take(&mut t.expendable) || is_kept(t.serial()));
    }
}
