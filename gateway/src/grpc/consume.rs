//! Receiving, acknowledging, and changing how long a message stays invisible.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures::future::join_all;
use halfmq_filter::Filter;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{
    AckRequest, ChangeInvisibleRequest, Delivery, Done, ReceiveRequest, Received,
};
use halfmq_protocol::rocketmq::{
    AckMessageEntry, AckMessageRequest, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    Code, FilterExpression, FilterType, Message, ReceiveMessageRequest, Resource, Status,
};

use super::caller::Caller;
use super::message::present;
use super::routes::shard_named;
use super::status::{from_failure, group_name, not_implemented, split, status, topic_name};
use crate::Gateway;

pub(super) const MAX_BATCH: i32 = 32;
pub(super) const DEFAULT_POLL: Duration = Duration::from_secs(20);
const MAX_POLL: Duration = Duration::from_secs(60);
/// Left between the end of a poll and the caller's deadline, for the answer to travel.
const POLL_MARGIN: Duration = Duration::from_millis(500);
const MAX_INVISIBLE: Duration = Duration::from_secs(12 * 3600);
const MAX_ACKS_PER_REQUEST: usize = 1024;

fn invisible_ms(
    duration: Option<prost_types::Duration>,
    allowed: RangeInclusive<Duration>,
) -> Result<u32, Status> {
    match duration.and_then(|duration| Duration::try_from(duration).ok()) {
        Some(duration) if allowed.contains(&duration) => Ok(duration.as_millis() as u32),
        _ => {
            let message = format!(
                "give an invisible duration from {:?} to 12h",
                allowed.start()
            );
            Err(status(Code::IllegalInvisibleTime, message))
        }
    }
}

/// The expression and whether it is SQL, once it is known to parse.
fn checked(filter: FilterExpression) -> Result<(String, bool), Status> {
    let bad = |why: String| status(Code::IllegalFilterExpression, why);
    let sql = filter.r#type() == FilterType::Sql;
    let is_typed = sql || filter.r#type() == FilterType::Tag;
    if !is_typed && !matches!(filter.expression.trim(), "" | "*") {
        return Err(bad(
            "the filter has no known type; set it to TAG or SQL".into()
        ));
    }
    Filter::parse(&filter.expression, sql).map_err(|error| bad(error.to_string()))?;
    Ok((filter.expression, sql))
}

fn deliver(topic: &Resource, request: &ReceiveMessageRequest, delivery: Delivery) -> Message {
    let stored = delivery.message.unwrap_or_default();
    let mut message = present(topic.clone(), stored, delivery.transactional);
    let system = message.system_properties.get_or_insert_default();
    system.receipt_handle = Some(delivery.receipt);
    system.queue_id = delivery.queue as i32;
    system.queue_offset = Some(delivery.offset as i64);
    system.delivery_attempt = Some(delivery.attempt.try_into().unwrap_or(i32::MAX));
    system.invisible_duration = request.invisible_duration;
    message
}

impl Gateway {
    /// Serves every queue of every shard, whichever is named: a client polls one queue at a time,
    /// and some never learn of a shard that was not in their first route.
    pub(super) async fn receive(
        &self,
        caller: &Caller,
        mut request: ReceiveMessageRequest,
    ) -> Result<Vec<Message>, Status> {
        if request.auto_renew {
            return Err(not_implemented("push consumers; use a SimpleConsumer"));
        }
        let queue = request.message_queue.take().unwrap_or_default();
        let shard = shard_named(&queue.broker.unwrap_or_default().name);
        if shard.is_none_or(|shard| shard >= self.shards.count()) {
            let why = "the queue names no broker of this cluster; take it from the topic's route";
            return Err(status(Code::BadRequest, why));
        }
        if request.batch_size < 1 {
            return Err(status(Code::BadRequest, "ask for at least one message"));
        }
        let poll = request.long_polling_timeout.map(Duration::try_from);
        let poll = poll.unwrap_or(Ok(DEFAULT_POLL)).unwrap_or_default();
        let poll = poll
            .min(MAX_POLL)
            .min(caller.patience.saturating_sub(POLL_MARGIN));
        let (filter, sql) = checked(request.filter_expression.take().unwrap_or_default())?;
        let receive = ReceiveRequest {
            topic: topic_name(queue.topic)?,
            group: group_name(request.group.take())?,
            filter,
            sql,
            push: false,
            max_messages: request.batch_size.min(MAX_BATCH) as u32,
            invisible_ms: invisible_ms(
                request.invisible_duration,
                Duration::from_secs(1)..=MAX_INVISIBLE,
            )?,
            wait_ms: poll.as_millis() as u32,
        };
        let topic = Resource {
            name: receive.topic.clone(),
            ..Resource::default()
        };

        let call = self.shards.receive(receive, caller.patience);
        let received = self.draining.run_until_cancelled(call).await;
        let received: Received = received
            .transpose()
            .map_err(from_failure)?
            .unwrap_or_default();
        let deliveries = received.deliveries.into_iter();
        Ok(deliveries.map(|d| deliver(&topic, &request, d)).collect())
    }

