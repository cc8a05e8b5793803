use std::time::{Duration, Instant};

use halfmq_config::limits;
use halfmq_protocol::rocketmq::receive_message_response::Content;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::{
    self as wire, AckMessageEntry, AckMessageRequest, ChangeInvisibleDurationRequest, Code,
    FilterExpression, FilterType, MessageQueue, ReceiveMessageRequest, SubscriptionEntry,
};

use super::{
    Client, Delivery, REQUEST_TIMEOUT, Result, Session, accepted, resource, wire_duration,
};

/// The most messages that a server hands out at once.
pub const MAX_BATCH: usize = limits::MAX_BATCH as usize;
/// The longest poll that both halfmq and Apache RocketMQ honour.
const MAX_POLL: Duration = Duration::from_secs(20);
/// How long one shard of several is polled before the next has its turn.
const TURN: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct Subscription {
    pub topic: String,
    pub group: String,
    /// `*`, or tags separated by `||`.
    pub tags: String,
    /// An SQL92 condition, which takes the place of `tags`.
    pub sql: Option<String>,
    /// How long a received message is hidden from the group before it is delivered again.
    pub invisible: Duration,
}

impl Subscription {
    pub fn new(topic: &str, group: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            group: group.to_owned(),
            tags: "*".to_owned(),
            sql: None,
            invisible: Duration::from_secs(60),
        }
    }

    fn filter(&self) -> Option<FilterExpression> {
        let (kind, expression) = match &self.sql {
            Some(sql) => (FilterType::Sql, sql),
            None => (FilterType::Tag, &self.tags),
        };
        Some(FilterExpression {
            r#type: kind.into(),
            expression: expression.clone(),
        })
    }
}

/// A SimpleConsumer of one topic.
pub struct Consumer {
    client: Client,
    subscription: Subscription,
    /// One queue of each shard, as a receive is served from all of that shard's queues.
    shards: Vec<MessageQueue>,
    turn: usize,
    session: Session,
}

impl Consumer {
    pub async fn open(client: &Client, subscription: Subscription) -> Result<Self> {
        let mut shards = client.route(&subscription.topic).await?;
        let shard_name = |queue: &MessageQueue| queue.broker.as_ref().map(|it| it.name.clone());
        shards.sort_by_key(shard_name);
        shards.dedup_by_key(|queue| shard_name(queue));
        let role = PubSub::Subscription(wire::Subscription {
            group: resource(&subscription.group),
            subscriptions: vec![SubscriptionEntry {
                topic: resource(&subscription.topic),
                expression: subscription.filter(),
            }],
            long_polling_timeout: wire_duration(MAX_POLL),
            ..Default::default()
        });
        Ok(Self {
            session: Session::open(client, role).await?,
            client: client.clone(),
            subscription,
            shards,
            turn: 0,
        })
    }

    /// Returns the first messages to arrive, at most `max`, or none once `wait` is over and every
    /// shard has been asked. Shards are polled in turn so that no more than `max` are taken.
    pub async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let start = Instant::now();
        let mut polls = 0;
        loop {
            let longest = match self.shards.len() {
                1 => MAX_POLL,
                shards if polls < shards => Duration::ZERO,
                _ => TURN,
            };
            let poll = wait.saturating_sub(start.elapsed()).min(longest);
            self.turn = (self.turn + 1) % self.shards.len();
            let batch = self
                .client
                .within(poll + REQUEST_TIMEOUT, self.poll(max, poll))
                .await?;
            polls += 1;
            if !batch.is_empty() || (polls >= self.shards.len() && start.elapsed() >= wait) {
                return Ok(batch);
            }
        }
    }

    pub async fn ack(&self, deliveries: &[Delivery]) -> Result<()> {
        for batch in deliveries.chunks(MAX_BATCH) {
            let entries = batch.iter().map(|delivery| AckMessageEntry {
                message_id: delivery.message_id.clone(),
                receipt_handle: delivery.receipt_handle.clone(),
                ..Default::default()
            });
            let request = self.client.request(AckMessageRequest {
                group: resource(&self.subscription.group),
                topic: resource(&self.subscription.topic),
                entries: entries.collect(),
            });
            let mut api = self.client.messaging();
            let reply = self.client.reply(api.ack_message(request)).await?;
            // An entry names the cause where the reply says only "multiple results".
            for entry in reply.entries {
                accepted(entry.status)?;
            }
            accepted(reply.status)?;
        }
        Ok(())
    }

    /// Hides a message for this long from now, and returns the receipt handle to use from then on.
    pub async fn change_invisible(
        &self,
        delivery: &Delivery,
        invisible: Duration,
    ) -> Result<String> {
        let request = self.client.request(ChangeInvisibleDurationRequest {
            group: resource(&self.subscription.group),
            topic: resource(&self.subscription.topic),
            receipt_handle: delivery.receipt_handle.clone(),
            invisible_duration: wire_duration(invisible),
            message_id: delivery.message_id.clone(),
            ..Default::default()
        });
        let mut api = self.client.messaging();
        let reply = self
            .client
            .reply(api.change_invisible_duration(request))
            .await?;
        accepted(reply.status).map(|()| reply.receipt_handle)
    }

    pub async fn close(self) {
        self.session.close().await;
    }

    async fn poll(&self, max: usize, poll: Duration) -> Result<Vec<Delivery>> {
        let client = &self.client;
        let mut request = client.request_without_deadline(ReceiveMessageRequest {
            group: resource(&self.subscription.group),
            message_queue: Some(self.shards[self.turn].clone()),
            filter_expression: self.subscription.filter(),
            batch_size: max.min(MAX_BATCH) as i32,
            invisible_duration: wire_duration(self.subscription.invisible),
            long_polling_timeout: wire_duration(poll),
            ..Default::default()
        });
        request.set_timeout(poll + REQUEST_TIMEOUT);
        let mut parts = client
            .reply(client.messaging().receive_message(request))
            .await?;
        let (mut status, mut batch) = (None, Vec::new());
        while let Some(part) = parts.message().await.map_err(|it| client.failed(&it))? {
            match part.content {
                Some(Content::Status(it)) => status = Some(it),
                Some(Content::Message(message)) => batch.push(Delivery::from(message)),
                _ => {}
            }
        }
        match status {
            // Apache RocketMQ's way of saying that the poll ended empty.
            Some(status) if status.code() == Code::MessageNotFound => Ok(batch),
            status => accepted(status).map(|()| batch),
        }
    }
}
