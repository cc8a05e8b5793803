//! Frames, and both encodings of their header.

use bytes::BytesMut;
use halfmq_remoting::{
    Encoding, Frame, MAX_FIELDS, MAX_FRAME_BYTES, MAX_HEADER_BYTES, Malformed, code, status,
};
use proptest::prelude::*;

use crate::{damage, damaged, hex};

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Binary];
/// code, language, version, opaque, flag; the remark; the entries, of which there is one.
const BINARY_HEADER: &str =
    "0069 09 013D 00000007 00000002  00000002 6869  0000000C 0005 746F706963 00000001 54";

fn with_header(encoding: u8, header: &[u8]) -> Result<Frame, Malformed> {
    let start = u32::from(encoding) << 24 | header.len() as u32;
    Frame::decode([&start.to_be_bytes(), header].concat().into())
}

fn from_json(header: &str) -> Result<Frame, Malformed> {
    with_header(0, header.as_bytes())
}

fn take(bytes: &[u8]) -> Result<Option<Frame>, Malformed> {
    Frame::take(&mut bytes.into())
}

#[test]
fn a_binary_frame_has_the_documented_bytes() {
    let bytes = hex(&format!("00000029 01 000023 {BINARY_HEADER} CAFE"));
    let frame = Frame {
        language: "GO",
        version: 317,
        ..Frame::request(code::ROUTE)
            .one_way()
            .answering(7, Encoding::Binary)
    };
    let frame = frame
        .with_remark("hi")
        .with("topic", "T")
        .with_body(hex("CAFE"));
    assert_eq!(frame.encode(), bytes);
    assert_eq!(frame.encode_head(), bytes[..bytes.len() - 2]);
    assert!(frame.is_one_way() && !frame.is_response());
    assert_eq!(take(&bytes), Ok(Some(frame)));
}

#[test]
fn a_json_answer_has_the_documented_bytes_and_only_strings_as_fields() {
    let header = r#"{"code":19,"extFields":{"maxOffset":"3","on":"true"},"flag":1,"language":"JAVA","opaque":-2,"version":479}"#;
    let frame = Frame::response(status::PULL_NOT_FOUND).answering(-2, Encoding::Json);
    let frame = frame.with("maxOffset", 3).with("on", true).with_body("B");
    assert_eq!(
        frame.encode(),
        [&hex("0000006F 00 00006A"), header.as_bytes(), b"B"].concat()
    );
    assert!(frame.is_response() && !frame.is_one_way());
}

