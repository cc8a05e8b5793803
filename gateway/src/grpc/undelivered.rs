//! Giving back the messages of a reply that there is no room to send.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{ChangeInvisibleRequest, Done};
use halfmq_protocol::rocketmq::Message;

use crate::Gateway;

const PATIENCE: Duration = Duration::from_millis(250);

/// Travels in the extensions of a receive's response.
#[derive(Clone)]
pub(crate) struct Undelivered {
    gateway: Arc<Gateway>,
    topic: String,
    group: String,
    receipts: Vec<String>,
}

impl Undelivered {
    pub(super) fn new(gateway: &Arc<Gateway>, group: String, messages: &[Message]) -> Option<Self> {
        let receipt = |it: &Message| it.system_properties.as_ref()?.receipt_handle.clone();
        Some(Self {
            topic: messages.first()?.topic.as_ref()?.name.clone(),
            gateway: gateway.clone(),
            group,
            receipts: messages.iter().filter_map(receipt).collect(),
        })
    }

    /// If this fails, the messages still return when their invisible time ends.
    pub async fn give_back(self) {
        let shards = &self.gateway.shards;
        let calls = self.receipts.into_iter().filter_map(|receipt| {
            let shard = shards.owner_of(&receipt)?;
            let change = Kind::ChangeInvisible(ChangeInvisibleRequest {
                topic: self.topic.clone(),
                group: self.group.clone(),
                receipt,
                invisible_ms: 0,
                suspend: false,
            });
            Some(shards.call::<Done>(shard, change, PATIENCE))
        });
        join_all(calls).await;
    }
}
