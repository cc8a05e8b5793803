//! Remoting, the protocol of RocketMQ's classic clients: its frames, and what they carry.
//!
//! This crate does no I/O and knows nothing of halfmq. Every parser takes any bytes, and allocates
//! in proportion to them.

pub mod batch;
pub mod bodies;
pub mod code;
mod fields;
mod frame;
mod header;
pub mod properties;
mod reader;
mod record;
pub mod status;
pub mod sys_flag;

pub use fields::Fields;
pub use frame::{Encoding, Frame, MAX_FIELDS, MAX_FRAME_BYTES, MAX_HEADER_BYTES, VERSION};
pub use record::{MAX_TOPIC_BYTES, OffsetId, Record};

/// What is wrong with the bytes. It quotes none of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    fn new(why: impl Into<String>) -> Self {
        Self(why.into())
    }

    /// serde's own text can quote the input at any length.
    fn json(what: &str, error: &serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        Self(format!(
            "{what} is not the JSON that a RocketMQ client writes, at {line}:{column}"
        ))
    }
}
