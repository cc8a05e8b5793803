//! Messages and filters, between the protocol's form and the client's.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{Message, MessageBuilder, MessageView};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

#[derive(Deserialize)]
#[serde(tag = "type", content = "expression", rename_all = "snake_case")]
pub enum Filter {
    Tag(String),
    Sql(String),
}

impl Filter {
    pub fn build(self) -> FilterExpression {
        match self {
            Self::Tag(expression) => FilterExpression::new(FilterType::Tag, expression),
            Self::Sql(expression) => FilterExpression::new(FilterType::Sql, expression),
        }
    }
}

#[derive(Deserialize)]
pub struct Outgoing {
    topic: String,
    body: String,
    tag: Option<String>,
    keys: Vec<String>,
    properties: HashMap<String, String>,
    message_group: Option<String>,
    deliver_at_ms: Option<i64>,
}

impl Outgoing {
    pub fn build(self, in_transaction: bool) -> anyhow::Result<impl Message> {
        let mut builder = MessageBuilder::builder()
            .set_topic(self.topic)
            .set_body(block_in_place(|| BASE64_STANDARD.decode(self.body))?)
            .set_keys(self.keys)
            .set_properties(self.properties);
        if let Some(tag) = self.tag {
            builder = builder.set_tag(tag);
        }
        if let Some(group) = self.message_group {
            builder = builder.set_message_group(group);
        }
        if let Some(at_ms) = self.deliver_at_ms {
            // The client takes whole seconds.
            builder = builder.set_delivery_timestamp(at_ms / 1000);
        }
        if in_transaction {
            builder = builder.enable_transaction();
        }
        Ok(builder.build()?)
    }
}

pub fn describe(view: &MessageView) -> Value {
    json!({
        "message_id": view.message_id(),
        "topic": view.topic(),
        "body": block_in_place(|| BASE64_STANDARD.encode(view.body())),
        "tag": view.tag(),
        "keys": view.keys(),
        "properties": view.properties(),
        "message_group": view.message_group(),
        "deliver_at_ms": view.delivery_timestamp().map(|seconds| seconds * 1000),
        "attempt": view.delivery_attempt(),
    })
}
