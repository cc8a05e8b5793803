//! Sends: of one message, of a batch, and of a consumer's own copy for a retry.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use halfmq_config::names::{self, RETRY_PREFIX, TRACE_TOPIC};
use halfmq_protocol::admin::{CreateTopicRequest, Topic};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::send_back_request::Failed;
use halfmq_protocol::cluster::{
    Done, Failure, Fault, SendBackRequest, SendBatchRequest, SendRequest, Sent, SentBatch,
};
use halfmq_protocol::record::{Codec, Message};
use halfmq_remoting::{Frame, batch, code, status};
use prost::Message as _;

use super::message::{self, Admitted};
use super::present::REGION;
use super::refusal::group_name;
use super::routes::TEMPLATE_QUEUES;
use super::{Outcome, PATIENCE, Refusal, Session, success};
use crate::auth::{CONSUME, Need, Pass};
use crate::message_limits::immunity_ms;

/// Each message is stored with its sender and group, and the batch must still fit a link.
const MAX_STORED_BATCH_BYTES: usize = 12 << 20;
const MAX_BATCH_ITEMS: usize = 262_144;
/// Long enough to refuse the sends that piled up behind one that waited in vain.
const SHARD_AWAY_FOR: Duration = Duration::from_millis(500);
const MAX_TOPICS_PER_SESSION: usize = 1024;
/// The year 9999, which is as far as a gRPC timestamp goes.
const MAX_BORN_MS: i64 = 253_370_764_800_000;
const LONG_NAMES: [(&str, &str); 11] = [
    ("a", "producerGroup"),
    ("b", "topic"),
    ("d", "defaultTopicQueueNums"),
    ("e", "queueId"),
    ("f", "sysFlag"),
    ("g", "bornTimestamp"),
    ("h", "flag"),
    ("i", "properties"),
    ("j", "reconsumeTimes"),
    ("l", "maxReconsumeTimes"),
    ("m", "batch"),
];

/// A send that has been checked, and whose topic exists.
pub(super) struct Prepared {
    request: Kind,
    topic: String,
    queue: u32,
    deadline: Instant,
}

/// A negative limit is the client's way to state none.
pub(super) fn max_retries(request: &Frame) -> Result<Option<u32>, Refusal> {
    let limit = request.optional::<i32>("maxReconsumeTimes")?;
    Ok(limit.and_then(|limit| limit.try_into().ok()))
}

pub(super) fn spell_out(send: &mut Frame) {
    for (letter, name) in LONG_NAMES {
        send.fields.rename(letter, name);
    }
}

