//! Where a search goes on, and its form as a page token.

use std::fmt;

use halfmq_engine::{Locator, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub topic: TopicId,
    pub place: Place,
}

/// A topic's timers come before its queues, so one that fires during a search is not missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The waiting timers from this one on.
    Timers { due_ms: u64, locator: Locator },
    /// Backwards, over the offsets below `before`.
    Queue { number: u16, before: u64 },
}

impl Place {
    pub const FIRST: Self = Self::Timers {
        due_ms: 0,
        locator: Locator(0),
    };
    /// In place of an offset that has yet to be looked up.
    pub const NEWEST: u64 = u64::MAX;

    pub fn whole_queue(number: u16) -> Self {
        let before = Self::NEWEST;
        Self::Queue { number, before }
    }
}

impl Cursor {
    pub fn parse(token: &str) -> Option<Self> {
        let parts: [&str; 4] = Vec::from_iter(token.splitn(4, '.')).try_into().ok()?;
        let place = match parts {
            [_, "t", due_ms, locator] => Place::Timers {
                due_ms: due_ms.parse().ok()?,
                locator: Locator(locator.parse().ok()?),
            },
            [_, "q", number, before] => Place::Queue {
                number: number.parse().ok()?,
                before: before.parse().ok()?,
            },
            _ => return None,
        };
        let topic = TopicId(parts[0].parse().ok()?);
        Some(Self { topic, place })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = self.topic.0;
        match self.place {
            Place::Timers { due_ms, locator } => write!(f, "{topic}.t.{due_ms}.{}", locator.0),
            Place::Queue { number, before } => write!(f, "{topic}.q.{number}.{before}"),
        }
    }
}
