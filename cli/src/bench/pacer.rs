//! The fixed-rate mode: operations fall due on a schedule that no answer can change.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::alarm::Alarm;
use super::fleet::Client;
use super::job::share;
use super::round::{Extent, Round};
use super::worker::Worker;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// Between two wake-ups of a pacer, which at a high rate would otherwise spin.
const MIN_PAUSE: Duration = Duration::from_micros(50);

/// One lane's operations, numbered from 0. The lanes take the round's operations in turn.
struct Schedule {
    rate: u32,
    batch: u64,
    /// Of the whole round.
    messages: u64,
    lane: u64,
    lanes: u64,
}

impl Schedule {
    fn first_message(&self, operation: u64) -> u64 {
        (operation * self.lanes + self.lane).saturating_mul(self.batch)
    }

    fn due(&self, operation: u64) -> Duration {
        Duration::from_secs(self.first_message(operation)) / self.rate
    }

    /// The last batch may be short.
    fn size(&self, operation: u64) -> u32 {
        let left = self.messages.saturating_sub(self.first_message(operation));
        left.min(self.batch) as u32
    }

    fn operations_among(&self, messages: u64) -> u64 {
        let all_lanes = messages.min(self.messages).div_ceil(self.batch);
        all_lanes.saturating_sub(self.lane).div_ceil(self.lanes)
    }

    fn operations_due_by(&self, elapsed: Duration) -> u64 {
        // Due times are rounded down to nanoseconds, so this includes all of the current one.
        self.operations_among(messages_before(
            elapsed + Duration::from_nanos(1),
            self.rate,
        ))
    }

    fn messages_from(&self, operation: u64) -> u64 {
        let end = self.operations_among(self.messages);
        match end.saturating_sub(operation) {
            0 => 0,
            count => (count - 1) * self.batch + u64::from(self.size(end - 1)),
        }
    }
}

fn messages_before(time: Duration, rate: u32) -> u64 {
    (time.as_nanos() * u128::from(rate)).div_ceil(NANOS_PER_SECOND) as u64
}

/// What a lane's pacer shares with its workers. Late operations are only a count.
struct Queue<C> {
    schedule: Schedule,
    clients: Vec<(usize, Arc<C>)>,
    /// One permit for each operation that is due, and at the end one for each worker.
    due: Semaphore,
    started: AtomicU64,
    finished: AtomicU64,
    /// The first operation that is not to be started.
    end: AtomicU64,
}

pub async fn run<C: Client>(
    round: Arc<Round>,
    lane: usize,
    clients: Vec<(usize, Arc<C>)>,
    rate: u32,
) -> anyhow::Result<()> {
    let lanes = round.tallies.len();
    let (messages, duration) = match round.extent {
        Extent::Duration(duration) => (messages_before(duration, rate), Some(duration)),
        Extent::Count(count) => (count, None),
        Extent::AllDelivered => unreachable!("verification has no rate"),
    };
    let schedule = Schedule {
        rate,
        batch: round.job.batch.into(),
        messages,
        lane: lane as u64,
        lanes: lanes as u64,
    };
    let total = schedule.operations_among(messages);
    let queue = Arc::new(Queue {
        schedule,
        clients,
        due: Semaphore::new(0),
        started: AtomicU64::new(0),
        finished: AtomicU64::new(0),
        end: AtomicU64::new(total),
    });
    let (schedule, slots) = (&queue.schedule, share(round.job.workers, lane, lanes));
    let alarm = Alarm::new().context("cannot make a timer")?;
    let (mut workers, mut released) = (JoinSet::new(), 0);
    let mut earliest = Duration::ZERO;
    while released < total {
        tokio::select! {
            rung = alarm.until(round.start + schedule.due(released).max(earliest)) => rung?,
            Some(failed) = workers.join_next() => return failed?,
        }
        let due = schedule.operations_due_by(round.start.elapsed());
        queue.due.add_permits((due - released) as usize);
        released = due;
        // Only as many as are needed, since there may be tens of thousands of slots.
        let unfinished = (released - queue.finished.load(Relaxed)) as usize;
        for _ in workers.len()..unfinished.min(slots) {
            let worker = Worker::new(round.clone(), lane);
            workers.spawn(work(worker, round.clone(), queue.clone()));
        }
        earliest = round.start.elapsed() + MIN_PAUSE;
    }
    if let Some(duration) = duration {
        // New workers take their permits first.
        tokio::task::yield_now().await;
        alarm.until(round.start + duration).await?;
        let end = total - queue.due.forget_permits(usize::MAX) as u64;
        queue.end.store(end, Relaxed);
        round.tallies[lane].lock().unsent = schedule.messages_from(end);
    }
    queue.due.add_permits(workers.len());
    while let Some(ended) = workers.join_next().await {
        ended??;
    }
    Ok(())
}

async fn work<C: Client>(
    mut worker: Worker,
    round: Arc<Round>,
    queue: Arc<Queue<C>>,
) -> anyhow::Result<()> {
    loop {
        queue.due.acquire().await?.forget();
        let operation = queue.started.fetch_add(1, Relaxed);
        if operation >= queue.end.load(Relaxed) {
            return Ok(());
        }
        let (_, client) = &queue.clients[operation as usize % queue.clients.len()];
        let scheduled = round.start + queue.schedule.due(operation);
        let messages = queue.schedule.size(operation);
        worker.perform(&**client, messages, Some(scheduled)).await?;
        queue.finished.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lanes_share_every_message_and_none_is_due_early() {
        let lanes = (0..3).map(|lane| Schedule {
            rate: 7,
            batch: 4,
            messages: 101,
            lane,
            lanes: 3,
        });
        let mut messages = 0;
        for schedule in lanes {
            let operations = 0..schedule.operations_among(101);
            let sizes: u32 = operations.clone().map(|it| schedule.size(it)).sum();
            assert_eq!(schedule.messages_from(0), u64::from(sizes));
            messages += sizes;
            for operation in operations.skip(1) {
                let due = schedule.due(operation);
                let just_before = due - Duration::from_nanos(1);
                assert_eq!(schedule.operations_due_by(just_before), operation);
                assert_eq!(schedule.operations_due_by(due), operation + 1);
            }
        }
        assert_eq!(messages, 101);
    }
}
