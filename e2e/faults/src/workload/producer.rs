//! Producers: their sends, their decisions and their answers to checks.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use futures::StreamExt;
use tokio::time::sleep;

use super::{Check, Commit, Connection, Phase, RETRY_PAUSE, Shared, TOPICS, send, shard_of};
use crate::history::{Decision, Failure, History, Key};

/// How many of its transactions a producer remembers, to decide them late or again.
const REMEMBERED: usize = 64;

/// What a check is answered with.
#[derive(Clone)]
pub(super) enum Intent {
    /// "Unknown": the half is still being sent, or is meant to be parked.
    Open,
    /// Any other transaction of the message comes from a send whose answer was lost, and is
    /// rolled back. So the workload itself never commits a message twice.
    Decided(String, Decision),
}

/// An acknowledged half. Scenarios also use it, to take a transaction through exact steps.
#[derive(Clone, Debug)]
pub struct Half {
    pub key: Key,
    pub id: String,
}

impl Half {
    /// Tries once. The key can also be that of a plain message.
    pub async fn send(history: &History, to: &impl Connection, key: Key) -> Result<Self, Failure> {
        send(history, to, key).await.map(|id| Self { key, id })
    }

    /// Tries once.
    pub async fn decide(
        &self,
        history: &History,
        to: &impl Connection,
        decision: Decision,
        answers_check: bool,
    ) -> Result<(), Failure> {
        history.deciding(self.key, &self.id, decision);
        let message_id = self.key.message_id();
        let ended = to.end(
            TOPICS[0],
            &message_id,
            &self.id,
            Some(decision),
            answers_check,
        );
        let ended = ended.await;
        history.decided(self.key, &self.id, decision, ended);
        ended
    }
}

struct Producer<C> {
    shared: Arc<Shared>,
    connection: Arc<C>,
    rng: Rng,
    /// With the decision that each has had, or has yet to get.
    past: VecDeque<(Half, Decision)>,
}

pub(super) async fn produce(shared: Arc<Shared>, connection: Arc<impl Connection>, rng: Rng) {
    let mut producer = Producer {
        shared,
        connection,
        rng,
        past: VecDeque::new(),
    };
    while producer.shared.phase() == Phase::Running {
        let pause = producer.shared.options.pause;
        if !pause.is_zero() {
            sleep(pause.mul_f64(2.0 * producer.rng.f64())).await;
        }
        match producer.rng.u32(..16) {
            0 => producer.plain().await,
            _ => producer.transaction().await,
        }
        if producer.unusual() {
            producer.revisit().await;
        }
    }
}

impl<C: Connection> Producer<C> {
    fn unusual(&mut self) -> bool {
        self.rng.u32(..1000) < self.shared.options.unusual_per_mille
    }

    fn create(&mut self, half: bool) -> Key {
        let most = match self.rng.u32(..64) {
            0 => self.shared.options.large_body_bytes,
            _ => 128,
        };
        let bytes = self.rng.u32(8..=most);
        self.shared.history.create(u8::from(!half), half, bytes)
    }

    /// Never retried, so that any second copy is the cluster's doing.
    async fn plain(&mut self) {
        let key = self.create(false);
        let sent = Half::send(&self.shared.history, &*self.connection, key).await;
        if sent.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn transaction(&mut self) {
        let key = self.create(true);
        self.shared.intents.lock().insert(key, Intent::Open);
        let Some(half) = self.send(key).await else {
            self.shared.intents.lock().remove(&key);
            return;
        };
        let decision = match self.rng.u32(..8) {
            0 => Decision::Rollback,
            _ => Decision::Commit,
        };
        let (left_to_park, left_to_check) = (self.unusual(), self.unusual());
        if !left_to_park {
            let intent = Intent::Decided(half.id.clone(), decision);
            self.shared.intents.lock().insert(key, intent);
        }
        if !left_to_park && !left_to_check {
            self.decide(&half, decision, true).await;
            self.shared.intents.lock().remove(&key);
        }
        if self.past.len() == REMEMBERED {
            self.past.swap_remove_back(self.rng.usize(..REMEMBERED));
        }
        self.past.push_back((half, decision));
    }

    /// Tries three times like the stock clients, and now and then once more than it needs to.
    async fn send(&mut self, key: Key) -> Option<Half> {
        let mut acknowledged = None;
        for _ in 0..3 {
            match Half::send(&self.shared.history, &*self.connection, key).await {
                Ok(half) if self.unusual() => acknowledged = Some(half),
                Ok(half) => return Some(half),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        acknowledged
    }

    /// Decides an earlier transaction late, again, or the other way.
    async fn revisit(&mut self) {
        let Some((half, decision)) = self.rng.choice(&self.past).cloned() else {
            return;
        };
        let decision = self.rng.choice([decision, decision.opposite()]);
        self.decide(&half, decision.expect("there are two"), false)
            .await;
    }

    /// Repeats the decision until its outcome is known.
    async fn decide(&self, half: &Half, decision: Decision, is_first: bool) {
        let history = &self.shared.history;
        loop {
            let begun = history.now();
            match half
                .decide(history, &*self.connection, decision, false)
                .await
            {
                Err(Failure::Unknown | Failure::Refused) => sleep(RETRY_PAUSE).await,
                Ok(()) if is_first && decision == Decision::Commit => {
                    let mut commits = self.shared.commits.lock();
                    return commits.push(Commit {
                        shard: shard_of(&half.id),
                        begun,
                        answered: history.now(),
                    });
                }
                _ => return,
            }
        }
    }
}

pub(super) async fn answer_checks(shared: Arc<Shared>, connection: Arc<impl Connection>) {
    let mut listening = shared.listening.subscribe();
    while listening.wait_for(|on| *on).await.is_ok() {
        if let Ok(checks) = connection.checks(TOPICS[0]).await {
            let closed = async { drop(listening.wait_for(|on| !on).await) };
            let answer_one = |check| answer(&shared, &*connection, check);
            checks
                .take_until(closed)
                .for_each_concurrent(None, answer_one)
                .await;
        }
        // Also a stream that failed to open may have been handed checks.
        shared.history.stream_ended();
        sleep(4 * RETRY_PAUSE).await;
    }
}

async fn answer(shared: &Shared, connection: &impl Connection, check: Check) {
    let (history, id) = (&shared.history, check.transaction_id);
    let Some(key) = history.checked(&check.message_id, &id, &check.body) else {
        return;
    };
    let intent = shared.intents.lock().get(&key).cloned();
    let decision = match intent {
        Some(Intent::Open) => None,
        Some(Intent::Decided(chosen, decision)) if chosen == id => Some(decision),
        Some(Intent::Decided(..)) => Some(Decision::Rollback),
        None => recall(history, key, &id),
    };
    // If an answer is lost, the broker asks again or parks the half.
    let _ = match decision {
        Some(decision) => {
            Half { key, id }
                .decide(history, connection, decision, true)
                .await
        }
        None => {
            connection
                .end(TOPICS[0], &check.message_id, &id, None, true)
                .await
        }
    };
}

/// The answer for a message that its producer is done with, or that a scenario sent.
fn recall(history: &History, key: Key, id: &str) -> Option<Decision> {
    let facts = history.facts();
    let transaction = facts.message(key).transaction(id)?;
    match transaction.acknowledged {
        Some(_) if transaction.surely(Decision::Commit) => Some(Decision::Commit),
        Some(_) if transaction.decided_from().is_none() => None,
        Some(_) if transaction.possibly(Decision::Commit) => None,
        _ => Some(Decision::Rollback),
    }
}
