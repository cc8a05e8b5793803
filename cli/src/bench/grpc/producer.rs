//! Sends plain messages, halves and commits.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use halfmq_protocol::rocketmq::{
    Encoding, EndTransactionRequest, EndTransactionResponse, Message, MessageType,
    SendMessageRequest, SendMessageResponse, SystemProperties, TransactionResolution,
    TransactionSource,
};

use super::MAX_DECLARED_TOPICS;
use super::channel::{Channel, Method, Payload};
use super::link::Link;
use crate::bench::args::Workload;
use crate::bench::fleet::Client;
use crate::bench::job::Job;
use crate::bench::outcome::{Outcome, Result};
use crate::client::{Error, accepted, resource, session};

/// Room for what a message has besides its topic and body.
const MESSAGE_OVERHEAD_BYTES: usize = 96;

pub struct Producer {
    job: Arc<Job>,
    link: Link,
    topics: Vec<usize>,
    turn: AtomicUsize,
}

impl Client for Producer {
    type Routes = ();

    async fn discover(job: &Arc<Job>) -> Result<()> {
        super::routes(job).await.map(drop)
    }

    async fn open(job: Arc<Job>, _: Arc<()>, place: usize) -> Result<Self> {
        let topics = job.topics_of(place);
        let declared = topics.iter().take(MAX_DECLARED_TOPICS);
        let role = session::publishing(declared.map(|topic| job.topics[*topic].as_str()));
        // Without a session it is sent no checks, so halves stay undecided.
        let role = Some(role).filter(|_| job.workload == Workload::Transaction);
        Ok(Self {
            link: Link::open(job.clone(), role).await?,
            job,
            topics,
            turn: AtomicUsize::new(0),
        })
    }

    async fn perform(&self, messages: u32) -> Result<Outcome> {
        let connection = self.link.connection().await?;
        let turn = self.turn.fetch_add(1, Relaxed);
        let topic = &self.job.topics[self.topics[turn % self.topics.len()]];
        let sequences = self.job.messages.number(messages);
        let request = self.encode(topic, sequences.clone());
        let reply = connection
            .channel
            .call(Method::SendMessage, request)
            .await?;
        if self.job.workload != Workload::Transaction {
            return self.stored(reply, sequences);
        }
        commit(&connection.channel, topic, reply).await?;
        self.job.messages.committed(sequences);
        Ok(Outcome::completed(messages))
    }

    async fn close(&self) -> Result<()> {
        self.link.close().await;
        Ok(())
    }
}

impl Producer {
    /// One message is built, and encoded once for each id.
    fn encode(&self, topic: &str, sequences: Range<u64>) -> Payload {
        let messages = &self.job.messages;
        let message_type = match self.job.workload {
            Workload::Send => MessageType::Normal,
            _ => MessageType::Transaction,
        };
        let mut request = SendMessageRequest {
            messages: vec![Message {
                topic: resource(topic),
                system_properties: Some(SystemProperties {
                    body_encoding: Encoding::Identity.into(),
                    message_type: message_type.into(),
                    born_timestamp: Some(SystemTime::now().into()),
                    ..Default::default()
                }),
                body: messages.body.clone(),
                ..Default::default()
            }],
        };
        let each = MESSAGE_OVERHEAD_BYTES + topic.len() + messages.body.len();
        let mut payload = Payload::with_capacity(each * sequences.clone().count());
        for sequence in sequences {
            let system = request.messages[0].system_properties.as_mut();
            let system = system.expect("it was set above");
            messages.write_id(sequence, &mut system.message_id);
            system.keys.clear();
            system.keys.extend(messages.key(sequence));
            payload.merge(&request);
        }
        payload
    }

    fn stored(&self, reply: SendMessageResponse, sequences: Range<u64>) -> Result<Outcome> {
        let count = sequences.clone().count();
        // Apache RocketMQ has one entry for a whole batch.
        if reply.entries.len() != count {
            accepted(reply.status)?;
            (reply.entries.into_iter()).try_for_each(|entry| accepted(entry.status))?;
            self.job.messages.committed(sequences);
            return Ok(Outcome::completed(count as u32));
        }
        let mut outcome = Outcome::default();
        for (sequence, entry) in sequences.zip(reply.entries) {
            let result = accepted(entry.status);
            if result.is_ok() {
                self.job.messages.committed(std::iter::once(sequence));
            }
            outcome.add(1, result.map_err(Into::into));
        }
        Ok(outcome)
    }
}

async fn commit(channel: &Channel, topic: &str, mut sent: SendMessageResponse) -> Result<()> {
    accepted(sent.status)?;
    let half = sent.entries.pop();
    let half = half.ok_or(Error::Malformed("a send result with no entry"))?;
    accepted(half.status)?;
    let request = Payload::of(&EndTransactionRequest {
        topic: resource(topic),
        message_id: half.message_id,
        transaction_id: half.transaction_id,
        resolution: TransactionResolution::Commit.into(),
        source: TransactionSource::SourceClient.into(),
        ..Default::default()
    });
    let reply: EndTransactionResponse = channel.call(Method::EndTransaction, request).await?;
    Ok(accepted(reply.status)?)
}
