//! The calls that every message makes: its send, its decision and its ack.
//!
//! They have one message each way, and need none of the routing and streaming that the other calls
//! get from tonic, which costs as much as the broker's own work on a message.

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use prost::Message;
use tonic::Status;

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Unary {
    Send,
    EndTransaction,
    Ack,
}

impl Unary {
    pub fn named(method: &str) -> Option<Self> {
        match method {
            "SendMessage" => Some(Self::Send),
            "EndTransaction" => Some(Self::EndTransaction),
            "AckMessage" => Some(Self::Ack),
            _ => None,
        }
    }
}

/// Reads a request's one message, to the end of its stream.
pub(super) async fn read(
    mut body: impl http_body::Body<Data = Bytes, Error = Status> + Unpin,
    headers: &HeaderMap,
    max_bytes: usize,
) -> Result<Bytes, Status> {
    let (mut read, mut length) = (BytesMut::new(), None);
    while let Some(frame) = body.frame().await {
        // A copy, or a small message could keep the connection's whole buffer alive.
        read.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if length.is_none()
            && let Some(prefix) = read.first_chunk()
        {
            length = Some(check(*prefix, headers, max_bytes)?);
            read.advance(PREFIX_BYTES);
        }
        match length {
            Some(length) if read.len() > length => {
                return Err(Status::internal("this call takes one message, not more"));
            }
            // Room follows what has arrived, since a length alone is cheap to claim.
            Some(length) if read.len() > length / 8 => read.reserve(length - read.len()),
            _ => {}
        }
    }
    if length != Some(read.len()) {
        return Err(Status::internal("the request ended before its message did"));
    }
    Ok(read.freeze())
}

fn check(
    [flag, length @ ..]: [u8; PREFIX_BYTES],
    headers: &HeaderMap,
    max_bytes: usize,
) -> Result<usize, Status> {
    let length = u32::from_be_bytes(length) as usize;
    if flag != 0 {
        let why = "gRPC's own compression is not supported; turn it off, and compress the body";
        return Err(match headers.contains_key("grpc-encoding") {
            true => Status::unimplemented(why),
            false => Status::internal(why),
        });
    }
    if length > max_bytes {
        return Err(Status::out_of_range(format!(
            "the request is too large: {length} bytes, and the limit is {max_bytes}; send less at a time"
        )));
    }
    Ok(length)
}

pub(super) fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.push(0);
    bytes.extend_from_slice(&(length as u32).to_be_bytes());
    message.encode(&mut bytes).expect("a Vec has room");
    bytes.into()
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};
    use halfmq_protocol::codec::decode_bounded;
    use halfmq_protocol::rocketmq::EndTransactionRequest;
    use http_body::Frame;
    use http_body_util::StreamBody;
    use tonic::Code;

    use super::*;

    fn read_in(size: usize, bytes: &[u8]) -> Result<EndTransactionRequest, Code> {
        let frames = bytes.chunks(size).map(Bytes::copy_from_slice);
        let body = StreamBody::new(stream::iter(frames.map(Frame::data).map(Ok)));
        let request = read(body, &HeaderMap::new(), 100).now_or_never();
        request
            .unwrap()
            .and_then(decode_bounded)
            .map_err(|status| status.code())
    }

    fn request(id_bytes: usize) -> EndTransactionRequest {
        EndTransactionRequest {
            message_id: "x".repeat(id_bytes),
            ..EndTransactionRequest::default()
        }
    }

    #[test]
    fn a_message_is_read_however_it_is_split() {
        for request in [request(0), request(98)] {
            let bytes = framed(&request);
            for size in 1..=bytes.len() {
                assert_eq!(read_in(size, &bytes), Ok(request.clone()));
            }
        }
    }

    #[test]
    fn anything_but_one_plain_message_within_the_limit_is_refused() {
        let bytes = framed(&request(9));
        for size in [1, 1000] {
            for cut in 0..bytes.len() {
                assert_eq!(read_in(size, &bytes[..cut]), Err(Code::Internal));
            }
            assert_eq!(read_in(size, &bytes.repeat(2)), Err(Code::Internal));
            assert_eq!(read_in(size, &[1, 0, 0, 0, 0]), Err(Code::Internal));
            assert_eq!(read_in(size, &[0, 0, 0, 0, 1, 7]), Err(Code::Internal));
            assert_eq!(read_in(size, &framed(&request(99))), Err(Code::OutOfRange));
        }
    }
}
