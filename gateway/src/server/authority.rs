//! Lets the Python client dial a list of addresses.
//!
//! It puts the whole list in `:authority`, for which the HTTP/2 library resets the request. Nothing
//! here reads that header, so its value is overwritten on the way in. The length stays the same,
//! which keeps both ends' HPACK tables (RFC 7541) in step. The scan holds no bytes back, and ends
//! for good at a first request without such a list, or at anything that client does not send.

const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const PADDED_OR_PRIORITY: u8 = 0x8 | 0x20;
const NAME: &[u8] = b":authority";
/// In HPACK's static table.
const NAME_INDEX: usize = 1;

pub(super) struct AuthorityMask {
    frame: Frame,
    field: Field,
    has_seen_request: bool,
    has_seen_list: bool,
}

enum Frame {
    Head {
        bytes: [u8; HEAD_BYTES],
        filled: usize,
    },
    Payload {
        left: usize,
        has_fields: bool,
    },
}

/// Where the scan is within a header field.
#[derive(Clone, Copy)]
enum Field {
    Start,
    Integer {
        of: Number,
        value: usize,
        shift: u32,
    },
    StringStart(Text),
    String {
        of: Text,
        left: usize,
    },
}

#[derive(Clone, Copy)]
enum Number {
    /// A whole field's index, or the table's size.
    Alone,
    NameIndex,
    Length(Text),
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    /// So far it could be [`NAME`].
    LikelyName,
    OtherName,
    Authority,
    OtherValue,
}

impl Field {
    /// An integer that starts in the low bits of `byte`.
    fn integer(of: Number, byte: u8, mask: u8) -> Self {
        let value = usize::from(byte & mask);
        match byte & mask == mask {
            true => Self::Integer {
                of,
                value,
                shift: 0,
            },
            false => Self::after(of, value),
        }
    }

    fn after(number: Number, value: usize) -> Self {
        match (number, value) {
            (Number::Alone, _) => Self::Start,
            (Number::NameIndex, 0) => Self::StringStart(Text::LikelyName),
            (Number::NameIndex, NAME_INDEX) => Self::StringStart(Text::Authority),
            (Number::NameIndex, _) => Self::StringStart(Text::OtherValue),
            (Number::Length(Text::LikelyName), _) if value != NAME.len() => {
                Self::string(Text::OtherName, value)
            }
            (Number::Length(of), _) => Self::string(of, value),
        }
    }

    fn string(of: Text, left: usize) -> Self {
        match (of, left) {
            (Text::LikelyName, 0) => Self::StringStart(Text::Authority),
            (Text::OtherName, 0) => Self::StringStart(Text::OtherValue),
            (_, 0) => Self::Start,
            _ => Self::String { of, left },
        }
    }

    /// None for an integer that no header block has room for.
    fn next(self, byte: u8) -> Option<Self> {
        Some(match self {
            Self::Start => match byte {
                0x80.. => Self::integer(Number::Alone, byte, 0x7f),
                0x40.. => Self::integer(Number::NameIndex, byte, 0x3f),
                0x20.. => Self::integer(Number::Alone, byte, 0x1f),
                _ => Self::integer(Number::NameIndex, byte, 0x0f),
            },
            Self::Integer { shift: 28.., .. } => return None,
            Self::Integer { of, value, shift } => {
                let (value, shift) = (value + (usize::from(byte & 0x7f) << shift), shift + 7);
                match byte {
                    0x80.. => Self::Integer { of, value, shift },
                    _ => Self::after(of, value),
                }
            }
            Self::StringStart(of) => {
                // A Huffman-coded string is passed over.
                let of = match (of, byte) {
                    (Text::LikelyName, 0x80..) => Text::OtherName,
                    (Text::Authority, 0x80..) => Text::OtherValue,
                    _ => of,
                };
                Self::integer(Number::Length(of), byte, 0x7f)
            }
            Self::String {
                of: Text::LikelyName,
                left,
            } if byte != NAME[NAME.len() - left] => Self::string(Text::OtherName, left - 1),
            Self::String { of, left } => Self::string(of, left - 1),
        })
    }
}

impl AuthorityMask {
    pub fn new() -> Self {
        Self {
            frame: Frame::Payload {
                left: PREFACE_BYTES,
                has_fields: false,
            },
            field: Field::Start,
            has_seen_request: false,
            has_seen_list: false,
        }
    }

