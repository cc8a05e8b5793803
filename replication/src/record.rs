use std::io;

use bytes::Bytes;
use halfmq_engine::Command;

/// A command in postcard, followed by the message that it stores, if any.
pub struct Record(pub(crate) Bytes);

impl Record {
    pub fn new(command: &Command) -> Self {
        Self::with_payload(command, 0, |_| {})
    }

    /// `write` appends `len` bytes, straight into the record.
    pub fn with_payload(command: &Command, len: usize, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let buffer = Vec::with_capacity(len + if len == 0 { 40 } else { 160 });
        let mut bytes = postcard::to_extend(command, buffer).expect("writing to a Vec cannot fail");
        write(&mut bytes);
        Self(bytes.into())
    }

    /// The command, and the payload after it.
    pub(crate) fn split(bytes: &Bytes) -> io::Result<(Command, Bytes)> {
        let (command, payload) = postcard::take_from_bytes(bytes).map_err(|error| {
            io::Error::other(format!("the log holds an unknown command: {error}"))
        })?;
        Ok((command, bytes.slice(bytes.len() - payload.len()..)))
    }
}
