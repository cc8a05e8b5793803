//! Sending, and ending transactions.

use futures::future::join_all;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Done, EndRequest, SendRequest, Sent, Verdict};
use halfmq_protocol::rocketmq::{
    Code, EndTransactionRequest, Message, SendResultEntry, Status, TransactionResolution,
    TransactionSource,
};
use xxhash_rust::xxh3::xxh3_64;

use super::caller::Caller;
use super::message::{MAX_ID_BYTES, admit};
use super::status::{from_failure, split, status, topic_name};
use crate::Gateway;

const MAX_MESSAGES_PER_REQUEST: usize = 1024;

impl Gateway {
    /// Stores nothing unless every message is valid.
    pub(super) async fn send(
        &self,
        caller: &Caller,
        messages: Vec<Message>,
    ) -> Result<Vec<SendResultEntry>, Status> {
        if !(1..=MAX_MESSAGES_PER_REQUEST).contains(&messages.len()) {
            let message = format!("send 1 to {MAX_MESSAGES_PER_REQUEST} messages in a request");
            return Err(status(Code::BadRequest, message));
        }
        let admitted = messages.into_iter().map(|message| admit(caller, message));
        let admitted = admitted.collect::<Result<Vec<_>, _>>()?;
        Ok(join_all(admitted.into_iter().map(|send| self.send_one(caller, send))).await)
    }

    async fn send_one(&self, caller: &Caller, mut send: SendRequest) -> SendResultEntry {
        let message_id = send.message.as_ref().map(|m| m.message_id.clone());
        let message_id = message_id.unwrap_or_default();
        if send.half {
            // A topic that was not declared at start can take minutes to reach the Settings.
            self.producers.add_topic(&caller.id, &send.topic);
        }
        // The client's own choice is ignored, as upstream does: most always say queue 0.
        let hash = xxh3_64(message_id.as_bytes());
        send.queue = u32::from((hash >> 32) as u16);
        let shard = self.shards.for_message(hash as u32, send.half);
        let sent = self
            .shards
            .call_supplied(shard, Kind::Send(send), caller.patience);
        let (status, sent): (_, Sent) = split(sent.await.map_err(from_failure));
        SendResultEntry {
            status,
            message_id,
            transaction_id: sent.transaction_id,
            offset: sent.offset as i64,
            recall_handle: String::new(),
        }
    }

    pub(super) async fn end_transaction(
        &self,
        caller: Caller,
        request: EndTransactionRequest,
    ) -> Result<(), Status> {
        let shard = self.shards.owner_of(&request.transaction_id);
        let Some(shard) = shard.filter(|_| request.message_id.len() <= MAX_ID_BYTES) else {
            let message = "no transaction has this id and message id; \
                           pass both as the send returned them";
            return Err(status(Code::InvalidTransactionId, message));
        };
        let verdict = match request.resolution() {
            TransactionResolution::Commit => Verdict::Commit,
            TransactionResolution::Rollback => Verdict::Rollback,
            TransactionResolution::Unspecified => Verdict::Unknown,
        };
        let end = EndRequest {
            answers_check: request.source() == TransactionSource::SourceServerCheck,
            topic: topic_name(request.topic)?,
            message_id: request.message_id,
            transaction_id: request.transaction_id,
            verdict: verdict.into(),
            client_id: caller.id,
        };
        let ended = self
            .shards
            .call::<Done>(shard, Kind::End(end), caller.patience);
        ended.await.map(drop).map_err(from_failure)
    }
}
