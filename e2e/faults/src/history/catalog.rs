//! The topics and consumer groups of a run. A history names them by their index.

use std::time::Duration;

pub const TOPICS: [&str; 7] = [
    "orders",
    "notes",
    "steps",
    "reminders",
    "jobs",
    "%DLQ%ordered",
    "%DLQ%picky",
];
/// Halves.
pub const ORDERS: u8 = 0;
/// Plain messages.
pub const NOTES: u8 = 1;
/// FIFO messages.
pub const STEPS: u8 = 2;
/// Delayed messages.
pub const REMINDERS: u8 = 3;
/// Plain messages whose consumers often fail.
pub const JOBS: u8 = 4;
const DEAD_STEPS: u8 = 5;
const DEAD_JOBS: u8 = 6;

pub struct Group {
    pub name: &'static str,
    pub fifo: bool,
    pub max_attempts: u16,
    /// What each of its receives asks for.
    pub invisible: Duration,
}

pub const GROUPS: [Group; 3] = [
    Group {
        name: "live",
        fifo: false,
        max_attempts: 1000,
        invisible: Duration::from_secs(2),
    },
    Group {
        name: "ordered",
        fifo: true,
        max_attempts: 4,
        invisible: Duration::from_secs(1),
    },
    Group {
        name: "picky",
        fifo: false,
        max_attempts: 3,
        invisible: Duration::from_secs(1),
    },
];
/// Acks all that it gets.
pub const LIVE: u8 = 0;
pub const ORDERED: u8 = 1;
pub const PICKY: u8 = 2;

/// The one group that consumes a topic during the faults. Dead letters are only read back.
pub fn group_of(topic: u8) -> Option<u8> {
    match topic {
        ORDERS | NOTES | REMINDERS => Some(LIVE),
        STEPS => Some(ORDERED),
        JOBS => Some(PICKY),
        _ => None,
    }
}

/// The topic that the messages in `topic` were sent to.
pub fn origin_of(topic: u8) -> u8 {
    match topic {
        DEAD_STEPS => STEPS,
        DEAD_JOBS => JOBS,
        _ => topic,
    }
}
