//! Consumers that receive and acknowledge while the faults happen.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Connection, GROUP, Phase, RETRY_PAUSE, Received, Shared, TOPICS, shard_of};
use crate::history::{Copy, History, Place};

const INVISIBLE: Duration = Duration::from_secs(2);

pub(super) fn identify(history: &History, topic: u8, received: &Received) -> Option<Copy> {
    let place = Place {
        topic,
        shard: shard_of(&received.receipt),
        queue: received.queue,
        offset: received.offset.try_into().unwrap_or(u32::MAX),
    };
    history.copy(place, &received.message_id, &received.body)
}

pub(super) async fn consume(shared: Arc<Shared>, connection: Arc<impl Connection>, topic: u8) {
    let (history, name) = (&shared.history, TOPICS[usize::from(topic)]);
    // What a lost answer held comes back only when its invisible time is over.
    let mut quiet_since = Instant::now();
    loop {
        let (asked, quiet) = (history.now(), quiet_since.elapsed());
        let draining = *shared.phase.lock() == Phase::Draining;
        let outcome = match connection.receive(name, GROUP, INVISIBLE).await {
            Ok(batch) if batch.is_empty() => {
                if draining && quiet > INVISIBLE + 4 * RETRY_PAUSE {
                    return;
                }
                sleep(RETRY_PAUSE).await;
                continue;
            }
            Ok(batch) => {
                let copies =
                    Vec::from_iter(batch.iter().flat_map(|it| identify(history, topic, it)));
                for &copy in &copies {
                    history.delivered(0, copy, asked);
                }
                let acked = connection.ack(name, GROUP, &batch).await;
                acked.map(|()| copies.iter().for_each(|it| history.acked(0, it.place)))
            }
            Err(failure) => Err(failure),
        };
        quiet_since = Instant::now();
        if let Err(failure) = outcome {
            history.consuming_failed(failure);
            sleep(RETRY_PAUSE).await;
        }
    }
}
