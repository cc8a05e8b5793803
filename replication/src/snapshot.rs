//! Bringing a replica up to date that is behind the start of the log.
//!
//! The log is the message store, so a snapshot is all that is retained: the log up to a checkpoint,
//! the side store, and that checkpoint's index. It travels in small parts, each verified as it is
//! read, into the receiver's next copy. The receiver then stops Raft, and starts it on that copy.

mod receive;
mod send;

pub(crate) use self::receive::{Install, Staging, receive};
pub(crate) use self::send::send;
