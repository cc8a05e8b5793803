//! Competing consumers that often fail: they nack, abandon, or ack when it is too late.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::consumer::{POLL, Reader};
use super::{Connection, Phase, RETRY_PAUSE, Received, Shared, join};
use crate::history::Delivery;

#[derive(Clone, Copy)]
enum Fate {
    AckAfter(Duration),
    /// As a consumer that crashes does.
    Abandon,
    /// Changes the invisible time, and lets it run out.
    Hide(Duration),
    HideThenAck(Duration),
}

fn choose(shared: &Shared, delivery: &Delivery, invisible: Duration, rng: &mut Rng) -> Fate {
    let is_doomed = shared.doomed.lock().contains(&delivery.copy.key);
    let (longer, short) = (invisible.mul_f64(1.5), invisible.mul_f64(rng.f64() / 5.0));
    match (shared.phase(), is_doomed) {
        (Phase::Running, true) => Fate::Hide(short),
        (Phase::Running, false) => match rng.u32(..24) {
            0..=1 => Fate::Hide(2 * short),
            2..=3 => Fate::Hide(longer),
            4 => Fate::Abandon,
            5 => Fate::HideThenAck(longer),
            // This one races with the next attempt.
            6 => Fate::AckAfter(invisible + short),
            _ => Fate::AckAfter(short / 8),
        },
        (_, true) => Fate::Hide(Duration::ZERO),
        (_, false) => Fate::AckAfter(Duration::ZERO),
    }
}

async fn handle(reader: Reader<impl Connection>, message: (Delivery, Received), fate: Fate) {
    match fate {
        Fate::Abandon => return,
        Fate::Hide(invisible) => return reader.change_invisible(&message, invisible).await,
        Fate::HideThenAck(invisible) => reader.change_invisible(&message, invisible).await,
        Fate::AckAfter(work) => sleep(work).await,
    }
    let _ = reader.ack(vec![message]).await;
}

/// Ends once the workload drains, by when its group has finished with every message.
pub(super) async fn work(
    shared: Arc<Shared>,
    connection: Arc<impl Connection>,
    topic: u8,
    mut rng: Rng,
) {
    let reader = Reader::new(shared.history.clone(), connection, topic);
    let mut handlers = JoinSet::new();
    while shared.phase() != Phase::Draining {
        let batch = reader.receive(POLL).await.unwrap_or_default();
        if batch.is_empty() {
            sleep(RETRY_PAUSE).await;
        }
        for message in batch {
            let fate = choose(&shared, &message.0, reader.group().invisible, &mut rng);
            handlers.spawn(handle(reader.clone(), message, fate));
        }
        while let Some(ended) = handlers.try_join_next() {
            ended.expect("a consumer panicked");
        }
    }
    join(&mut handlers).await;
}
