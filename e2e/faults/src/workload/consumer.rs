//! A consumer's recorded requests, and the consumers that ack all that they get.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Connection, Phase, RETRY_PAUSE, Received, Shared, shard_of};
use crate::history::{
    Copy, Delivery, Failure, GROUPS, Group, History, Place, REMINDERS, TOPICS, group_of,
};

/// A long poll, which sees a message that comes early as soon as it does.
pub(super) const POLL: Duration = Duration::from_millis(200);

pub(super) fn identify(history: &History, topic: u8, received: &Received) -> Option<Copy> {
    let place = Place {
        topic,
        shard: shard_of(&received.receipt),
        queue: received.queue,
        offset: received.offset.try_into().unwrap_or(u32::MAX),
    };
    history.copy(place, &received.message_id, &received.body)
}

/// Reads a topic as its group.
pub(super) struct Reader<C> {
    history: Arc<History>,
    connection: Arc<C>,
    topic: u8,
    group: u8,
}

impl<C> Clone for Reader<C> {
    fn clone(&self) -> Self {
        Self {
            history: self.history.clone(),
            connection: self.connection.clone(),
            ..*self
        }
    }
}

impl<C: Connection> Reader<C> {
    pub fn new(history: Arc<History>, connection: Arc<C>, topic: u8) -> Self {
        Self {
            history,
            connection,
            topic,
            group: group_of(topic).expect("dead letters are only read back"),
        }
    }

    pub fn group(&self) -> &'static Group {
        &GROUPS[usize::from(self.group)]
    }

    fn topic(&self) -> &'static str {
        TOPICS[usize::from(self.topic)]
    }

    pub async fn receive(&self, wait: Duration) -> Result<Vec<(Delivery, Received)>, Failure> {
        let (history, group) = (&self.history, self.group());
        let asked = history.now();
        let batch = (self.connection).receive(self.topic(), group.name, group.invisible, wait);
        let batch = batch
            .await
            .inspect_err(|it| history.consuming_failed(*it))?;
        let record = |received: Received| {
            let copy = identify(history, self.topic, &received)?;
            let delivery = history.delivered(self.group, copy, received.attempt, asked);
            Some((delivery, received))
        };
        Ok(batch.into_iter().filter_map(record).collect())
    }

    pub async fn ack(&self, batch: Vec<(Delivery, Received)>) -> Result<(), Failure> {
        let history = &self.history;
        let (deliveries, batch): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        deliveries.iter().for_each(|it| history.acking(it));
        let acked = self.connection.ack(self.topic(), self.group().name, &batch);
        acked
            .await
            .inspect_err(|it| history.consuming_failed(*it))?;
        deliveries.iter().for_each(|it| history.acked(it));
        Ok(())
    }

    pub async fn change_invisible(&self, message: &(Delivery, Received), invisible: Duration) {
        let ((delivery, received), group) = (message, self.group().name);
        self.history.changing(delivery, invisible);
        let changed = (self.connection).change_invisible(self.topic(), group, received, invisible);
        match changed.await {
            Ok(()) => self.history.changed(delivery),
            Err(failure) => self.history.consuming_failed(failure),
        }
    }
}

pub(super) async fn consume(shared: Arc<Shared>, connection: Arc<impl Connection>, topic: u8) {
    let reader = Reader::new(shared.history.clone(), connection, topic);
    let wait = match topic {
        REMINDERS => POLL,
        _ => Duration::ZERO,
    };
    // What a lost answer held comes back only when its invisible time is over.
    let mut quiet_since = Instant::now();
    loop {
        let quiet = quiet_since.elapsed();
        let draining = shared.phase() == Phase::Draining;
        let outcome = match reader.receive(wait).await {
            Ok(batch) if batch.is_empty() => {
                if draining && quiet > reader.group().invisible + 4 * RETRY_PAUSE {
                    return;
                }
                sleep(RETRY_PAUSE).await;
                continue;
            }
            Ok(batch) => reader.ack(batch).await,
            Err(failure) => Err(failure),
        };
        quiet_since = Instant::now();
        if outcome.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}
