//! Producers of delayed messages, and their recalls.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::senders::BODY_BYTES;
use super::{Connection, RETRY_PAUSE, Shared, Workload, join, send};
use crate::history::{Failure, History, Key, REMINDERS, TOPICS};

/// About as long as a failover, so that some timers come due in each, and some outlast it.
const MAX_DELAY_MS: u64 = 2000;
const LONGEST_DELAY: Duration = Duration::from_secs(240);

/// An acknowledged delayed message.
pub struct Reminder {
    pub key: Key,
    handle: String,
}

impl Reminder {
    /// Tries once.
    pub async fn send(
        history: &History,
        to: &impl Connection,
        delay: Duration,
    ) -> Result<Self, Failure> {
        let key = history.create_timer(delay, BODY_BYTES);
        let handle = send(history, to, key).await?;
        Ok(Self { key, handle })
    }

    /// Repeats the recall until it is answered.
    async fn recall(&self, history: &History, to: &impl Connection) {
        loop {
            history.recalling(self.key);
            let result = to
                .recall(TOPICS[usize::from(REMINDERS)], &self.handle)
                .await;
            history.recalled(self.key, result);
            match result {
                Err(Failure::Unknown | Failure::Refused) => sleep(RETRY_PAUSE).await,
                _ => return,
            }
        }
    }
}

pub(super) async fn send_timers(
    shared: Arc<Shared>,
    connection: Arc<impl Connection>,
    mut rng: Rng,
) {
    let (mut sent, mut recalls) = (0, JoinSet::new());
    while shared.next_turn(&mut rng).await {
        let delay = Duration::from_millis(rng.u64(..=MAX_DELAY_MS));
        let Ok(reminder) = Reminder::send(&shared.history, &*connection, delay).await else {
            continue;
        };
        sent += 1;
        let wait = match sent % 9 {
            1 => delay.mul_f64(rng.f64() / 2.0),
            // This one races with the timer.
            2 => delay.saturating_sub(Duration::from_millis(rng.u64(..60))),
            3 => delay + 4 * RETRY_PAUSE,
            _ => continue,
        };
        let (shared, connection) = (shared.clone(), connection.clone());
        recalls.spawn(async move {
            sleep(wait).await;
            reminder.recall(&shared.history, &*connection).await;
        });
        while let Some(ended) = recalls.try_join_next() {
            ended.expect("a recall panicked");
        }
    }
    join(&mut recalls).await;
}

impl<C: Connection> Workload<C> {
    /// Sets timers for many times in the next minutes. However long a scenario's faults then take,
    /// one is due soon after them.
    pub async fn set_long_timers(&mut self) {
        let next = |delay: &Duration| Some(delay.mul_f64(1.1)).filter(|it| *it < LONGEST_DELAY);
        let delays = std::iter::successors(Some(Duration::from_secs(4)), next);
        let (history, connection) = (&self.shared.history, &*self.connections[0]);
        let sent = join_all(delays.map(|delay| Reminder::send(history, connection, delay))).await;
        self.long_timers.extend(sent.into_iter().flatten());
    }

    /// Returns the next long timer to come due, and recalls the later ones.
    pub async fn keep_next_long_timer(&mut self) -> Option<Key> {
        let history = &self.shared.history;
        let is_waiting =
            |it: &Reminder| history.facts().message(it.key).visible_from() > Some(history.now());
        let next = self.long_timers.iter().position(is_waiting)?;
        let key = self.long_timers[next].key;
        self.long_timers.drain(..=next);
        self.recall_long_timers().await;
        Some(key)
    }

    pub(super) async fn recall_long_timers(&mut self) {
        let (history, connection) = (&self.shared.history, &*self.connections[0]);
        let timers = std::mem::take(&mut self.long_timers);
        join_all(timers.iter().map(|it| it.recall(history, connection))).await;
    }
}
