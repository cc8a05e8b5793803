//! Pulls each queue, one pull at a time, and stores the group's offsets.

use std::sync::Arc;

use futures::future::try_join_all;
use halfmq_remoting::{Frame, Record, code, properties, status, sys_flag};
use parking_lot::Mutex;

use super::link::Link;
use super::routes::{Queue, Routes};
use super::{UNIQUE_KEY, succeeded};
use crate::bench::fleet::Client;
use crate::bench::job::Job;
use crate::bench::net::CONCURRENT_QUERIES;
use crate::bench::outcome::{Outcome, Result};
use crate::bench::rota::Rota;

/// All clients share the queues, in place of a rebalance.
pub struct Backlog {
    routes: Routes,
    cursors: Vec<Cursor>,
    rota: Rota,
}

struct Cursor {
    topic: usize,
    queue: Queue,
    /// Known from the first pull on.
    position: Mutex<Option<Position>>,
}

#[derive(Clone, Copy)]
struct Position {
    /// What the group had stored before the run.
    initial: u64,
    next: u64,
}

pub struct Consumer {
    job: Arc<Job>,
    backlog: Arc<Backlog>,
    link: Link,
    place: usize,
}

impl Client for Consumer {
    type Routes = Backlog;

    async fn discover(job: &Arc<Job>) -> Result<Backlog> {
        let (routes, mut cursors) = (Routes::discover(job).await?, Vec::new());
        for (topic, queues) in routes.queues.iter().enumerate() {
            cursors.extend(queues.iter().map(|&queue| Cursor {
                topic,
                queue,
                position: Mutex::new(None),
            }));
        }
        Ok(Backlog {
            routes,
            rota: Rota::new(0..cursors.len()),
            cursors,
        })
    }

    async fn open(job: Arc<Job>, backlog: Arc<Backlog>, place: usize) -> Result<Self> {
        Ok(Self {
            link: Link::open(job.clone(), &backlog.routes.brokers, None).await?,
            job,
            backlog,
            place,
        })
    }

    async fn perform(&self, messages: u32) -> Result<Outcome> {
        let mut turn = self.backlog.rota.next().await;
        let cursor = &self.backlog.cursors[turn.queue];
        let known = *cursor.position.lock();
        let position = match known {
            Some(position) => position,
            None => self.stored_position(cursor).await?,
        };
        let answer = self.call(cursor, pull(position, messages)).await?;
        let answer = match answer.code {
            status::PULL_NOT_FOUND | status::PULL_AGAIN | status::PULL_OFFSET_MOVED => answer,
            _ => succeeded(answer)?,
        };
        let next = answer.required("nextBeginOffset")?;
        *cursor.position.lock() = Some(Position { next, ..position });
        turn.found_empty = next == position.next;
        drop(turn);
        let records = Record::decode_all(answer.body)?;
        self.job
            .messages
            .delivered(records.iter().filter_map(id_of));
        Ok(Outcome::completed(records.len() as u32))
    }

    /// A queue's last offset has had no pull to carry it.
    async fn close(&self) -> Result<()> {
        let chunks = self.backlog.cursors.chunks(CONCURRENT_QUERIES);
        for chunk in chunks.skip(self.place).step_by(self.job.connections) {
            let mut updates = Vec::new();
            for cursor in chunk {
                updates.push(self.store_offset(cursor));
            }
            try_join_all(updates).await?;
        }
        self.link.close().await
    }
}

impl Consumer {
    async fn stored_position(&self, cursor: &Cursor) -> Result<Position> {
        let answer = self
            .call(cursor, Frame::request(code::QUERY_OFFSET))
            .await?;
        let initial = match answer.code {
            // If that has been deleted, the pull is sent on to the earliest message.
            status::QUERY_NOT_FOUND => 0,
            _ => succeeded(answer)?.required("offset")?,
        };
        Ok(Position {
            initial,
            next: initial,
        })
    }

    async fn store_offset(&self, cursor: &Cursor) -> Result<()> {
        let position = *cursor.position.lock();
        if let Some(position) = position.filter(|it| it.next != it.initial) {
            let request = Frame::request(code::UPDATE_OFFSET).with("commitOffset", position.next);
            succeeded(self.call(cursor, request).await?)?;
        }
        Ok(())
    }

    async fn call(&self, cursor: &Cursor, request: Frame) -> Result<Frame> {
        let request = request
            .with("consumerGroup", &self.job.group)
            .with("topic", &self.job.topics[cursor.topic])
            .with("queueId", cursor.queue.id);
        let broker = self.link.broker(cursor.queue.broker).await?;
        broker.connection.call(request).await
    }
}

/// It also stores the offset that it starts from, as a push consumer's does.
fn pull(position: Position, messages: u32) -> Frame {
    let flags = match position.next == position.initial {
        true => sys_flag::PULL_HAS_FILTER,
        false => sys_flag::PULL_HAS_FILTER | sys_flag::PULL_COMMITS,
    };
    Frame::request(code::PULL)
        .with("queueOffset", position.next)
        .with("maxMsgNums", messages)
        .with("sysFlag", flags)
        .with("commitOffset", position.next)
        .with("suspendTimeoutMillis", 0)
        .with("subscription", "*")
        .with("subVersion", 0)
        .with("expressionType", "TAG")
}

fn id_of(record: &Record) -> Option<&str> {
    let mut properties = properties::parse(&record.properties);
    properties.find_map(|(name, value)| (name == UNIQUE_KEY).then_some(value))
}
