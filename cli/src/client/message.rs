//! Messages as the tools see them, and their wire forms.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use halfmq_protocol::rocketmq::{
    Encoding, Message, MessageType, RecoverOrphanedTransactionCommand, SystemProperties,
};

use super::{resource, wire_duration};

/// A message to send.
#[derive(Clone, Debug)]
pub struct Draft {
    pub topic: String,
    pub message_id: String,
    pub body: Bytes,
    pub is_half: bool,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: Vec<(String, String)>,
    /// Replaces the check policy's `timeout` for this half.
    pub first_check_delay: Option<Duration>,
    /// Makes it a FIFO message.
    pub message_group: Option<String>,
    /// Makes it a delayed message.
    pub deliver_at: Option<SystemTime>,
}

impl Draft {
    pub fn normal(topic: &str, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.to_owned(),
            // The length and version prefix of the official clients' ids.
            message_id: format!("01{:032X}", fastrand::u128(..)),
            body: body.into(),
            is_half: false,
            tag: None,
            keys: Vec::new(),
            properties: Vec::new(),
            first_check_delay: None,
            message_group: None,
            deliver_at: None,
        }
    }

    pub fn half(topic: &str, body: impl Into<Bytes>) -> Self {
        Self {
            is_half: true,
            ..Self::normal(topic, body)
        }
    }

    pub(super) fn into_wire(self) -> Message {
        let message_type = if self.is_half {
            MessageType::Transaction
        } else if self.message_group.is_some() {
            MessageType::Fifo
        } else if self.deliver_at.is_some() {
            MessageType::Delay
        } else {
            MessageType::Normal
        };
        Message {
            topic: resource(&self.topic),
            user_properties: self.properties.into_iter().collect(),
            system_properties: Some(SystemProperties {
                tag: self.tag,
                keys: self.keys,
                message_id: self.message_id,
                body_encoding: Encoding::Identity.into(),
                message_type: message_type.into(),
                born_timestamp: Some(SystemTime::now().into()),
                message_group: self.message_group,
                delivery_timestamp: self.deliver_at.map(Into::into),
                orphaned_transaction_recovery_duration: self
                    .first_check_delay
                    .and_then(wire_duration),
                ..Default::default()
            }),
            body: self.body,
        }
    }
}

/// What the server gave back for a send. For a half, it is all that a decision needs.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Receipt {
    pub topic: String,
    pub message_id: String,
    pub transaction_id: String,
    /// Empty unless the message is delayed.
    pub recall_handle: String,
}

/// A message from the server.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub topic: String,
    pub message_id: String,
    pub body: Bytes,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub queue: i32,
    pub offset: i64,
    /// Counts from 1.
    pub attempt: i32,
    pub receipt_handle: String,
    pub message_group: Option<String>,
    pub deliver_at: Option<SystemTime>,
    /// The topic that a dead letter was first sent to.
    pub origin_topic: Option<String>,
}

impl From<Message> for Delivery {
    fn from(message: Message) -> Self {
        let system = message.system_properties.unwrap_or_default();
        Self {
            topic: message.topic.unwrap_or_default().name,
            message_id: system.message_id,
            body: message.body,
            tag: system.tag,
            keys: system.keys,
            properties: message.user_properties.into_iter().collect(),
            queue: system.queue_id,
            offset: system.queue_offset.unwrap_or_default(),
            attempt: system.delivery_attempt.unwrap_or_default(),
            receipt_handle: system.receipt_handle.unwrap_or_default(),
            message_group: system.message_group,
            deliver_at: system.delivery_timestamp.and_then(|it| it.try_into().ok()),
            origin_topic: system.dead_letter_queue.map(|it| it.topic),
        }
    }
}

/// The broker's question: what became of this half's local transaction?
#[derive(Clone, Debug)]
pub struct Check {
    pub half: Receipt,
    pub message: Delivery,
}

impl From<RecoverOrphanedTransactionCommand> for Check {
    fn from(command: RecoverOrphanedTransactionCommand) -> Self {
        let message = Delivery::from(command.message.unwrap_or_default());
        Self {
            half: Receipt {
                topic: message.topic.clone(),
                message_id: message.message_id.clone(),
                transaction_id: command.transaction_id,
                ..Receipt::default()
            },
            message,
        }
    }
}
