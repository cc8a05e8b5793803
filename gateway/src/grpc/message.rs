//! Between RocketMQ's message and the stored one. The limits are upstream's, and keep every
//! message expressible in the classic protocol too.

use std::net::IpAddr;
use std::time::Duration;

use halfmq_protocol::cluster::SendRequest;
use halfmq_protocol::record::{self, Codec};
use halfmq_protocol::rocketmq::{
    Code, Digest, DigestType, Encoding, Message, MessageType, Resource, Status, SystemProperties,
};
use md5::{Digest as _, Md5};
use prost_types::Timestamp;

use super::caller::Caller;
use super::status::{not_implemented, status, topic_name};

pub(super) const MAX_BODY_BYTES: usize = 4 << 20;
pub(super) const MAX_ID_BYTES: usize = 128;
const MAX_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 << 10;
const MAX_ORIGIN_BYTES: usize = 1024;
const IMMUNITY_PROPERTY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
const MAX_IMMUNITY_SECONDS: i64 = 30 * 24 * 3600;
const MAX_RECOVERY_DURATION: Duration = Duration::from_secs(3600);

/// The classic protocol carries system fields as properties with these names.
const RESERVED_PROPERTIES: [&str; 16] = [
    "DELAY",
    "KEYS",
    "MAX_OFFSET",
    "MAX_RECONSUME_TIMES",
    "MIN_OFFSET",
    "ORIGIN_MESSAGE_ID",
    "PGROUP",
    "POP_CK",
    "REAL_QID",
    "REAL_TOPIC",
    "RECONSUME_TIME",
    "RETRY_TOPIC",
    "TAGS",
    "TRAN_MSG",
    "UNIQ_KEY",
    "WAIT",
];

fn require(holds: bool, code: Code, message: impl FnOnce() -> String) -> Result<(), Status> {
    if holds {
        Ok(())
    } else {
        Err(status(code, message()))
    }
}

fn is_clean(text: &str) -> bool {
    !text.contains(char::is_control)
}

fn is_word(text: &str) -> bool {
    !text.trim().is_empty() && is_clean(text)
}

