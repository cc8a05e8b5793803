//! Routes and assignments echo the address that the client dialled. Its sessions then stay on that node and
//! outlive any broker, and one reachable address is all that a client needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use halfmq_protocol::admin::{Topic, TopicType};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::rocketmq::{
    Assignment, Broker, Code, Endpoints, MessageQueue, MessageType, Permission,
    QueryAssignmentRequest, QueryRouteRequest, Status,
};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::status::{from_failure, group_name, readable_topic_name, status};
use crate::{Gateway, Shards};

/// Each queue of a route repeats the request's endpoints and topic.
const MAX_ECHOED_BYTES: usize = 1024;
const ALL_QUEUES: i32 = -1;
/// How long a route waits for a silent shard, once another has answered.
const STRAGGLER_GRACE: Duration = Duration::from_secs(1);

pub(super) fn shard_named(broker_name: &str) -> Option<u32> {
    broker_name.strip_prefix("shard-")?.parse().ok()
}

/// Returns the topic's name.
fn check(request: &QueryRouteRequest) -> Result<String, Status> {
    let name = readable_topic_name(request.topic.clone())?;
    let dialled = |endpoints: &Endpoints| !endpoints.addresses.is_empty();
    if !request.endpoints.as_ref().is_some_and(dialled) || request.encoded_len() > MAX_ECHOED_BYTES
    {
        let message = format!(
            "name the endpoints that you dialled, in a request of at most {MAX_ECHOED_BYTES} bytes"
        );
        return Err(status(Code::IllegalAccessPoint, message));
    }
    Ok(name)
}

impl Gateway {
    pub(super) async fn query_route(
        &self,
        caller: &Caller,
        request: QueryRouteRequest,
    ) -> Result<Vec<MessageQueue>, Status> {
        let parts = self
            .routable(check(&request)?, caller.patience)
            .await?
            .into_iter();
        let queues = parts
            .flat_map(|(shard, topic)| queues_of(shard, 0..topic.queues as i32, &topic, &request));
        Ok(queues.collect())
    }

    /// Every consumer gets every shard, also one that is away: a client drops the messages that it
    /// has of an entry that leaves. It keeps one poll open for each entry.
    pub(super) async fn query_assignment(
        &self,
        caller: &Caller,
        request: QueryAssignmentRequest,
    ) -> Result<Vec<Assignment>, Status> {
        self.push.heard(&caller.id);
        let QueryAssignmentRequest {
            topic,
            group,
            endpoints,
        } = request;
        let route = QueryRouteRequest { topic, endpoints };
        let (topic, group) = (check(&route)?, group_name(group)?);
        let settings = tokio::try_join!(
            self.shards.topic_settings(&topic, caller.patience),
            self.shards.group_settings(&group, caller.patience),
        );
        let (topic, group) = settings.map_err(from_failure)?;
        // A FIFO group's poll brings one message, so it gets more polls.
        let ids = if group.fifo {
            0..topic.queues as i32
        } else {
            ALL_QUEUES..ALL_QUEUES + 1
        };
        let queues = (0..self.shards.count())
            .flat_map(|shard| queues_of(shard, ids.clone(), &topic, &route));
        Ok(Vec::from_iter(queues.map(|queue| Assignment {
            message_queue: Some(queue),
        })))
    }

    /// The shards that answer for the topic. While none is live, it waits for the first.
    async fn routable(
        &self,
        name: String,
        patience: Duration,
    ) -> Result<BTreeMap<u32, Topic>, Status> {
        let shards = &self.shards;
        let ask = async |shard| {
            let route = shards.call_unless_behind(shard, Kind::Route(name.clone()), patience);
            Some((shard, route.await?))
        };
        let mut replies = FuturesUnordered::from_iter((0..shards.count()).map(&ask));
        let (mut parts, mut failure) = (BTreeMap::new(), Shards::none_reachable());
        let mut limit = Instant::now() + patience + STRAGGLER_GRACE;
        while let Ok(Some(reply)) = timeout_at(limit, replies.next()).await {
            match reply {
                Some((shard, Ok(topic))) => {
                    parts.insert(shard, topic);
                    limit = limit.min(Instant::now() + STRAGGLER_GRACE);
                }
                Some((_, Err(why))) => failure = why,
                None => {}
            }
        }
        // An empty route would replace the client's last good one, and the Rust client divides by it.
        if parts.is_empty() {
            Err(from_failure(failure))
        } else {
            Ok(parts)
        }
    }
}

fn queues_of(
    shard: u32,
    ids: Range<i32>,
    topic: &Topic,
    request: &QueryRouteRequest,
) -> Vec<MessageQueue> {
    let accepted: &[MessageType] = match topic.r#type() {
        TopicType::Any => &[
            MessageType::Normal,
            MessageType::Fifo,
            MessageType::Delay,
            MessageType::Transaction,
        ],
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
    ids.map(queue).collect()
}
