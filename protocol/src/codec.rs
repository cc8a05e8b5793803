//! prost's codec, with a look at each send before it is decoded.
//!
//! Two bytes on the wire can become hundreds in memory. Every other request is small enough for
//! that not to matter, but a send must have room for its bodies.

use std::any::TypeId;
use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

use crate::rocketmq::SendMessageRequest;

/// Both are well above what the gateway accepts, so that it explains an ordinary excess itself.
const MAX_MESSAGES: usize = 4096;
const MAX_BYTES_BESIDE_BODIES: usize = 2 << 20;
const MESSAGES_FIELD: u32 = 1;
const BODY_FIELD: u32 = 4;

/// tonic's default allocates 8 KiB twice for every call. These grow when they need to.
fn buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}

#[derive(Default)]
pub struct BoundedCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Codec for BoundedCodec<T, U>
where
    T: Message + 'static,
    U: Message + Default + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = BoundedDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::raw_encoder(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        BoundedDecoder(ProstCodec::<T, U>::raw_decoder(buffers()))
    }
}

pub struct BoundedDecoder<U>(ProstDecoder<U>);

impl<U: Message + Default + 'static> Decoder for BoundedDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        check::<U>(buffer.chunk())?;
        self.0.decode(buffer)
    }
}

/// The same for a whole message that is at hand.
pub fn decode_bounded<U: Message + Default + 'static>(bytes: Bytes) -> Result<U, Status> {
    check::<U>(&bytes)?;
    U::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

fn check<U: 'static>(bytes: &[u8]) -> Result<(), Status> {
    if TypeId::of::<U>() == TypeId::of::<SendMessageRequest>() && !is_modest(bytes) {
        return Err(Status::invalid_argument(format!(
            "the request has over {MAX_MESSAGES} messages, or over 2 MiB beside their bodies; \
             send fewer at a time"
        )));
    }
    Ok(())
}

/// The contents of each length-delimited field `number`, up to anything malformed.
fn fields(mut bytes: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !bytes.is_empty() {
            let (found, wire_type) = decode_key(&mut bytes).ok()?;
            if (found, wire_type) == (number, WireType::LengthDelimited) {
                let len = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                return bytes.split_off(..len);
            }
            skip_field(wire_type, found, &mut bytes, DecodeContext::default()).ok()?;
        }
        None
    })
}

fn is_modest(send: &[u8]) -> bool {
    let (mut count, mut body_bytes) = (0, 0);
    for message in fields(send, MESSAGES_FIELD).take(MAX_MESSAGES + 1) {
        count += 1;
        body_bytes += fields(message, BODY_FIELD).last().map_or(0, <[u8]>::len);
    }
    count <= MAX_MESSAGES && send.len() - body_bytes <= MAX_BYTES_BESIDE_BODIES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rocketmq::{self, SystemProperties};

    fn send(count: usize, body_bytes: usize, keys: usize) -> Vec<u8> {
        let message = rocketmq::Message {
            body: vec![0x0A; body_bytes].into(),
            system_properties: Some(SystemProperties {
                keys: vec![String::new(); keys],
                ..SystemProperties::default()
            }),
            ..rocketmq::Message::default()
        };
        let messages = vec![message; count];
        SendMessageRequest { messages }.encode_to_vec()
    }

    #[test]
    fn only_bodies_may_be_large() {
        assert!(is_modest(&send(3, 5 << 20, 10)));
        assert!(is_modest(&send(MAX_MESSAGES, 1, 10)));
        assert!(!is_modest(&send(MAX_MESSAGES + 1, 0, 0)));
        assert!(!is_modest(&send(1, 1, 1 << 20)));
    }

    #[test]
    fn a_cut_request_is_left_to_the_decoder() {
        let whole = send(2, 20, 2);
        assert!((0..whole.len()).all(|len| is_modest(&whole[..len])));
    }
}
