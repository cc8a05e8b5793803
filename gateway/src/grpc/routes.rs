//! Routes echo the address that the client dialled. Its sessions then stay on that node and
//! outlive any broker, and one reachable address is all that a client needs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use halfmq_protocol::admin::{Topic, TopicType};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::rocketmq::{
    Broker, Code, Endpoints, MessageQueue, MessageType, Permission, QueryRouteRequest, Status,
};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::status::{from_failure, status, topic_name};
use crate::Gateway;

/// Each queue of a route repeats the request's endpoints and topic.
const MAX_ECHOED_BYTES: usize = 1024;
/// How long a route waits for a silent shard, once another has answered.
const STRAGGLER_GRACE: Duration = Duration::from_secs(1);

pub(super) fn shard_named(broker_name: &str) -> Option<u32> {
    broker_name.strip_prefix("shard-")?.parse().ok()
}

impl Gateway {
    pub(super) async fn query_route(
        &self,
        caller: &Caller,
        request: QueryRouteRequest,
    ) -> Result<Vec<MessageQueue>, Status> {
        let name = topic_name(request.topic.clone())?;
        let dialled = |endpoints: &Endpoints| !endpoints.addresses.is_empty();
        if !request.endpoints.as_ref().is_some_and(dialled)
            || request.encoded_len() > MAX_ECHOED_BYTES
        {
            let message = format!(
                "name the endpoints that you dialled, in a request of at most {MAX_ECHOED_BYTES} bytes"
            );
            return Err(status(Code::IllegalAccessPoint, message));
        }

        let parts = self.routable(name, caller.patience).await?.into_iter();
        let queues = parts.flat_map(|(shard, topic)| queues_of(shard, &topic, &request));
        Ok(queues.collect())
    }

    /// The shards that answer for the topic. While none is live, it waits for the first.
    async fn routable(
        &self,
        name: String,
        patience: Duration,
    ) -> Result<BTreeMap<u32, Topic>, Status> {
        let shards = &self.shards;
        let ask = async |shard| {
            let route = shards.call_supplied(shard, Kind::Route(name.clone()), patience);
            tokio::select! {
                biased;
                reply = route => Some((shard, reply)),
                () = shards.left_behind(shard) => None,
            }
        };
        let mut replies = FuturesUnordered::from_iter((0..shards.count()).map(&ask));
        let message =
            "no broker is reachable from this node; check that the brokers run, and retry";
        let (mut parts, mut failure) = (BTreeMap::new(), status(Code::HaNotAvailable, message));
        let mut limit = Instant::now() + patience + STRAGGLER_GRACE;
        while let Ok(Some(reply)) = timeout_at(limit, replies.next()).await {
            match reply {
                Some((shard, Ok(topic))) => {
                    parts.insert(shard, topic);
                    limit = limit.min(Instant::now() + STRAGGLER_GRACE);
                }
                Some((_, Err(why))) => failure = from_failure(why),
                None => {}
            }
        }
        // An empty route would replace the client's last good one, and the Rust client divides by it.
        if parts.is_empty() {
            Err(failure)
        } else {
            Ok(parts)
        }
    }
}

fn queues_of(shard: u32, topic: &Topic, request: &QueryRouteRequest) -> Vec<MessageQueue> {
    let accepted: &[MessageType] = match topic.r#type() {
        TopicType::Any => &[MessageType::Normal, MessageType::Transaction],
        TopicType::Normal => &[MessageType::Normal],
        TopicType::Transaction => &[MessageType::Transaction],
        TopicType::Fifo => &[MessageType::Fifo],
        TopicType::Delay => &[MessageType::Delay],
    };
    let queue = |id| MessageQueue {
        topic: request.topic.clone(),
        id,
        permission: Permission::ReadWrite.into(),
        broker: Some(Broker {
            name: format!("shard-{shard}"),
            id: 0,
            endpoints: request.endpoints.clone(),
        }),
        accept_message_types: accepted.iter().map(|kind| *kind as i32).collect(),
    };
    (0..topic.queues as i32).map(queue).collect()
}
