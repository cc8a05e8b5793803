//! A stored message as a consumer or a checker gets it.

use halfmq_config::names::DEAD_LETTER_PREFIX;
use halfmq_protocol::record::{self, Codec};
use halfmq_protocol::rocketmq::{
    DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource, SystemProperties,
};
use md5::{Digest as _, Md5};
use prost_types::Timestamp;

fn from_ms(ms: u64) -> Timestamp {
    Timestamp {
        seconds: (ms / 1000) as i64,
        nanos: (ms % 1000) as i32 * 1_000_000,
    }
}

pub(super) fn present(topic: Resource, mut stored: record::Message, half: bool) -> Message {
    if !stored.origin_message_id.is_empty() {
        let name = "ORIGIN_MESSAGE_ID".to_owned();
        stored
            .properties
            .insert(name, stored.origin_message_id.clone());
    }
    let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let is_delayed = stored.deliver_at_ms != 0;
    let system = SystemProperties {
        // MD5 is the only digest that every client spells the same way.
        body_digest: Some(Digest {
            r#type: DigestType::Md5.into(),
            checksum: format!("{:X}", Md5::digest(&stored.body)),
        }),
        body_encoding: match stored.codec() {
            Codec::Gzip | Codec::Zlib => Encoding::Gzip.into(),
            _ => Encoding::Identity.into(),
        },
        message_type: match half {
            true => MessageType::Transaction.into(),
            false if is_delayed => MessageType::Delay.into(),
            false if !stored.message_group.is_empty() => MessageType::Fifo.into(),
            false => MessageType::Normal.into(),
        },
        message_group: non_empty(stored.message_group),
        delivery_timestamp: is_delayed.then(|| from_ms(stored.deliver_at_ms)),
        dead_letter_queue: topic
            .name
            .starts_with(DEAD_LETTER_PREFIX)
            .then(|| DeadLetterQueue {
                topic: stored.origin_topic,
                message_id: stored.message_id.clone(),
            }),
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
