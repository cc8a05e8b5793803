//! Sending, recalling, and ending transactions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{
    Done, EndRequest, RecallRequest, Recalled, SendRequest, Sent, Verdict,
};
use halfmq_protocol::rocketmq::{
    Code, EndTransactionRequest, Message, RecallMessageRequest, SendResultEntry, Status,
    TransactionResolution, TransactionSource,
};
use xxhash_rust::xxh3::xxh3_64;

use super::caller::Caller;
use super::compression;
use super::message::admit;
use super::status::{from_failure, split, status, topic_name};
use crate::Gateway;
use crate::message_limits::MAX_ID_BYTES;

const MAX_MESSAGES_PER_REQUEST: usize = 1024;

fn message_id(send: &SendRequest) -> String {
    send.message
        .as_ref()
        .map(|it| it.message_id.clone())
        .unwrap_or_default()
}

fn message_group(send: &SendRequest) -> Option<&str> {
    Some(&*send.message.as_ref()?.message_group).filter(|group| !group.is_empty())
}

/// Messages that are stored in turn, each with its place in the request.
type Run = Vec<(usize, Box<SendRequest>)>;

/// A message group's messages make one run, and any other message a run by itself.
fn runs(sends: impl Iterator<Item = Box<SendRequest>>) -> Vec<Run> {
    let (mut runs, mut groups) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (place, send) in sends.enumerate() {
        match message_group(&send).map(str::to_owned) {
            Some(group) => groups.entry(group).or_default().push((place, send)),
            None => runs.push(vec![(place, send)]),
        }
    }
    runs.extend(groups.into_values());
    runs
}

fn entry(message_id: String, sent: Result<Sent, Status>) -> SendResultEntry {
    let (status, sent) = split(sent);
    SendResultEntry {
        status,
        message_id,
        transaction_id: sent.transaction_id,
        offset: sent.offset as i64,
        recall_handle: sent.recall_handle,
    }
}

impl Gateway {
    /// Stores nothing unless every message is valid.
    pub(super) async fn send(
        &self,
        caller: &Caller,
        messages: Vec<Message>,
    ) -> Result<Vec<SendResultEntry>, Status> {
        if messages.len() > MAX_MESSAGES_PER_REQUEST {
            let message = format!("send at most {MAX_MESSAGES_PER_REQUEST} messages in a request");
            return Err(status(Code::BadRequest, message));
        }
        let mut admitted = Vec::with_capacity(messages.len());
        for message in messages {
            admitted.push(admit(caller, message)?);
        }
        if admitted.is_empty() || admitted.iter().any(|it| it.topic != admitted[0].topic) {
            let message = "a request needs one or more messages, all of one topic";
            return Err(status(Code::MessageCorrupted, message));
        }
        compression::check(&admitted).await?;
        if admitted.len() == 1 {
            let only = admitted.remove(0);
            return Ok(vec![self.send_one(caller, only, caller.patience).await]);
        }
        let runs = runs(admitted.into_iter())
            .into_iter()
            .map(|run| self.send_run(caller, run));
        let mut entries = Vec::from_iter(join_all(runs).await.into_iter().flatten());
        entries.sort_unstable_by_key(|(place, _)| *place);
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }

    /// Each message waits for the one before it, and is not stored if that has failed.
    async fn send_run(&self, caller: &Caller, run: Run) -> Vec<(usize, SendResultEntry)> {
        let (start, mut entries) = (Instant::now(), Vec::with_capacity(run.len()));
        let mut code = Code::Ok;
        for (place, send) in run {
            let patience = caller.patience.saturating_sub(start.elapsed());
            let entry = match code {
                Code::Ok => self.send_one(caller, send, patience).await,
                _ => {
                    let why = "not stored, because an earlier message of its group failed";
                    entry(message_id(&send), Err(status(code, why)))
                }
            };
            code = entry.status.as_ref().map_or(Code::Ok, Status::code);
            entries.push((place, entry));
        }
        entries
    }

    async fn send_one(
        &self,
        caller: &Caller,
        mut send: Box<SendRequest>,
        patience: Duration,
    ) -> SendResultEntry {
        if send.half {
            // A topic that was not declared at start can take minutes to reach the Settings.
            self.producers.add_topic(&caller.id, &send.topic);
        }
        // The client's own choice is ignored, as upstream does: most always say queue 0.
        let message_id = message_id(&send);
        let hash = xxh3_64(message_id.as_bytes());
        send.queue = u32::from((hash >> 32) as u16);
        let sent = self.shards.send(send, hash, patience).await;
        entry(message_id, sent.map_err(from_failure))
    }

    /// Returns the message's id.
    pub(super) async fn recall(
        &self,
        caller: &Caller,
        request: RecallMessageRequest,
    ) -> Result<String, Status> {
        let (topic, handle) = (topic_name(request.topic)?, request.recall_handle);
        let shard = self.shards.owner_of(&handle).ok_or_else(|| {
            let message =
                "the recall handle is not one of this cluster's; pass it as the send returned it";
            status(Code::BadRequest, message)
        })?;
        let recall = Kind::Recall(RecallRequest { topic, handle });
        let recalled = self.shards.call::<Recalled>(shard, recall, caller.patience);
        Ok(recalled.await.map_err(from_failure)?.message_id)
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
            classic: None,
        };
        let ended = self
            .shards
            .call::<Done>(shard, Kind::End(end), caller.patience);
        ended.await.map(drop).map_err(from_failure)
    }
}
