//! Compressed bodies. The protocol has one name, GZIP, under which clients also send and read zlib.

use std::io;

use halfmq_protocol::cluster::{Delivery, SendRequest};
use halfmq_protocol::record::{Codec, Message};
use halfmq_protocol::rocketmq::{Code, Status};

use super::caller::Dialect;
use super::status::status;
use crate::compression::{CONVERTED_REPLY_BYTES, MAX_INFLATED_BYTES, inflate, make_plain};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) fn codec_of(compressed: &[u8]) -> Codec {
    match compressed.starts_with(&GZIP_MAGIC) {
        true => Codec::Gzip,
        false => Codec::Zlib,
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    let done = crate::compression::off_thread(work).await;
    done.map_err(|_| status(Code::InternalServerError, "this node is stopping; retry"))
}

/// The Python and Node.js clients fail a whole receive over one body that does not inflate, so it
/// would take the rest of its batch to the dead letters.
pub(super) async fn check(sends: &[Box<SendRequest>]) -> Result<(), Status> {
    let messages = sends.iter().filter_map(|send| send.message.as_ref());
    let compressed = Vec::from_iter(messages.filter(|it| it.codec() != Codec::None).cloned());
    if compressed.is_empty() {
        return Ok(());
    }
    off_thread(move || {
        let mut room = MAX_INFLATED_BYTES;
        for message in &compressed {
            let bytes = inflate(message, room, &mut io::sink()).map_err(|error| {
                let why = format!("the body is marked GZIP, but does not inflate ({error}); compress it, or mark it IDENTITY");
                status(Code::MessageCorrupted, why)
            })?;
            room = room.checked_sub(bytes).ok_or_else(|| {
                let why = "the request's bodies inflate to over 64 MiB; send less at a time";
                status(Code::MessageBodyTooLarge, why)
            })?;
        }
        Ok(())
    })
    .await?
}

fn needs_help(dialect: Dialect, message: &Message) -> bool {
    matches!(
        (dialect, message.codec()),
        (Dialect::Rust, Codec::Gzip | Codec::Zlib)
            | (Dialect::Node, Codec::Zlib)
            | (_, Codec::Lz4 | Codec::Zstd)
    )
}

/// Inflates the bodies that this client cannot, unless they would be too large for it.
/// Returns the deliveries that fit in one reply, and the rest.
pub(super) async fn make_readable(
    dialect: Dialect,
    mut deliveries: Vec<Delivery>,
) -> Result<(Vec<Delivery>, Vec<Delivery>), Status> {
    let mut messages = deliveries.iter().filter_map(|it| it.message.as_ref());
    if !messages.any(|message| needs_help(dialect, message)) {
        return Ok((deliveries, Vec::new()));
    }
    off_thread(move || {
        let (mut taken, mut bytes) = (0, 0);
        while taken < deliveries.len() && bytes < CONVERTED_REPLY_BYTES {
            let message = deliveries[taken].message.as_mut();
            if let Some(message) = message.filter(|it| needs_help(dialect, it)) {
                // One that is too large has cost as much work as one that just fits.
                bytes += match make_plain(message) {
                    true => message.body.len(),
                    false => CONVERTED_REPLY_BYTES,
                };
            }
            taken += 1;
        }
        let rest = deliveries.split_off(taken);
        (deliveries, rest)
    })
    .await
}