    /// Takes the connection's next bytes. None means that it needs no more of them.
    pub fn apply(&mut self, mut input: &mut [u8]) -> Option<()> {
        while !input.is_empty() {
            let taken = match &mut self.frame {
                Frame::Head { bytes, filled } => {
                    bytes[*filled] = input[0];
                    *filled += 1;
                    if *filled == HEAD_BYTES {
                        let head = *bytes;
                        self.start_frame(head)?;
                    }
                    1
                }
                Frame::Payload { left: 0, .. } => {
                    self.frame = Frame::Head {
                        bytes: [0; HEAD_BYTES],
                        filled: 0,
                    };
                    0
                }
                Frame::Payload { left, has_fields } => {
                    let taken = input.len().min(*left);
                    *left -= taken;
                    if *has_fields {
                        self.scan(&mut input[..taken])?;
                    }
                    taken
                }
            };
            input = &mut input[taken..];
        }
        Some(())
    }

    fn start_frame(&mut self, [a, b, c, kind, flags, ..]: [u8; HEAD_BYTES]) -> Option<()> {
        let is_ordinary = self.has_seen_request && !self.has_seen_list && kind != CONTINUATION;
        if is_ordinary || (kind == HEADERS && flags & PADDED_OR_PRIORITY != 0) {
            return None;
        }
        self.has_seen_request |= kind == HEADERS;
        self.frame = Frame::Payload {
            left: u32::from_be_bytes([0, a, b, c]) as usize,
            has_fields: matches!(kind, HEADERS | CONTINUATION),
        };
        Some(())
    }

    fn scan(&mut self, fields: &mut [u8]) -> Option<()> {
        for byte in fields {
            let is_authority = matches!(
                self.field,
                Field::String {
                    of: Text::Authority,
                    ..
                }
            );
            self.field = self.field.next(*byte)?;
            if is_authority {
                self.has_seen_list |= *byte == b',';
                *byte = b'x';
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "10.0.0.1:8081,[::1]:8081";

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 0, 0, 0, 0, 1], payload].concat()
    }

    fn literal(name: &str, value: &str) -> Vec<u8> {
        [
            &[0x40, name.len() as u8],
            name.as_bytes(),
            &[value.len() as u8],
            value.as_bytes(),
        ]
        .concat()
    }

    /// Two requests, in which the list also stands where it must be left alone.
    fn connection(authority: &str) -> Vec<u8> {
        let decoy = literal(":authority", LIST);
        // 227 bytes, so that its length takes two.
        let long_value = [&[0x0f, 0x10, 0x7f, 100], &decoy.repeat(7)[..227]].concat();
        let first = [
            vec![0x3f, 0xe1, 0x1f, 0x83],
            literal(":authoritx", LIST),
            long_value,
            literal(":authority", authority),
        ]
        .concat();
        let second = [
            &[0xff, 0x01, 0x41, authority.len() as u8],
            authority.as_bytes(),
        ]
        .concat();
        let (start, end) = first.split_at(first.len() - 5);
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(0x4, &[]),
            frame(HEADERS, start),
            frame(CONTINUATION, end),
            frame(0x0, &decoy),
            frame(HEADERS, &second),
        ]
        .concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        let expected = connection(&"x".repeat(LIST.len()));
        for size in 1..=expected.len() {
            let (mut mask, mut bytes) = (AuthorityMask::new(), connection(LIST));
            assert!(bytes.chunks_mut(size).all(|it| mask.apply(it).is_some()));
            assert_eq!(bytes, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn it_ends_after_a_first_request_with_one_address() {
        assert_eq!(
            AuthorityMask::new().apply(&mut connection("10.0.0.1:8081")),
            None
        );
    }

    #[test]
    fn garbage_is_at_worst_masked() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let fields = Vec::from_iter((0..64).map(|_| random.u8(..) | random.u8(..)));
            let sent = [connection(LIST), frame(HEADERS, &fields)].concat();
            let mut bytes = sent.clone();
            AuthorityMask::new().apply(&mut bytes);
            assert!(
                bytes
                    .iter()
                    .zip(sent)
                    .all(|(now, was)| [was, b'x'].contains(now))
            );
        }
    }
}
