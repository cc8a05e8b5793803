//! `i32 length of the rest | u8 encoding | u24 header length | header | body`

use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use compact_str::ToCompactString;

use crate::{Fields, Malformed, header, reader};

/// The Java client's own limit.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// The largest is the answer to a batch, which lists an id for each message.
pub const MAX_HEADER_BYTES: usize = 2 << 20;
pub const MAX_FIELDS: usize = 128;
/// What a server says that it is: 5.3.3.
pub const VERSION: i32 = 479;

const RESPONSE: i32 = 1;
const ONE_WAY: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json = 0,
    Binary = 1,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub encoding: Encoding,
    /// One of [`code`](crate::code) in a request, and of [`status`](crate::status) in a response.
    pub code: i32,
    /// Upstream's name for the sender's language: "JAVA", "GO", ..., or "OTHER".
    pub language: &'static str,
    /// The sender's release, as an ordinal: 4.4.0 is 293, and 4.9.4 is 401.
    pub version: i32,
    /// A response repeats it.
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: Fields,
    pub body: Bytes,
}

impl Frame {
    pub fn request(code: i32) -> Self {
        Self {
            code,
            language: "JAVA",
            version: VERSION,
            ..Self::default()
        }
    }

    /// [`Frame::answering`] says which request it is for.
    pub fn response(status: i32) -> Self {
        Self {
            flag: RESPONSE,
            ..Self::request(status)
        }
    }

    pub fn answering(mut self, opaque: i32, encoding: Encoding) -> Self {
        (self.opaque, self.encoding) = (opaque, encoding);
        self
    }

    pub fn one_way(mut self) -> Self {
        self.flag |= ONE_WAY;
        self
    }

    pub fn with(mut self, name: &str, value: impl ToCompactString) -> Self {
        self.fields.insert(name, value);
        self
    }

    pub fn with_remark(mut self, remark: impl Into<String>) -> Self {
        self.remark = remark.into();
        self
    }

    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }

    /// None also if it is empty.
    pub fn optional_text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).filter(|text| !text.is_empty())
    }

    pub fn text(&self, name: &str) -> Result<&str, Malformed> {
        self.optional_text(name).ok_or_else(|| missing(name))
    }

    /// A number or a boolean.
    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Malformed> {
        let parsed = self.optional_text(name).map(str::parse).transpose();
        parsed.map_err(|_| {
            let kind = std::any::type_name::<T>();
            Malformed(format!("the header field {name} must be a valid {kind}"))
        })
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T, Malformed> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    /// How many bytes follow the four with which a frame starts.
    pub fn length(start: [u8; 4]) -> Result<usize, Malformed> {
        let length = u32::from_be_bytes(start) as usize;
        if (4..=MAX_FRAME_BYTES - 4).contains(&length) {
            return Ok(length);
        }
        Err(Malformed(format!(
            "a frame claims {length} bytes, and the limit is 16 MiB; \
             check that this is a classic RocketMQ client, as gRPC has another port"
        )))
    }

    /// Takes the first frame out of a buffer, once all of it is there.
    pub fn take(buffer: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let Some(start) = buffer.first_chunk() else {
            return Ok(None);
        };
        let length = Self::length(*start)?;
        if buffer.len() < 4 + length {
            return Ok(None);
        }
        buffer.advance(4);
        Self::decode(buffer.split_to(length).freeze()).map(Some)
    }

    /// Reads what follows the length.
    pub fn decode(mut bytes: Bytes) -> Result<Self, Malformed> {
        let (encoding, length) = (bytes.try_get_u8()?, bytes.try_get_uint(3)? as usize);
        if length > MAX_HEADER_BYTES {
            return Err(Malformed::new("a frame's header is over 2 MiB"));
        }
        let head = reader::take(&mut bytes, length)?;
        let frame = match encoding {
            0 => header::decode_json(&head)?,
            1 => header::decode_binary(head)?,
            _ => return Err(Malformed::new("a header is neither JSON nor ROCKETMQ")),
        };
        Ok(frame.with_body(bytes))
    }

    /// All that comes before the body, which can then be written without a copy.
    pub fn encode_head(&self) -> Vec<u8> {
        let mut head = Vec::with_capacity(256);
        head.put_u64(0);
        match self.encoding {
            Encoding::Json => header::encode_json(self, &mut head),
            Encoding::Binary => header::encode_binary(self, &mut head),
        }
        let length = head.len() - 8;
        let mut start = &mut head[..8];
        start.put_u32((4 + length + self.body.len()) as u32);
        start.put_u8(self.encoding as u8);
        start.put_uint(length as u64, 3);
        head
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.encode_head();
        bytes.extend_from_slice(&self.body);
        bytes
    }
}

fn missing(name: &str) -> Malformed {
    Malformed(format!("the request lacks the header field {name}; add it"))
}
