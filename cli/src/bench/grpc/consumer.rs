//! Receives and acknowledges, as a SimpleConsumer.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use halfmq_protocol::rocketmq::receive_message_response::Content;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::{
    AckMessageEntry, AckMessageRequest, AckMessageResponse, Code, FilterExpression, FilterType,
    MessageQueue, ReceiveMessageRequest, ReceiveMessageResponse, Subscription, SubscriptionEntry,
};

use super::MAX_DECLARED_TOPICS;
use super::channel::{Channel, Method, Payload};
use super::link::Link;
use crate::bench::fleet::Client;
use crate::bench::job::Job;
use crate::bench::outcome::{Failure, Outcome, Result};
use crate::bench::rota::Rota;
use crate::client::{Error, accepted, resource, wire_duration};

const INVISIBLE: Duration = Duration::from_secs(60);
/// Only where no other queue waits for its turn. Apache RocketMQ makes any poll at least 5 s.
const POLL: Duration = Duration::from_secs(1);

pub struct Consumer {
    job: Arc<Job>,
    link: Link,
    /// A topic, and one queue of one of its shards.
    queues: Vec<(usize, MessageQueue)>,
    rota: Rota,
}

fn everything() -> Option<FilterExpression> {
    Some(FilterExpression {
        r#type: FilterType::Tag.into(),
        expression: "*".to_owned(),
    })
}

impl Client for Consumer {
    type Routes = Vec<Vec<MessageQueue>>;

    async fn discover(job: &Arc<Job>) -> Result<Self::Routes> {
        let routes = super::routes(job).await?;
        match routes.iter().any(Vec::is_empty) {
            true => Err(Error::Malformed("a route with no queues").into()),
            false => Ok(routes),
        }
    }

    async fn open(job: Arc<Job>, routes: Arc<Self::Routes>, place: usize) -> Result<Self> {
        let (topics, mut queues) = (job.topics_of(place), Vec::new());
        for &topic in &topics {
            queues.extend(routes[topic].iter().map(|queue| (topic, queue.clone())));
        }
        let subscription = |topic: &usize| SubscriptionEntry {
            topic: resource(&job.topics[*topic]),
            expression: everything(),
        };
        let role = PubSub::Subscription(Subscription {
            group: resource(&job.group),
            subscriptions: Vec::from_iter(
                topics.iter().take(MAX_DECLARED_TOPICS).map(subscription),
            ),
            long_polling_timeout: wire_duration(POLL),
            ..Default::default()
        });
        // The server shares a queue among any number of receives, so no worker need wait for one.
        let turns = job.workers_of(place).max(1).next_multiple_of(queues.len());
        Ok(Self {
            link: Link::open(job.clone(), Some(role)).await?,
            job,
            rota: Rota::new((0..queues.len()).cycle().take(turns)),
            queues,
        })
    }

    async fn perform(&self, messages: u32) -> Result<Outcome> {
        let mut turn = self.rota.next().await;
        let connection = self.link.connection().await?;
        let (channel, (topic, queue)) = (&*connection.channel, &self.queues[turn.queue]);
        let entries = self.receive(channel, queue, messages).await?;
        turn.found_empty = entries.is_empty();
        drop(turn);
        (self.job.messages).delivered(entries.iter().map(|it| it.message_id.as_str()));

        let requests = match self.job.acks_in_batches && !entries.is_empty() {
            true => vec![entries],
            false => Vec::from_iter(entries.into_iter().map(|entry| vec![entry])),
        };
        let mut acks = Vec::with_capacity(requests.len());
        for entries in requests {
            acks.push(self.ack(channel, *topic, entries));
        }
        let mut outcome = Outcome::default();
        for (count, result) in join_all(acks).await {
            outcome.add(count, result);
        }
        Ok(outcome)
    }

    async fn close(&self) -> Result<()> {
        self.link.close().await;
        Ok(())
    }
}

impl Consumer {
    async fn receive(
        &self,
        channel: &Channel,
        queue: &MessageQueue,
        messages: u32,
    ) -> Result<Vec<AckMessageEntry>> {
        let poll = match self.queues.len() {
            1 => POLL,
            _ => Duration::ZERO,
        };
        let request = Payload::of(&ReceiveMessageRequest {
            group: resource(&self.job.group),
            message_queue: Some(queue.clone()),
            filter_expression: everything(),
            batch_size: messages as i32,
            invisible_duration: wire_duration(INVISIBLE),
            long_polling_timeout: wire_duration(poll),
            ..Default::default()
        });
        let mut parts = (channel.call_for_stream(Method::ReceiveMessage, request)).await?;
        let (mut status, mut entries) = (None, Vec::new());
        while let Some(ReceiveMessageResponse { content }) = parts.next().await? {
            match content {
                Some(Content::Status(it)) => status = Some(it),
                Some(Content::Message(message)) => {
                    let system = message.system_properties.unwrap_or_default();
                    entries.push(AckMessageEntry {
                        message_id: system.message_id,
                        receipt_handle: system.receipt_handle.unwrap_or_default(),
                        ..Default::default()
                    });
                }
                _ => {}
            }
        }
        match status {
            // Apache RocketMQ's way of saying that the poll ended empty.
            Some(status) if status.code() == Code::MessageNotFound => Ok(entries),
            status => Ok(accepted(status).map(|()| entries)?),
        }
    }

    /// Also returns how many messages it was for.
    async fn ack(
        &self,
        channel: &Channel,
        topic: usize,
        entries: Vec<AckMessageEntry>,
    ) -> (u32, Result<()>) {
        let count = entries.len() as u32;
        let request = Payload::of(&AckMessageRequest {
            group: resource(&self.job.group),
            topic: resource(&self.job.topics[topic]),
            entries,
        });
        let reply = channel.call(Method::AckMessage, request).await;
        (count, reply.and_then(acknowledged))
    }
}

fn acknowledged(reply: AckMessageResponse) -> Result<()> {
    // An entry names the cause where the reply says only "multiple results".
    let statuses = reply.entries.into_iter().map(|entry| entry.status);
    let result = statuses.chain([reply.status]).try_for_each(accepted);
    result.map_err(|error| match error.into() {
        // An expired receipt handle says nothing about the next message's.
        Failure::Permanent(why) => Failure::Transient(why),
        failure => failure,
    })
}
