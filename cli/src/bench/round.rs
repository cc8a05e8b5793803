//! One stretch of load: starts the workers, shows their progress, and decides when it is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::bail;
use futures::future::try_join_all;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::args::Workload;
use super::fleet::{Client, Fleet};
use super::job::Job;
use super::tally::Tally;
use super::{pacer, worker};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A backlog has been consumed once nothing has come for this long.
const BACKLOG_ENDS_AFTER: Duration = Duration::from_secs(2);
/// What is still missing after this long without any message counts as lost.
const LOST_AFTER: Duration = Duration::from_secs(15);
/// For the last acknowledgements, once nothing is missing.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// A closed loop ends once it has had nothing but failures for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Extent {
    Duration(Duration),
    Count(u64),
    /// Until the ledger is settled.
    AllDelivered,
}

pub struct Round {
    pub job: Arc<Job>,
    pub extent: Extent,
    pub start: Instant,
    /// One for each lane, so that threads do not contend.
    pub tallies: Vec<Mutex<Tally>>,
    /// The messages of an [`Extent::Count`] that no worker has taken on.
    unclaimed: AtomicU64,
    is_settled: AtomicBool,
}

pub struct Measured {
    pub tally: Tally,
    pub elapsed: Duration,
    pub cpu: Duration,
}

pub async fn run<C: Client>(
    fleet: &Fleet<C>,
    extent: Extent,
    doing: &'static str,
) -> anyhow::Result<Measured> {
    // It draws only on a terminal.
    let line = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template(
            "{prefix}, {elapsed}: {wide_msg}",
        )?)
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear);
    let cpu_before = cpu_time();
    let round = Arc::new(Round {
        job: fleet.job.clone(),
        extent,
        tallies: Vec::from_iter(fleet.lanes.iter().map(|_| Mutex::new(Tally::new()))),
        unclaimed: AtomicU64::new(match extent {
            Extent::Count(count) => count,
            _ => 0,
        }),
        is_settled: AtomicBool::new(false),
        start: Instant::now(),
    });
    let lanes = fleet.lanes.iter().enumerate().map(|(index, lane)| {
        let (round, clients) = (round.clone(), lane.clients.clone());
        lane.run(async move {
            match round.job.rate {
                Some(rate) => pacer::run(round, index, clients, rate).await,
                None => worker::run_closed_loop(round, index, clients).await,
            }
        })
    });
    tokio::select! {
        ended = try_join_all(lanes) => drop(ended?),
        ended = round.watch(&line) => ended?,
    }
    let (elapsed, cpu) = (round.start.elapsed(), cpu_time() - cpu_before);
    let mut tally = Tally::new();
    for lane in &round.tallies {
        tally.absorb(&lane.lock());
    }
    let elapsed = match round.job.workload {
        Workload::Receive => tally.last_completion,
        _ => elapsed,
    };
    Ok(Measured {
        tally,
        elapsed,
        cpu,
    })
}

impl Round {
    /// How many messages a closed loop's next operation is to have. None ends the worker.
    pub fn claim(&self, now: Instant) -> u32 {
        let batch = self.job.batch;
        match self.extent {
            Extent::Duration(limit) if now - self.start >= limit => 0,
            Extent::AllDelivered if self.is_settled.load(Relaxed) => 0,
            Extent::Duration(_) | Extent::AllDelivered => batch,
            Extent::Count(_) => {
                let take = |left: u64| left.saturating_sub(batch.into());
                let left = self.unclaimed.update(Relaxed, Relaxed, take);
                left.min(batch.into()) as u32
            }
        }
    }

    pub fn give_back(&self, messages: u32) {
        self.unclaimed.fetch_add(messages.into(), Relaxed);
    }

    /// Returns when the workers are to be stopped before they end by themselves.
    async fn watch(&self, line: &ProgressBar) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let (mut completed, mut refused, mut errors) = (0, 0, 0);
            let (mut last_completion, mut failure) = (Duration::ZERO, None);
            for tally in self.tallies.iter().map(Mutex::lock) {
                completed += tally.completed;
                refused += tally.refused;
                errors += tally.errors;
                last_completion = last_completion.max(tally.last_completion);
                failure = failure.or_else(|| tally.first_failure().cloned());
            }
            let elapsed = self.start.elapsed();
            let rate = completed as f64 / elapsed.as_secs_f64();
            line.set_message(format!(
                "{completed} messages, {rate:.0}/s, {refused} refused, {errors} errors"
            ));

            let ledger = self.job.messages.ledger.as_ref();
            let is_settled = ledger.is_some_and(|it| it.is_settled());
            self.is_settled.store(is_settled, Relaxed);
            let idle = elapsed.saturating_sub(last_completion);
            if self.patience(is_settled).is_some_and(|limit| idle >= limit) {
                return Ok(());
            }
            if let Some(failure) = failure.filter(|_| self.job.rate.is_none())
                && idle >= GIVE_UP_AFTER
            {
                bail!("nothing succeeded for {GIVE_UP_AFTER:?}; the first failure was: {failure}");
            }
        }
    }

    /// How long consumers wait for a next message.
    fn patience(&self, is_settled: bool) -> Option<Duration> {
        match (self.job.workload, self.extent) {
            (_, Extent::AllDelivered) if is_settled => Some(SETTLING_TIME),
            (_, Extent::AllDelivered) => Some(LOST_AFTER),
            (Workload::Receive, _) => {
                let gap = |rate| Duration::from_secs(self.job.batch.into()) / rate;
                Some(BACKLOG_ENDS_AFTER + self.job.rate.map_or(Duration::ZERO, gap))
            }
            _ => None,
        }
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
