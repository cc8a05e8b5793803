//! Routes echo the address that the client dialled. Its sessions then stay on that node and
//! outlive any broker, and one reachable address is all that a client needs.

use futures::future::join_all;
use halfmq_protocol::admin::{Topic, TopicType};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::rocketmq::{
    Broker, Code, Endpoints, MessageQueue, MessageType, Permission, QueryRouteRequest, Status,
};
use prost::Message;

use super::caller::Caller;
use super::status::{from_failure, status, topic_name};
use crate::Gateway;

/// Each queue of a route repeats the request's endpoints and topic.
const MAX_ECHOED_BYTES: usize = 1024;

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

        let live = self.shards.live();
        let ask = |shard: &u32| {
            self.shards
                .call(*shard, Kind::Route(name.clone()), caller.patience)
        };
        let replies: Vec<Result<Topic, _>> = join_all(live.iter().map(ask)).await;
        let mut queues = Vec::new();
        let message =
            "no broker is reachable from this node; check that the brokers run, and retry";
        let mut failure = status(Code::HaNotAvailable, message);
        for (shard, reply) in live.into_iter().zip(replies) {
            match reply {
                Ok(topic) => queues.extend(queues_of(shard, &topic, &request)),
                Err(why) => failure = from_failure(why),
            }
        }
        // An empty route would replace the client's last good one, and the Rust client divides by it.
        if queues.is_empty() {
            Err(failure)
        } else {
            Ok(queues)
        }
    }
}

fn queues_of(shard: u32, topic: &Topic, request: &QueryRouteRequest) -> Vec<MessageQueue> {
    let accepted: &[MessageType] = match topic.r#type() {
        TopicType::Any => &[MessageType::Normal, MessageType::Transaction],
        TopicType::Normal => &[MessageType::Normal],
        TopicType::Transaction => &[MessageType::Transaction],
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