/// Checks a message from a producer. The caller chooses its queue.
pub(super) fn admit(caller: &Caller, message: Message) -> Result<SendRequest, Status> {
    let topic = topic_name(message.topic)?;
    let system = message.system_properties.unwrap_or_default();
    let half = is_half(&system)?;
    let recovery_duration = system.orphaned_transaction_recovery_duration;
    let born_ip = caller
        .address
        .map(|address| match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
    let stored = record::Message {
        codec: match system.body_encoding() {
            Encoding::Gzip => Codec::Gzip.into(),
            Encoding::Identity | Encoding::Unspecified => Codec::None.into(),
        },
        message_id: system.message_id,
        body: message.body,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys,
        properties: message.user_properties,
        born_ms: system.born_timestamp.map_or(0, to_ms),
        born_host: system.born_host,
        born_ip: born_ip.unwrap_or_default().into(),
        born_port: caller.address.map_or(0, |address| address.port().into()),
        sender: caller.id.clone(),
        trace_context: system.trace_context.unwrap_or_default(),
        ..record::Message::default()
    };
    check_content(&stored)?;
    check_properties(&stored)?;
    Ok(SendRequest {
        topic,
        half,
        first_check_delay_ms: match half {
            true => first_check_delay_ms(recovery_duration, &stored)?,
            false => None,
        },
        message: Some(stored),
        queue: 0,
        request_id: None,
    })
}

fn is_half(system: &SystemProperties) -> Result<bool, Status> {
    // Taken for the default, a newer type could be delivered when it should be held.
    let unknown = |_| not_implemented("this message type or body encoding");
    let kind = MessageType::try_from(system.message_type).map_err(unknown)?;
    Encoding::try_from(system.body_encoding).map_err(unknown)?;
    let grouped = system.message_group.as_ref().is_some_and(|g| !g.is_empty());
    let delayed = system.delivery_timestamp.is_some();
    if kind == MessageType::Transaction {
        require(
            !grouped && !delayed,
            Code::MessagePropertyConflictWithType,
            || "a transactional message can have no message group and no delivery time".into(),
        )?;
        return Ok(true);
    }
    match kind {
        _ if grouped || kind == MessageType::Fifo => Err(not_implemented("FIFO messages")),
        _ if delayed || kind == MessageType::Delay => Err(not_implemented("delayed messages")),
        MessageType::Lite => Err(not_implemented("lite topics")),
        MessageType::Priority => Err(not_implemented("priority messages")),
        _ => Ok(false),
    }
}

fn check_content(message: &record::Message) -> Result<(), Status> {
    let (id, tag, bytes) = (&message.message_id, &message.tag, message.body.len());
    require(bytes > 0, Code::MessageBodyEmpty, || {
        "the message body is empty; send at least one byte".into()
    })?;
    require(bytes <= MAX_BODY_BYTES, Code::MessageBodyTooLarge, || {
        format!(
            "the message body is too large: {bytes} bytes, and the limit is 4 MiB \
             ({MAX_BODY_BYTES} bytes); store the data elsewhere and send a reference to it"
        )
    })?;
    require(
        is_word(id) && id.len() <= MAX_ID_BYTES,
        Code::IllegalMessageId,
        || format!("a message id needs 1 to {MAX_ID_BYTES} bytes and no control characters"),
    )?;
    let good_tag = tag.is_empty() || (is_word(tag) && !tag.contains('|'));
    require(good_tag, Code::IllegalMessageTag, || {
        "a tag must not be blank, nor hold `|` or control characters".into()
    })?;
    require(
        message.keys.iter().all(|key| is_word(key)),
        Code::IllegalMessageKey,
        || "a key must not be blank, nor hold control characters".into(),
    )?;
    let good_origin = |text: &String| text.len() <= MAX_ORIGIN_BYTES && is_clean(text);
    let origins = [&message.born_host, &message.trace_context];
    require(
        origins.into_iter().all(good_origin),
        Code::BadRequest,
        || {
            format!(
                "the born host and the trace context may each have {MAX_ORIGIN_BYTES} bytes, \
             and no control characters"
            )
        },
    )
}

fn check_properties(message: &record::Message) -> Result<(), Status> {
    let (properties, count) = (&message.properties, message.properties.len());
    // Each key counts with the separator that the classic protocol gives it.
    let bytes = message.tag.len()
        + message.keys.iter().map(|key| key.len() + 1).sum::<usize>()
        + properties
            .iter()
            .map(|(k, v)| k.len() + v.len())
            .sum::<usize>();
    let fits = count <= MAX_PROPERTIES && bytes <= MAX_PROPERTY_BYTES;
    require(fits, Code::MessagePropertiesTooLarge, || {
        format!(
            "the message has {count} properties, and {bytes} bytes of properties, tag and keys; \
             the limits are {MAX_PROPERTIES} and {MAX_PROPERTY_BYTES}, so move some into the body"
        )
    })?;
    for (name, value) in properties {
        let reserved = RESERVED_PROPERTIES.contains(&name.as_str());
        require(!reserved, Code::IllegalMessagePropertyKey, || {
            format!("the property name {name} is reserved; choose another")
        })?;
        require(
            is_word(name) && is_clean(value),
            Code::IllegalMessagePropertyKey,
            || {
                let name: String = name.chars().take(64).collect();
                format!(
                    "the property {name:?} has a blank name, or control characters; remove them"
                )
            },
        )?;
    }
    Ok(())
}

fn first_check_delay_ms(
    field: Option<prost_types::Duration>,
    message: &record::Message,
) -> Result<Option<u32>, Status> {
    if let Some(field) = field.filter(|field| *field != prost_types::Duration::default()) {
        let delay = Duration::try_from(field).ok();
        let delay = delay.filter(|delay| *delay <= MAX_RECOVERY_DURATION);
        let why = "orphaned_transaction_recovery_duration must be from 0 to 1 hour";
        let delay = delay.ok_or_else(|| status(Code::BadRequest, why))?;
        return Ok(Some(delay.as_millis() as u32));
    }
    let Some(text) = message.properties.get(IMMUNITY_PROPERTY) else {
        return Ok(None);
    };
    match text.trim().parse::<i64>() {
        // Upstream's way to say "as configured".
        Ok(-1) => Ok(None),
        Ok(seconds @ 0..=MAX_IMMUNITY_SECONDS) => Ok(Some(seconds as u32 * 1000)),
        _ => Err(status(
            Code::BadRequest,
            format!(
                "{IMMUNITY_PROPERTY} must be a whole number of seconds \
                 from 0 to {MAX_IMMUNITY_SECONDS}"
            ),
        )),
    }
}

/// Clamped to what a timestamp can hold, as clients fail a whole receive over one bad time.
fn to_ms(time: Timestamp) -> u64 {
    const YEAR_9999_SECONDS: i64 = 253_370_764_800;
    let ms = time.nanos.clamp(0, 999_999_999) as u64 / 1_000_000;
    time.seconds.clamp(0, YEAR_9999_SECONDS) as u64 * 1000 + ms
}

fn from_ms(ms: u64) -> Timestamp {
    Timestamp {
        seconds: (ms / 1000) as i64,
        nanos: (ms % 1000) as i32 * 1_000_000,
    }
}

/// A stored message as a consumer or a checker gets it.
pub(super) fn present(topic: Resource, mut stored: record::Message, half: bool) -> Message {
    if !stored.origin_message_id.is_empty() {
        let name = "ORIGIN_MESSAGE_ID".to_owned();
        stored
            .properties
            .insert(name, stored.origin_message_id.clone());
    }
    let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let system = SystemProperties {
        // MD5 is the only digest that every client spells the same way.
        body_digest: Some(Digest {
            r#type: DigestType::Md5.into(),
            checksum: format!("{:X}", Md5::digest(&stored.body)),
        }),
        body_encoding: match stored.codec() {
            Codec::Gzip => Encoding::Gzip.into(),
            _ => Encoding::Identity.into(),
        },
        message_type: match half {
            true => MessageType::Transaction.into(),
            false => MessageType::Normal.into(),
        },
        tag: non_empty(stored.tag),
        keys: stored.keys,
        message_id: stored.message_id,
        born_timestamp: Some(from_ms(stored.born_ms)),
        born_host: stored.born_host,
        store_timestamp: Some(from_ms(stored.stored_ms)),
        trace_context: non_empty(stored.trace_context),
        ..SystemProperties::default()
    };
    Message {
        topic: Some(topic),
        user_properties: stored.properties,
        system_properties: Some(system),
        body: stored.body,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_type_or_encoding_is_not_taken_for_the_default() {
        for (message_type, body_encoding) in [(99, 1), (1, 99)] {
            let system = SystemProperties {
                message_type,
                body_encoding,
                ..SystemProperties::default()
            };
            assert_eq!(is_half(&system).unwrap_err().code(), Code::NotImplemented);
        }
    }
}