impl Session {
    pub(super) async fn prepare_send(
        &self,
        request: Frame,
        pass: &Pass,
    ) -> Result<Prepared, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        let topic = request.text("topic")?.to_owned();
        let common = self.common_part(&request)?;
        let is_batch = request.code == code::SEND_BATCH || request.optional("batch")? == Some(true);
        if let Some(group) = topic.strip_prefix(RETRY_PREFIX).filter(|_| !is_batch) {
            let request = retry(&request, group, single(&request, &common).await?, pass)?;
            return Ok(Prepared {
                request,
                topic,
                queue: 0,
                deadline,
            });
        }
        if topic != TRACE_TOPIC {
            names::check_topic(&topic).map_err(|why| Refusal::new(status::NO_PERMISSION, why))?;
        }
        let (kind, queue) = if is_batch {
            let messages = several(&request, &common)?;
            let queue = self.choose_queue(&request, &topic).await?;
            (
                Kind::SendBatch(SendBatchRequest {
                    topic: topic.clone(),
                    queue,
                    messages,
                }),
                queue,
            )
        } else {
            let mut send = ordinary(single(&request, &common).await?)?;
            (send.topic, send.queue) = (topic.clone(), self.choose_queue(&request, &topic).await?);
            if send.half {
                self.node
                    .gateway
                    .producers
                    .add_group(&self.name, &common.producer_group);
            }
            let queue = send.queue;
            (Kind::Send(Box::new(send)), queue)
        };
        Ok(Prepared {
            request: kind,
            topic,
            queue,
            deadline,
        })
    }

    fn common_part(&self, request: &Frame) -> Result<Message, Refusal> {
        let client_id = self.state.lock().client_id.clone();
        let born_ip = match self.ends.peer.ip().to_canonical() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        Ok(Message {
            codec: message::codec(request.optional("sysFlag")?.unwrap_or(0))?.into(),
            born_ms: request
                .optional::<i64>("bornTimestamp")?
                .map_or(0, |ms| ms.clamp(0, MAX_BORN_MS) as u64),
            born_host: self.ends.peer.ip().to_canonical().to_string(),
            born_ip: born_ip.into(),
            born_port: self.ends.peer.port().into(),
            sender: client_id.unwrap_or_else(|| self.name.clone()),
            producer_group: group_name(request.text("producerGroup")?)?,
            ..Message::default()
        })
    }

    /// A connection's first send to a topic waits here until the shard has that topic. Its later
    /// sends could otherwise overtake it.
    async fn choose_queue(&self, request: &Frame, topic: &str) -> Result<u32, Refusal> {
        let asked = u32::try_from(request.required::<i32>("queueId")?);
        let known = self.state.lock().topics.get(topic).copied();
        let count = match known {
            Some(count) => count,
            None => {
                let queues = request
                    .optional::<i32>("defaultTopicQueueNums")?
                    .unwrap_or(0);
                let open = Kind::OpenTopic(CreateTopicRequest {
                    name: topic.to_owned(),
                    queues: queues.clamp(0, TEMPLATE_QUEUES as i32) as u32,
                    ..CreateTopicRequest::default()
                });
                let count = self.open_topic(open).await?.queues;
                let topics = &mut self.state.lock().topics;
                if topics.len() >= MAX_TOPICS_PER_SESSION {
                    topics.clear();
                }
                topics.insert(topic.to_owned(), count);
                count
            }
        };
        Ok(asked.unwrap_or_else(|_| fastrand::u32(..count.max(1))))
    }

    /// The connection is not read meanwhile. If each send waited in turn, they would be stored long
    /// after their producer had given up on them.
    async fn open_topic(&self, open: Kind) -> Result<Topic, Failure> {
        if let Some((since, failure)) = &self.state.lock().shard_away
            && since.elapsed() < SHARD_AWAY_FOR
        {
            return Err(failure.clone());
        }
        let opened = self.node.call::<Topic>(open, PATIENCE).await;
        let away = opened
            .as_ref()
            .err()
            .filter(|it| it.fault() == Fault::Unavailable);
        self.state.lock().shard_away = away.map(|failure| (Instant::now(), failure.clone()));
        opened
    }

    pub(super) async fn send(&self, prepared: Prepared) -> Outcome {
        let Prepared {
            request,
            topic,
            queue,
            deadline,
        } = prepared;
        let patience = deadline.saturating_duration_since(Instant::now());
        let failed = |failure: Failure| {
            if matches!(failure.fault(), Fault::UnknownTopic | Fault::Invalid) {
                self.state.lock().topics.remove(&topic);
            }
            Refusal::from(failure)
        };
        let (node, mut response) = (&self.node, success());
        let (offset, locators) = match &request {
            Kind::Send(send) => {
                let (half, is_reused) = (send.half, !send.previous_use.is_empty());
                let mut id = send
                    .message
                    .as_ref()
                    .map_or_else(String::new, |it| it.message_id.clone());
                let sent: Sent = node.call(request, patience).await.map_err(failed)?;
                // The message's next use echoes this, and so differs from a retry of this one.
                if half && is_reused {
                    id = format!("{id}-{}-{:X}", node.shard, sent.locator);
                }
                response = response.with("transactionId", id);
                // A half has no offset yet. Its decision echoes this number.
                (
                    if half {
                        sent.resends.into()
                    } else {
                        sent.offset
                    },
                    vec![sent.locator],
                )
            }
            Kind::SendBatch(_) => {
                let sent: SentBatch = node.call(request, patience).await.map_err(failed)?;
                (sent.offset, sent.locators)
            }
            _ => node
                .call(request, patience)
                .await
                .map(|Done {}| (0, vec![0]))?,
        };
        let ids = locators
            .into_iter()
            .map(|it| self.offset_id(it).to_string());
        Ok(response
            .with("msgId", Vec::from_iter(ids).join(","))
            .with("queueId", queue)
            .with("queueOffset", offset)
            .with("MSG_REGION", REGION)
            .with("TRACE_ON", true))
    }
}

