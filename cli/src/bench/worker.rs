//! A worker performs one operation at a time, and records how it went.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::Sleep;

use super::args::Workload;
use super::fleet::Client;
use super::outcome::{Failure, Outcome};
use super::round::Round;
use crate::client::REQUEST_TIMEOUT;

/// A closed loop pauses after a failure, so that failures cannot become the load.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

pub struct Worker {
    round: Arc<Round>,
    lane: usize,
    /// It is moved only when it fires, so an operation sets no timer.
    watchdog: Pin<Box<Sleep>>,
}

/// How many messages of an operation were completed, and whether any failed.
pub struct Performed {
    completed: u32,
    has_failed: bool,
}

impl Worker {
    pub fn new(round: Arc<Round>, lane: usize) -> Self {
        Self {
            round,
            lane,
            watchdog: Box::pin(tokio::time::sleep(REQUEST_TIMEOUT)),
        }
    }

    /// An error ends the run.
    pub async fn perform(
        &mut self,
        client: &impl Client,
        messages: u32,
        scheduled: Option<Instant>,
    ) -> anyhow::Result<Performed> {
        let sent = Instant::now();
        let mut operation = pin!(client.perform(messages));
        let result = loop {
            tokio::select! {
                biased;
                result = &mut operation => break result,
                () = &mut self.watchdog => {}
            }
            if sent.elapsed() >= REQUEST_TIMEOUT {
                let endpoint = &self.round.job.endpoint;
                let why = format!("no answer from {endpoint} within {REQUEST_TIMEOUT:?}");
                break Err(Failure::Transient(why));
            }
            self.watchdog
                .as_mut()
                .reset((sent + REQUEST_TIMEOUT).into());
        };
        let outcome = result.unwrap_or_else(|failure| match self.round.job.workload {
            // How many messages it would have brought is unknown.
            Workload::Receive => Outcome::failed(1, failure),
            _ => Outcome::failed(messages, failure),
        });
        if let Some(Failure::Permanent(why)) = outcome.failure {
            anyhow::bail!(why);
        }
        let performed = Performed {
            completed: outcome.completed,
            has_failed: outcome.failed > 0,
        };
        let now = Instant::now();
        let (latency, service) = (now - scheduled.unwrap_or(sent), now - sent);
        let mut tally = self.round.tallies[self.lane].lock();
        tally.record(outcome, now - self.round.start, latency, service);
        Ok(performed)
    }

    async fn repeat(mut self, client: Arc<impl Client>) -> anyhow::Result<()> {
        loop {
            let claimed = self.round.claim(Instant::now());
            if claimed == 0 {
                return Ok(());
            }
            let performed = self.perform(&*client, claimed, None).await?;
            if performed.completed < claimed {
                self.round.give_back(claimed - performed.completed);
            }
            if performed.has_failed {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// Each of the lane's workers starts its next operation when the last has ended.
pub async fn run_closed_loop<C: Client>(
    round: Arc<Round>,
    lane: usize,
    clients: Vec<(usize, Arc<C>)>,
) -> anyhow::Result<()> {
    let mut workers = JoinSet::new();
    for (place, client) in clients {
        for _ in 0..round.job.workers_of(place) {
            workers.spawn(Worker::new(round.clone(), lane).repeat(client.clone()));
        }
    }
    while let Some(ended) = workers.join_next().await {
        ended??;
    }
    Ok(())
}
