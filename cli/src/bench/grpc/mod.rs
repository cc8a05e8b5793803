//! Clients of `apache.rocketmq.v2`, directly on `h2`: tonic's layers cost more than the protocol.

mod channel;
mod consumer;
mod link;
mod producer;
mod replies;
mod session;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use halfmq_protocol::rocketmq::{MessageQueue, QueryRouteRequest, QueryRouteResponse};

use self::channel::{Channel, Method};
pub use self::consumer::Consumer;
pub use self::producer::Producer;
use super::job::Job;
use super::net::CONCURRENT_QUERIES;
use super::outcome::{Failure, Result};
use crate::client::{self, accepted, resource};

/// As many as halfmq notes of one client. It also keeps a client's settings within a request's limit.
const MAX_DECLARED_TOPICS: usize = 1024;

/// One queue of each shard, for each topic, as a receive is served from all of that shard's queues.
/// The query also makes a standalone halfmq create the topic.
async fn routes(job: &Arc<Job>) -> Result<Vec<Vec<MessageQueue>>> {
    let (channel, _tasks) = Channel::open(job, &client::new_id()).await?;
    let route = async |topic: &String| {
        let request = QueryRouteRequest {
            topic: resource(topic),
            endpoints: Some(job.endpoint.to_wire()),
        };
        let reply: QueryRouteResponse = channel.ask(Method::QueryRoute, &request).await?;
        accepted(reply.status)?;
        let mut queues = reply.message_queues;
        let shard = |queue: &MessageQueue| queue.broker.as_ref().map(|it| it.name.clone());
        queues.sort_by_key(shard);
        queues.dedup_by_key(|queue| shard(queue));
        queues.shrink_to_fit();
        Ok::<_, Failure>(queues)
    };
    let routes = stream::iter(&job.topics).map(route);
    routes.buffered(CONCURRENT_QUERIES).try_collect().await
}
