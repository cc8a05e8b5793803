//! What a consumer does with a received message: ack, nack, change of invisibility, dead letter.

use std::time::Duration;

use futures::future::join_all;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{AckRequest, ChangeInvisibleRequest, Done, Fault};
use halfmq_protocol::rocketmq::{
    AckMessageEntry, AckMessageRequest, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    Code, ForwardMessageToDeadLetterQueueRequest, Status,
};

use super::caller::Caller;
use super::consume::invisible_ms;
use super::status::{from_failure, group_name, readable_topic_name, split, status};
use crate::Gateway;

const MAX_ACKS_PER_REQUEST: usize = 1024;

fn is_stale(status: &Status) -> bool {
    status.code() == Code::InvalidReceiptHandle
}

impl Gateway {
    pub(super) async fn ack(
        &self,
        caller: &Caller,
        request: AckMessageRequest,
    ) -> Result<Vec<AckMessageResultEntry>, Status> {
        if !(1..=MAX_ACKS_PER_REQUEST).contains(&request.entries.len()) {
            let message = format!("acknowledge 1 to {MAX_ACKS_PER_REQUEST} messages in a request");
            return Err(status(Code::BadRequest, message));
        }
        let (topic, group) = (
            readable_topic_name(request.topic)?,
            group_name(request.group)?,
        );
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
            suspend: request.suspend(),
            topic: readable_topic_name(request.topic)?,
            group: group_name(request.group)?,
            receipt: request.receipt_handle.clone(),
            invisible_ms: invisible_ms(request.invisible_duration, Duration::ZERO)?,
        });
        match self
            .by_receipt(caller, &request.receipt_handle, change)
            .await
        {
            // The Go push consumer repeats a nack until it is answered OK.
            Err(status) if is_stale(&status) && self.push.is_push(&caller.id) => Ok(()),
            outcome => outcome,
        }
    }

    /// Clients repeat this until it is answered OK, and the message group is stuck meanwhile.
    pub(super) async fn dead_letter(
        &self,
        caller: &Caller,
        request: ForwardMessageToDeadLetterQueueRequest,
    ) -> Result<(), Status> {
        let forward = Kind::DeadLetter(AckRequest {
            topic: readable_topic_name(request.topic)?,
            group: group_name(request.group)?,
            receipt: request.receipt_handle.clone(),
        });
        match self
            .by_receipt(caller, &request.receipt_handle, forward)
            .await
        {
            Err(status) if is_stale(&status) => Ok(()),
            outcome => outcome,
        }
    }

    async fn by_receipt(
        &self,
        caller: &Caller,
        receipt: &String,
        call: Kind,
    ) -> Result<(), Status> {
        self.push.heard(&caller.id);
        let shard = self.shards.owner_of(receipt).ok_or_else(|| {
            let message = "the receipt handle is not one of this cluster's; pass it as received";
            status(Code::InvalidReceiptHandle, message)
        })?;
        let outcome = match self.shards.call(shard, call, caller.patience).await {
            Ok(Done {}) => Ok(()),
            Err(failure) => match failure.fault() {
                // Under any other code, a push consumer would repeat the call for ever.
                Fault::BadReceipt | Fault::UnknownTopic | Fault::UnknownGroup => {
                    Err(status(Code::InvalidReceiptHandle, failure.message))
                }
                _ => return Err(from_failure(failure)),
            },
        };
        self.push.forget(&caller.id, std::slice::from_ref(receipt));
        outcome
    }
}
