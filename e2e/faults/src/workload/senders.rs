//! Producers of FIFO messages and of jobs. They never retry, so a second copy is the cluster's doing.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::{Connection, Phase, RETRY_PAUSE, Shared, send, topic_settings};
use crate::history::{JOBS, Key, STEPS};

/// Each FIFO producer has so many of its own.
const MESSAGE_GROUPS: u16 = 6;
pub(super) const BODY_BYTES: u32 = 24;
/// The mean wait between two messages.
const PAUSE: Duration = Duration::from_millis(100);
const MAX_QUEUES: u32 = 16;

impl Shared {
    /// Waits for a producer's next turn, and returns whether it is to send again.
    pub(super) async fn next_turn(&self, rng: &mut Rng) -> bool {
        sleep(PAUSE.mul_f64(2.0 * rng.f64())).await;
        self.phase() == Phase::Running
    }

    async fn send_work(&self, connection: &impl Connection, key: Key, is_doomed: bool) {
        if is_doomed {
            self.doomed.lock().insert(key);
        }
        if send(&self.history, connection, key).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// A message group's keys rise in the order of its sends, and each send has ended before the next.
pub(super) async fn send_steps(
    shared: Arc<Shared>,
    connection: Arc<impl Connection>,
    number: u16,
    mut rng: Rng,
) {
    let (mut sent, mut message_group) = (0, 0);
    while shared.next_turn(&mut rng).await {
        // Runs in one message group give a failing message successors to hold up.
        if sent % 3 == 0 {
            message_group = number * MESSAGE_GROUPS + rng.u16(..MESSAGE_GROUPS);
        }
        let key = shared.history.create_step(message_group, BODY_BYTES);
        shared.send_work(&*connection, key, sent % 12 == 0).await;
        sent += 1;
    }
}

pub(super) async fn send_jobs(shared: Arc<Shared>, connection: Arc<impl Connection>, mut rng: Rng) {
    let mut sent = 0;
    while shared.next_turn(&mut rng).await {
        let key = shared.history.create(JOBS, false, BODY_BYTES);
        shared.send_work(&*connection, key, sent % 8 == 0).await;
        sent += 1;
    }
}

/// Adds a queue to the FIFO topic, at ever longer intervals.
pub(super) async fn grow_queues(shared: Arc<Shared>, connection: Arc<impl Connection>) {
    let (mut settings, mut interval) = (topic_settings(STEPS), Duration::from_secs(1));
    settings.update = true;
    while settings.queues < MAX_QUEUES {
        sleep(interval).await;
        interval = interval.mul_f64(1.5);
        settings.queues += 1;
        loop {
            if shared.phase() != Phase::Running {
                return;
            }
            match connection.create_topic(settings.clone()).await {
                Ok(()) => break shared.history.queues_grew(),
                Err(_) => sleep(4 * RETRY_PAUSE).await,
            }
        }
    }
}
