//! The deterministic state machine of one shard: topics, groups, transactions and progress.
//!
//! The engine is handed log entries in order and answers questions about the result. It reads no
//! clock, no config and no message body, so one log always gives one state. Whatever depends on
//! those (a check, a parking, a retention cut) reaches it as a [`Command`] that the leader logged.

mod adoption;
mod catalog;
mod command;
mod ids;
mod keys;
mod kv;
mod progress;
mod queues;
mod requests;
mod retention;
mod schedule;
mod state;
mod transactions;

pub use catalog::{MAX_GROUPS, MAX_QUEUES, MAX_TOPICS, Queue, Reader, Topic, TopicKind, Totals};
pub use command::{Applied, Command, Envelope, Event, HalfCommand, Refusal, Reply, RequestId};
pub use ids::{GroupId, Locator, TopicId, body_hash, id_hash, tag_hash};
pub use keys::HOST_KEY;
pub use kv::{Kv, MemoryKv, Row};
pub use progress::{Progress, Subscription};
pub use queues::QueueEntry;
pub use schedule::{Lane, Listed, Place, Stage};
pub use state::Engine;
pub use transactions::{
    ConflictEnd, Decider, Decision, Half, Outcome, RESEND_WINDOW_MS, Transaction,
};
