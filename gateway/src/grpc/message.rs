//! From a producer's message to the stored one. The limits are upstream's, and keep every
//! message expressible in the classic protocol too.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use halfmq_protocol::cluster::SendRequest;
use halfmq_protocol::record::{self, Codec};
use halfmq_protocol::rocketmq::{Code, Encoding, Message, MessageType, Status, SystemProperties};
use prost_types::Timestamp;

use super::caller::{Caller, Dialect};
use super::compression::codec_of;
use super::reserved::is_reserved;
use super::status::{not_implemented, status, topic_name};
use crate::compression::MAX_BODY_BYTES;
use crate::message_limits::{MAX_DELAY, MAX_ID_BYTES, immunity_ms};
use crate::remoting::fits_classic_clients;

const MAX_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 << 10;
const MAX_ORIGIN_BYTES: usize = 1024;
const MAX_RECOVERY_DURATION: Duration = Duration::from_secs(3600);
/// Upstream's limit of 64 is exclusive.
const MAX_GROUP_BYTES: usize = 63;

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
pub(super) fn admit(caller: &Caller, message: Message) -> Result<Box<SendRequest>, Status> {
    let topic = topic_name(message.topic)?;
    let mut system = message.system_properties.unwrap_or_default();
    let half = is_half(&system)?;
    system.keys.retain(|key| !key.is_empty());
    let due = system
        .delivery_timestamp
        .map(|time| deliver_at_ms(time, SystemTime::now()));
    let recovery_duration = system.orphaned_transaction_recovery_duration;
    let born_ip = caller
        .address
        .map(|address| match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
    let stored = record::Message {
        codec: match system.body_encoding() {
            Encoding::Gzip => codec_of(&message.body).into(),
            Encoding::Identity | Encoding::Unspecified => Codec::None.into(),
        },
        message_id: system.message_id,
        body: message.body,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys,
        properties: message.user_properties,
        message_group: system.message_group.unwrap_or_default(),
        deliver_at_ms: due.transpose()?.unwrap_or(0),
        born_ms: system.born_timestamp.map_or(0, to_ms),
        born_host: system.born_host,
        born_ip: born_ip.unwrap_or_default().into(),
        born_port: caller.address.map_or(0, |address| address.port().into()),
        sender: caller.id.clone(),
        trace_context: system.trace_context.unwrap_or_default(),
        ..record::Message::default()
    };
    check_content(&stored, caller.dialect)?;
    check_properties(&stored)?;
    Ok(Box::new(SendRequest {
        topic,
        half,
        first_check_delay_ms: match half {
            true => first_check_delay_ms(recovery_duration, &stored)?,
            false => None,
        },
        message: Some(stored),
        ..SendRequest::default()
    }))
}

fn is_half(system: &SystemProperties) -> Result<bool, Status> {
    // Taken for the default, a newer type could be delivered when it should be held.
    let unknown = |_| not_implemented("this message type or body encoding");
    let kind = MessageType::try_from(system.message_type).map_err(unknown)?;
    Encoding::try_from(system.body_encoding).map_err(unknown)?;
    let grouped = system.message_group.as_ref().is_some_and(|g| !g.is_empty());
    let delayed = system.delivery_timestamp.is_some();
    let conflict = |why| Err(status(Code::MessagePropertyConflictWithType, why));
    match (kind, grouped, delayed) {
        (MessageType::Lite, ..) => Err(not_implemented("lite topics")),
        (MessageType::Priority, ..) => Err(not_implemented("priority messages")),
        (MessageType::Transaction, _, true) => conflict(
            "a transactional message can have no delivery time, since its commit makes it \
             visible; have its consumer send the delayed message",
        ),
        (MessageType::Transaction, true, _) => conflict(
            "a transactional message can have no message group, since the commits decide the \
             order; remove the group",
        ),
        (_, true, true) => conflict(
            "a message can have a message group or a delivery time, but not both; remove one",
        ),
        (MessageType::Fifo, false, _) => Err(status(
            Code::IllegalMessageGroup,
            "give a FIFO message a message group",
        )),
        (MessageType::Delay, _, false) => Err(status(
            Code::IllegalDeliveryTime,
            "give a delayed message a delivery time",
        )),
        _ => Ok(kind == MessageType::Transaction),
    }
}

/// Rounded up, so that it is never early. Never 0, which would mean that it is not delayed.
fn deliver_at_ms(time: Timestamp, now: SystemTime) -> Result<u64, Status> {
    let due_ms = to_ms(time) + u64::from(time.nanos % 1_000_000 > 0);
    require(
        due_ms <= to_ms((now + MAX_DELAY).into()),
        Code::IllegalDeliveryTime,
        || {
            "the delivery time is over a year (366 days) ahead; check its unit, or give an earlier one".into()
        },
    )?;
    Ok(due_ms.max(1))
}

fn check_content(message: &record::Message, dialect: Dialect) -> Result<(), Status> {
    let (id, tag, bytes) = (&message.message_id, &message.tag, message.body.len());
    let empty = match dialect {
        // It panics on a code that is newer than itself.
        Dialect::Rust => Code::BadRequest,
        _ => Code::MessageBodyEmpty,
    };
    require(bytes > 0, empty, || {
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
    let group = &message.message_group;
    let good_group = group.is_empty() || (is_word(group) && group.len() <= MAX_GROUP_BYTES);
    require(good_group, Code::IllegalMessageGroup, || {
        format!(
            "a message group needs 1 to {MAX_GROUP_BYTES} bytes, not all blank, and no control characters"
        )
    })?;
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
    let bytes = message.tag.len()
        + message.keys.iter().map(String::len).sum::<usize>()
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
    // Only thousands of short keys can pass the limits above and fail this one.
    let fits = message.keys.len() <= MAX_PROPERTIES || fits_classic_clients(message);
    require(fits, Code::MessagePropertiesTooLarge, || {
        "the message has too many keys for a classic consumer to read it; use fewer".into()
    })?;
    for (name, value) in properties {
        require(!is_reserved(name), Code::IllegalMessagePropertyKey, || {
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
    immunity_ms(message).map_err(|why| status(Code::BadRequest, why))
}

/// Clamped to what a timestamp can hold, as clients fail a whole receive over one bad time.
fn to_ms(time: Timestamp) -> u64 {
    const YEAR_9999_SECONDS: i64 = 253_370_764_800;
    let ms = time.nanos.clamp(0, 999_999_999) as u64 / 1_000_000;
    time.seconds.clamp(0, YEAR_9999_SECONDS) as u64 * 1000 + ms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_time_is_never_early_nor_zero_nor_over_a_year_ahead() {
        let due = |seconds, nanos| {
            let due = deliver_at_ms(Timestamp { seconds, nanos }, SystemTime::UNIX_EPOCH);
            due.map_err(|status| status.code())
        };
        assert_eq!([due(5, 7_000_000), due(5, 7_000_001)], [Ok(5007), Ok(5008)]);
        assert_eq!([due(0, 0), due(i64::MIN, -1)], [Ok(1); 2]);
        let year = 366 * 24 * 3600;
        assert_eq!(due(year, 0), Ok(year as u64 * 1000));
        assert_eq!(
            [due(year, 1), due(i64::MAX, i32::MAX)],
            [Err(Code::IllegalDeliveryTime); 2]
        );
    }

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