#[test]
fn json_headers_are_read_as_each_client_writes_them() {
    let plain = Frame::request(code::ROUTE).answering(7, Encoding::Json);
    let with_topic = plain.clone().with("topic", "T");
    for (rest, expected) in [
        (r#""serializeTypeCurrentRPC":"JSON""#, plain.clone()),
        (r#""remark":"","extFields":{}"#, plain.clone()),
        (r#""remark":null,"extFields":null"#, plain.clone()),
        (
            r#""unknown":[{"a":1}], "extFields" : {"topic":"\u0054"}"#,
            with_topic,
        ),
        (
            r#""extFields":{"a":-3,"b":true}"#,
            plain.clone().with("a", -3).with("b", true),
        ),
        (
            r#""extFields":{"i":"a\u0001\ud83d\ude80\u0002"}"#,
            plain.with("i", "a\u{1}🚀\u{2}"),
        ),
    ] {
        let header =
            format!(r#"{{"code":105,"language":"JAVA","version":479,"opaque":7,"flag":0,{rest}}}"#);
        assert_eq!(from_json(&header), Ok(expected), "{rest}");
    }
}

#[test]
fn languages_have_upstreams_numbers_and_an_unknown_one_is_other() {
    let known = [
        (0, "JAVA"),
        (1, "CPP"),
        (2, "DOTNET"),
        (3, "PYTHON"),
        (9, "GO"),
        (12, "RUST"),
    ];
    for (number, name) in known.into_iter().chain([(200, "OTHER")]) {
        let mut header = hex(BINARY_HEADER);
        header[2] = number;
        let by_name = from_json(&format!(r#"{{"language":"{name}"}}"#));
        let by_number = from_json(&format!(r#"{{"language":{number}}}"#));
        for frame in [with_header(1, &header), by_name, by_number] {
            assert_eq!(frame.unwrap().language, name);
        }
    }
    assert_eq!(
        from_json(r#"{"language":"ZIG"}"#).unwrap().language,
        "OTHER"
    );
}

#[test]
fn a_length_out_of_bounds_is_refused_before_the_frame_has_come() {
    let most = MAX_FRAME_BYTES as u32 - 4;
    for length in [4, most] {
        assert_eq!(take(&length.to_be_bytes()), Ok(None));
    }
    for length in [0, 3, most + 1, u32::MAX] {
        assert!(take(&length.to_be_bytes()).is_err(), "{length}");
    }
    assert!(take(b"PRI * HTTP/2.0").unwrap_err().0.contains("gRPC"));
}

#[test]
fn a_header_may_reach_its_limits_and_not_pass_them() {
    for encoding in ENCODINGS {
        let empty = Frame::request(1).answering(0, encoding).with_remark("x");
        let with_fields =
            |count| (0..count).fold(empty.clone(), |it, n: usize| it.with(&n.to_string(), n));
        let others = empty.encode().len() - 8 - 1;
        let of_size = |bytes: usize| empty.clone().with_remark("x".repeat(bytes - others));
        assert!(take(&with_fields(MAX_FIELDS).encode()).is_ok());
        assert!(take(&with_fields(MAX_FIELDS + 1).encode()).is_err());
        assert!(take(&of_size(MAX_HEADER_BYTES).encode()).is_ok());
        assert!(take(&of_size(MAX_HEADER_BYTES + 1).encode()).is_err());
    }
}

#[test]
fn a_repeated_name_counts_towards_the_limit_of_fields() {
    for encoding in ENCODINGS {
        let repeating = |count| {
            let empty = Frame::request(1).answering(0, encoding);
            let frame = (0..count).fold(empty, |it, n: usize| it.with(&format!("f{n:03}"), "v"));
            let mut bytes = frame.encode().to_vec();
            let second = bytes.windows(4).position(|it| it == b"f001").unwrap();
            bytes[second..][..4].copy_from_slice(b"f000");
            take(&bytes).map(|frame| frame.unwrap().fields.len())
        };
        assert_eq!(repeating(MAX_FIELDS).unwrap(), MAX_FIELDS - 1);
        assert!(repeating(MAX_FIELDS + 1).is_err());
    }
}

#[test]
fn a_bad_header_is_refused_and_not_quoted() {
    let deep = format!(r#"{{"secret":{}}}"#, "[".repeat(100_000));
    for header in [
        "",
        r#""secret""#,
        r#"{"code":"secret"}"#,
        r#"{"code":2147483648}"#,
        r#"{"extFields":{"a":["secret"]}}"#,
        r#"{"code":1} secret"#,
        &deep,
    ] {
        assert!(!from_json(header).unwrap_err().0.contains("secret"));
    }
    let good = hex(BINARY_HEADER);
    assert!(with_header(2, &good).is_err());
    for length in 0..good.len() {
        assert!(with_header(1, &good[..length]).is_err(), "cut to {length}");
    }
    // Each length made negative, and then each text made other than UTF-8.
    for place in [13, 19, 23, 30, 17, 25, 34] {
        let mut bad = good.clone();
        bad[place] = 0xFF;
        assert!(with_header(1, &bad).is_err(), "at {place}");
    }
}

#[test]
fn a_field_that_is_empty_is_absent_and_an_error_names_the_field_but_not_its_value() {
    let frame = Frame::request(1)
        .with("count", -3)
        .with("blank", "")
        .with("word", "secret");
    assert_eq!(frame.required("count"), Ok(-3));
    assert_eq!(frame.optional::<i32>("blank"), Ok(None));
    assert_eq!(frame.optional::<i32>("absent"), Ok(None));
    for name in ["count", "blank", "absent", "word"] {
        let error = frame.required::<u32>(name).unwrap_err().0;
        assert!(error.contains(name) && !error.contains("secret"), "{error}");
    }
}

prop_compose! {
    fn frame()(
        encoding in prop::sample::select(&ENCODINGS[..]),
        language in prop::sample::select(&["JAVA", "CPP", "GO", "OTHER"][..]),
        (code, version, opaque, flag) in any::<(i16, i16, i32, i32)>(),
        remark in "(?s).{0,12}",
        fields in prop::collection::btree_map("(?s).{0,6}", "(?s).{0,12}", 0..5),
        body in any::<Vec<u8>>(),
    ) -> Frame {
        let (code, version, body) = (code.into(), version.into(), body.into());
        let frame = Frame { encoding, code, language, version, opaque, flag, remark, body, ..Frame::default() };
        fields.iter().fold(frame, |frame, (name, value)| frame.with(name, value))
    }
}

proptest! {
    #[test]
    fn frames_come_out_of_a_stream_however_it_is_split(
        frames in prop::collection::vec(frame(), 1..4),
        chunk in 1..200_usize,
    ) {
        let bytes = Vec::from_iter(frames.iter().flat_map(Frame::encode));
        let (mut buffer, mut taken) = (BytesMut::new(), Vec::new());
        for chunk in bytes.chunks(chunk) {
            buffer.extend_from_slice(chunk);
            while let Some(frame) = Frame::take(&mut buffer).unwrap() {
                taken.push(frame);
            }
        }
        prop_assert_eq!((taken, buffer.len()), (frames, 0));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_is_one_that_can_be_written(frame in frame(), damage in damage()) {
        if let Ok(Some(read)) = take(&damaged(frame.encode(), &damage)) {
            prop_assert_eq!(take(&read.encode()), Ok(Some(read)));
        }
    }
}