async fn single(request: &Frame, common: &Message) -> Result<Admitted, Refusal> {
    let (flag, properties) = (
        request.optional("flag")?,
        request.optional_text("properties"),
    );
    let admitted = message::admit(
        common,
        flag.unwrap_or(0),
        request.body.clone(),
        properties.unwrap_or(""),
    )?;
    message::check_compression(&admitted.message).await?;
    Ok(admitted)
}

/// Without its topic and queue.
fn ordinary(
    Admitted {
        mut message,
        half,
        previous_use,
        ..
    }: Admitted,
) -> Result<SendRequest, Refusal> {
    if half && message.deliver_at_ms != 0 {
        return Err(Refusal::illegal_message(
            "a transactional message can have no delay, since its commit makes it visible; \
             have its consumer send the delayed message",
        ));
    }
    message.origin_topic.clear();
    Ok(SendRequest {
        half,
        first_check_delay_ms: match half {
            true => immunity_ms(&message).map_err(Refusal::illegal_message)?,
            false => None,
        },
        message: Some(message),
        classic: true,
        previous_use,
        ..SendRequest::default()
    })
}

fn retry(
    request: &Frame,
    group: &str,
    mut admitted: Admitted,
    pass: &Pass,
) -> Result<Kind, Refusal> {
    // A redrive appends the copy to the topic that it names. A refusal would stall an orderly
    // consumer, which may name its topic without the namespace.
    let origin = &mut admitted.message.origin_topic;
    if !pass.rights().meet(Need::Topic(CONSUME, origin.as_str())) {
        origin.clear();
    }
    let count = request.optional::<i32>("reconsumeTimes")?.unwrap_or(0);
    admitted.message.reconsume_times = count.max(0) as u32;
    admitted.message.deliver_at_ms = 0;
    Ok(Kind::SendBack(Box::new(SendBackRequest {
        group: group_name(group)?,
        failed: Some(Failed::Copy(admitted.message)),
        delay_level: admitted.delay_level,
        max_retries: max_retries(request)?,
        ..SendBackRequest::default()
    })))
}

fn several(request: &Frame, common: &Message) -> Result<Vec<Message>, Refusal> {
    let entries = batch::decode(request.body.clone());
    let entries = entries.map_err(|why| Refusal::illegal_message(why.0))?;
    if entries.is_empty() || common.codec() != Codec::None {
        return Err(Refusal::illegal_message(
            "a batch needs one or more messages, uncompressed",
        ));
    }
    let (mut bytes, mut items) = (0, 0);
    let admit = |entry: batch::Entry| {
        let Admitted {
            mut message, half, ..
        } = message::admit(common, entry.flag, entry.body, &entry.properties)?;
        if half || message.deliver_at_ms != 0 {
            let why =
                "a batch can hold no transactional or delayed message; send that one by itself";
            return Err(Refusal::illegal_message(why));
        }
        message.origin_topic.clear();
        bytes += message.encoded_len();
        items += message.keys.len() + message.properties.len();
        if bytes > MAX_STORED_BATCH_BYTES || items > MAX_BATCH_ITEMS {
            let why = "the batch has too many messages, keys and properties; send fewer at a time";
            return Err(Refusal::illegal_message(why));
        }
        Ok(message)
    };
    entries.into_iter().map(admit).collect()
}
