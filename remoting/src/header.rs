//! The two encodings of a frame's header.

use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use compact_str::{CompactString, ToCompactString};
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::reader::{long_text, short_text, take};
use crate::{Encoding, Fields, Frame, MAX_FIELDS, Malformed};

/// By their number in the binary encoding.
const LANGUAGES: [&str; 13] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST",
];
const OTHER: usize = 7;

fn language(number: Option<usize>) -> &'static str {
    let known = number.and_then(|number| LANGUAGES.get(number));
    known.unwrap_or(&LANGUAGES[OTHER])
}

fn number_of(language: &str) -> Option<usize> {
    LANGUAGES.iter().position(|known| *known == language)
}

/// Fields are meant to be strings, but the C++ client writes numbers bare. Null is empty.
#[derive(Default)]
struct Scalar(CompactString);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Scalar::default())
    }
}

macro_rules! visit_as_text {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Self, E> {
            Ok(Self(value.to_compact_string()))
        }
    )*};
}

impl Visitor<'_> for Scalar {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(Self(value.into()))
    }

    visit_as_text!(visit_bool(bool), visit_i64(i64), visit_u64(u64));

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Fields::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("header fields")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut count = 0;
        while let Some((Scalar(name), Scalar(value))) = map.next_entry()? {
            self.put(name, value);
            // A repeated name counts, as each costs a search.
            count += 1;
            if count > MAX_FIELDS {
                return Err(A::Error::custom("too many fields"));
            }
        }
        Ok(self)
    }
}

pub(crate) fn decode_json(bytes: &[u8]) -> Result<Frame, Malformed> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Header {
        code: i32,
        language: Scalar,
        version: i32,
        opaque: i32,
        flag: i32,
        remark: Scalar,
        ext_fields: Option<Fields>,
    }
    let header = serde_json::from_slice::<Header>(bytes);
    let header = header.map_err(|error| Malformed::json("a frame's header", &error))?;
    let name = header.language.0;
    Ok(Frame {
        encoding: Encoding::Json,
        code: header.code,
        language: language(number_of(&name).or_else(|| name.parse().ok())),
        version: header.version,
        opaque: header.opaque,
        flag: header.flag,
        remark: header.remark.0.into(),
        fields: header.ext_fields.unwrap_or_default(),
        body: Bytes::new(),
    })
}

pub(crate) fn encode_json(frame: &Frame, into: &mut Vec<u8>) {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Header<'a> {
        code: i32,
        ext_fields: &'a Fields,
        flag: i32,
        language: &'a str,
        opaque: i32,
        #[serde(skip_serializing_if = "str::is_empty")]
        remark: &'a str,
        version: i32,
    }
    let header = Header {
        code: frame.code,
        ext_fields: &frame.fields,
        flag: frame.flag,
        language: frame.language,
        opaque: frame.opaque,
        remark: &frame.remark,
        version: frame.version,
    };
    serde_json::to_writer(into, &header).expect("strings and numbers are JSON");
}

pub(crate) fn decode_binary(mut bytes: Bytes) -> Result<Frame, Malformed> {
    let mut frame = Frame {
        encoding: Encoding::Binary,
        code: bytes.try_get_i16()?.into(),
        language: language(Some(bytes.try_get_u8()?.into())),
        version: bytes.try_get_i16()?.into(),
        opaque: bytes.try_get_i32()?,
        flag: bytes.try_get_i32()?,
        remark: long_text(&mut bytes)?,
        ..Frame::default()
    };
    let length = bytes.try_get_i32()?;
    let mut entries = take(&mut bytes, length)?;
    let mut count = 0;
    while entries.has_remaining() {
        let name = short_text(&mut entries)?;
        let value = long_text(&mut entries)?;
        frame.fields.put(name.into(), value.into());
        count += 1;
        if count > MAX_FIELDS {
            return Err(Malformed(format!("a header has over {MAX_FIELDS} fields")));
        }
    }
    Ok(frame)
}

pub(crate) fn encode_binary(frame: &Frame, into: &mut Vec<u8>) {
    into.put_i16(frame.code as i16);
    into.put_u8(number_of(frame.language).unwrap_or(OTHER) as u8);
    into.put_i16(frame.version as i16);
    into.put_i32(frame.opaque);
    into.put_i32(frame.flag);
    into.put_u32(frame.remark.len() as u32);
    into.put_slice(frame.remark.as_bytes());
    let sizes = frame.fields.iter().map(|(k, v)| 6 + k.len() + v.len());
    into.put_u32(sizes.sum::<usize>() as u32);
    for (name, value) in frame.fields.iter() {
        into.put_u16(name.len() as u16);
        into.put_slice(name.as_bytes());
        into.put_u32(value.len() as u32);
        into.put_slice(value.as_bytes());
    }
}