    pub(super) async fn ack(
        &self,
        caller: &Caller,
        request: AckMessageRequest,
    ) -> Result<Vec<AckMessageResultEntry>, Status> {
        if !(1..=MAX_ACKS_PER_REQUEST).contains(&request.entries.len()) {
            let message = format!("acknowledge 1 to {MAX_ACKS_PER_REQUEST} messages in a request");
            return Err(status(Code::BadRequest, message));
        }
        let (topic, group) = (topic_name(request.topic)?, group_name(request.group)?);
        let ack_one = async |entry: AckMessageEntry| {
            let ack = Kind::Ack(AckRequest {
                topic: topic.clone(),
                group: group.clone(),
                receipt: entry.receipt_handle.clone(),
            });
            let (status, ()) = split(self.by_receipt(caller, &entry.receipt_handle, ack).await);
            AckMessageResultEntry {
                message_id: entry.message_id,
                receipt_handle: entry.receipt_handle,
                status,
            }
        };
        Ok(join_all(request.entries.into_iter().map(&ack_one)).await)
    }

    pub(super) async fn change_invisible(
        &self,
        caller: &Caller,
        request: ChangeInvisibleDurationRequest,
    ) -> Result<(), Status> {
        let change = Kind::ChangeInvisible(ChangeInvisibleRequest {
            topic: topic_name(request.topic)?,
            group: group_name(request.group)?,
            receipt: request.receipt_handle.clone(),
            invisible_ms: invisible_ms(request.invisible_duration, Duration::ZERO..=MAX_INVISIBLE)?,
            suspend: false,
        });
        self.by_receipt(caller, &request.receipt_handle, change)
            .await
    }

    async fn by_receipt(&self, caller: &Caller, receipt: &str, call: Kind) -> Result<(), Status> {
        let shard = self.shards.owner_of(receipt).ok_or_else(|| {
            let message = "the receipt handle is not one of this cluster's; pass it as received";
            status(Code::InvalidReceiptHandle, message)
        })?;
        let done = self.shards.call::<Done>(shard, call, caller.patience).await;
        done.map(drop).map_err(from_failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(expression: &str) -> Result<Vec<String>, Code> {
        let filter = FilterExpression {
            r#type: FilterType::Tag.into(),
            expression: expression.into(),
        };
        let (expression, sql) = checked(filter).map_err(|status| status.code())?;
        let filter = Filter::parse(&expression, sql).unwrap();
        Ok(filter.tags().unwrap_or_default().to_vec())
    }

    #[test]
    fn tag_filters_are_read_as_upstream_reads_them() {
        assert_eq!(parse(" * "), Ok(vec![]));
        assert_eq!(parse(""), Ok(vec![]));
        assert_eq!(parse("a|| b c ||"), Ok(vec!["a".into(), "b c".into()]));
    }

    #[test]
    fn a_filter_that_would_skip_what_it_seems_to_match_is_refused() {
        for expression in ["a | b", "||", "a || *", &"a".repeat(5000)] {
            assert_eq!(parse(expression), Err(Code::IllegalFilterExpression));
        }
        for r#type in [0, 99] {
            let expression = "a > 1".into();
            assert!(checked(FilterExpression { r#type, expression }).is_err());
        }
    }
}
