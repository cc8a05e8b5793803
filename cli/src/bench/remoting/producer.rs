//! Sends plain messages, halves and one-way commits, with the Java client's fields.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use halfmq_remoting::{Frame, Malformed, OffsetId, batch, code, properties, sys_flag};

use super::link::Link;
use super::routes::{NEW_TOPIC_QUEUES, Queue, Routes, TEMPLATE_TOPIC};
use super::{UNIQUE_KEY, succeeded};
use crate::bench::args::Workload;
use crate::bench::fleet::Client;
use crate::bench::job::Job;
use crate::bench::messages::Messages;
use crate::bench::outcome::{Outcome, Result};

const GROUP: &str = "halfmq-bench";
const UNKNOWN: i32 = 0;

pub struct Producer {
    job: Arc<Job>,
    routes: Arc<Routes>,
    link: Link,
    topics: Vec<usize>,
    turn: AtomicUsize,
}

impl Client for Producer {
    type Routes = Routes;

    async fn discover(job: &Arc<Job>) -> Result<Routes> {
        Routes::discover(job).await
    }

    async fn open(job: Arc<Job>, routes: Arc<Routes>, place: usize) -> Result<Self> {
        let group = Some(GROUP).filter(|_| job.workload == Workload::Transaction);
        Ok(Self {
            link: Link::open(job.clone(), &routes.brokers, group).await?,
            topics: job.topics_of(place),
            // So that many clients that send little do not all start with the same queue.
            turn: AtomicUsize::new(place),
            job,
            routes,
        })
    }

    async fn perform(&self, messages: u32) -> Result<Outcome> {
        let (topic, queue) = self.next_queue();
        let broker = self.link.broker(queue.broker).await?;
        let sequences = self.job.messages.number(messages);
        let (request, id) = self.send(topic, queue, sequences.clone());
        let sent = succeeded(broker.connection.call(request).await?)?;
        if self.job.workload == Workload::Transaction {
            broker.connection.tell(commit(topic, &id, &sent)?).await?;
        }
        self.job.messages.committed(sequences);
        Ok(Outcome::completed(messages))
    }

    async fn close(&self) -> Result<()> {
        self.link.close().await
    }
}

impl Producer {
    fn next_queue(&self) -> (&str, Queue) {
        let (turn, topics) = (self.turn.fetch_add(1, Relaxed), self.topics.len());
        let topic = self.topics[turn % topics];
        let queues = &self.routes.queues[topic];
        (
            &self.job.topics[topic],
            queues[turn / topics % queues.len()],
        )
    }

    /// Also returns the id of the last message.
    fn send(&self, topic: &str, queue: Queue, sequences: Range<u64>) -> (Frame, String) {
        let (messages, is_half) = (&self.job.messages, self.job.workload != Workload::Send);
        let (mut id, is_batch) = (String::new(), self.job.batch > 1);
        let mut properties_of = |sequence| {
            let mut text = String::with_capacity(96);
            messages.write_id(sequence, &mut id);
            properties::push(&mut text, UNIQUE_KEY, &id);
            properties::push(
                &mut text,
                "KEYS",
                &messages.key(sequence).unwrap_or_default(),
            );
            text
        };
        let (code, mut text, body) = if is_batch {
            let entries = Vec::from_iter(sequences.map(|sequence| batch::Entry {
                flag: 0,
                body: messages.body.clone(),
                properties: properties_of(sequence),
            }));
            (
                code::SEND_BATCH,
                String::new(),
                batch::encode(&entries).into(),
            )
        } else {
            (
                code::SEND_SHORT,
                properties_of(sequences.start),
                messages.body.clone(),
            )
        };
        properties::push(&mut text, "WAIT", "true");
        if is_half {
            properties::push(&mut text, "TRAN_MSG", "true");
            properties::push(&mut text, "PGROUP", GROUP);
        }
        // The letters stand for producerGroup, topic, defaultTopic, defaultTopicQueueNums, queueId,
        // sysFlag, bornTimestamp, flag, properties, reconsumeTimes, unitMode and batch.
        let request = Frame::request(code)
            .with("a", GROUP)
            .with("b", topic)
            .with("c", TEMPLATE_TOPIC)
            .with("d", NEW_TOPIC_QUEUES)
            .with("e", queue.id)
            .with("f", if is_half { sys_flag::PREPARED } else { 0 })
            .with("g", jiff::Timestamp::now().as_millisecond())
            .with("h", 0)
            .with("i", text)
            .with("j", 0)
            .with("k", false)
            .with("m", is_batch)
            .with_body(body);
        (request, id)
    }
}

fn decision(verdict: i32, answers_check: bool) -> Frame {
    Frame::request(code::END_TRANSACTION)
        .with("producerGroup", GROUP)
        .with("commitOrRollback", verdict)
        .with("fromTransactionCheck", answers_check)
}

fn commit(topic: &str, id: &str, sent: &Frame) -> Result<Frame> {
    let stored = sent.optional_text("msgId").and_then(OffsetId::parse);
    let (Some(stored), Some(queue_offset)) = (stored, sent.optional_text("queueOffset")) else {
        return Err(Malformed("a send's result has no IPv4 id, or no offset".to_owned()).into());
    };
    Ok(decision(sys_flag::COMMIT, false)
        .with("topic", topic)
        .with("commitLogOffset", stored.offset as i64)
        .with("tranStateTableOffset", queue_offset)
        .with("msgId", id)
        .with(
            "transactionId",
            sent.optional_text("transactionId").unwrap_or(id),
        ))
}

/// Commits this run's halves. Of anyone else's it knows nothing, and says so.
pub fn answer_check(check: &Frame, messages: &Messages) -> Frame {
    let verdict = match messages.checked(check.optional_text("msgId").unwrap_or_default()) {
        true => sys_flag::COMMIT,
        false => UNKNOWN,
    };
    let mut answer = decision(verdict, true);
    for name in [
        "topic",
        "commitLogOffset",
        "tranStateTableOffset",
        "msgId",
        "transactionId",
    ] {
        if let Some(value) = check.optional_text(name) {
            answer = answer.with(name, value);
        }
    }
    answer
}
