//! Compressed bodies. They are stored as they came, and inflated only for a client that cannot.
//!
//! The protocol has one name, GZIP, under which clients also send and read zlib.

use std::io::{self, Read, Write};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use halfmq_protocol::cluster::{Delivery, SendRequest};
use halfmq_protocol::record::{Codec, Message};
use halfmq_protocol::rocketmq::{Code, Status};

use super::caller::Dialect;
use super::message::MAX_BODY_BYTES;
use super::status::status;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_INFLATED_SEND_BYTES: u64 = 64 << 20;
/// A reply takes no more messages once their inflated bodies have this much.
const INFLATED_REPLY_BYTES: usize = 4 << 20;

pub(super) fn codec_of(compressed: &[u8]) -> Codec {
    match compressed.starts_with(&GZIP_MAGIC) {
        true => Codec::Gzip,
        false => Codec::Zlib,
    }
}

/// Returns the inflated size. It stops as soon as that is over the limit.
fn inflate(message: &Message, limit: u64, into: &mut impl Write) -> io::Result<u64> {
    let body = &message.body[..];
    match message.codec() {
        Codec::Gzip => io::copy(&mut MultiGzDecoder::new(body).take(limit + 1), into),
        _ => io::copy(&mut ZlibDecoder::new(body).take(limit + 1), into),
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| status(Code::InternalServerError, "this node is stopping; retry"))
}

/// The Python and Node.js clients fail a whole receive over one body that does not inflate, so it
/// would take the rest of its batch to the dead letters.
pub(super) async fn check(sends: &[SendRequest]) -> Result<(), Status> {
    let messages = sends.iter().filter_map(|send| send.message.as_ref());
    let compressed = Vec::from_iter(messages.filter(|it| it.codec() != Codec::None).cloned());
    if compressed.is_empty() {
        return Ok(());
    }
    off_thread(move || {
        let mut room = MAX_INFLATED_SEND_BYTES;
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
        (Dialect::Rust, Codec::Gzip | Codec::Zlib) | (Dialect::Node, Codec::Zlib)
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
        while taken < deliveries.len() && bytes < INFLATED_REPLY_BYTES {
            let message = deliveries[taken].message.as_mut();
            if let Some(message) = message.filter(|it| needs_help(dialect, it)) {
                let (mut body, limit) = (Vec::new(), MAX_BODY_BYTES as u64);
                let inflated = inflate(message, limit, &mut body);
                bytes += body.len();
                if inflated.is_ok_and(|size| size <= limit) {
                    message.body = body.into();
                    message.set_codec(Codec::None);
                }
            }
            taken += 1;
        }
        let rest = deliveries.split_off(taken);
        (deliveries, rest)
    })
    .await
}
