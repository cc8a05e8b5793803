//! Refuses the sends that this node could not serve in time.
//!
//! A budget limits bytes, and on a slow node its sends would all time out long before it is spent.
//! A burst is no overload, so the number in flight is limited only while even the fastest are slow.
//! Sends that fail say nothing about that: they may have waited for an election.
//!
//! That limit must first see slow sends, and by then a starved node has taken on seconds of work.
//! So their [`Intake`] is limited too.

mod intake;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use prometheus::IntCounter;
use tokio::time::Instant;

use self::intake::{Intake, Share};

pub(super) const TOO_FAST: &str =
    "this node has more sends in flight than it can serve in time; slow down and retry";
/// Clients give up at 3 s, and a request may wait as long again before it is read.
const SLOW: Duration = Duration::from_millis(400);
/// One slow tick may be the end of a single pause.
const SLOW_TICKS: usize = 2;
const LEAST_IN_FLIGHT: usize = 256;
const NONE_SERVED: u64 = u64::MAX;
/// So few are no flood, however long they took to begin.
const FEW_IN_FLIGHT: usize = 8;

pub(super) struct Pace {
    in_flight: AtomicUsize,
    limit: AtomicUsize,
    intake: Intake,
    /// Since the last tick.
    most_in_flight: AtomicUsize,
    fastest_ms: AtomicU64,
    slow_ticks: AtomicUsize,
    refusals: IntCounter,
}

/// A send in flight.
pub(super) struct Turn {
    pace: Arc<Pace>,
    since: Instant,
    share: Share,
}

impl Pace {
    /// `threads` is how many can begin sends at once.
    pub fn new(refusals: IntCounter, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            in_flight: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
            intake: Intake::new(threads),
            most_in_flight: AtomicUsize::new(0),
            fastest_ms: AtomicU64::new(NONE_SERVED),
            slow_ticks: AtomicUsize::new(0),
            refusals,
        })
    }

    /// True counts as a refusal.
    pub fn refuses(&self) -> bool {
        let in_flight = self.in_flight.load(Relaxed);
        let is_full = in_flight >= self.limit.load(Relaxed)
            || (in_flight >= FEW_IN_FLIGHT && self.intake.is_full());
        if is_full {
            self.refusals.inc();
        }
        is_full
    }

    /// None counts as a refusal.
    pub fn turn(self: &Arc<Self>) -> Option<Turn> {
        if self.refuses() {
            return None;
        }
        let in_flight = self.in_flight.fetch_add(1, Relaxed) + 1;
        self.most_in_flight.fetch_max(in_flight, Relaxed);
        Some(Turn {
            pace: self.clone(),
            since: Instant::now(),
            share: Share::default(),
        })
    }

    pub fn tick(&self) {
        self.intake.tick();
        let (in_flight, limit) = (self.in_flight.load(Relaxed), self.limit.load(Relaxed));
        let most = self.most_in_flight.swap(in_flight, Relaxed);
        let limit = match self.fastest_ms.swap(NONE_SERVED, Relaxed) {
            NONE_SERVED if most > 0 => return,
            ms if ms == NONE_SERVED || Duration::from_millis(ms) < SLOW => {
                self.slow_ticks.store(0, Relaxed);
                limit.saturating_add(limit / 4)
            }
            _ if self.slow_ticks.fetch_add(1, Relaxed) + 1 < SLOW_TICKS => return,
            _ => LEAST_IN_FLIGHT.max(limit.min(most) / 2),
        };
        self.limit.store(limit, Relaxed);
    }
}

impl Turn {
    /// Does a part of the send. The time until that first waits counts as intake.
    pub async fn run<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        let mut start = Some(Instant::now());
        poll_fn(|context| {
            let outcome = work.poll_unpin(context);
            if let Some(start) = start.take() {
                self.pace.intake.add(&mut self.share, start.elapsed());
            }
            outcome
        })
        .await
    }

    /// The message is stored.
    pub fn served(self) {
        let ms = self.since.elapsed().as_millis() as u64;
        self.pace.fastest_ms.fetch_min(ms, Relaxed);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.pace.in_flight.fetch_sub(1, Relaxed);
        self.pace.intake.remove(&self.share);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::lazy;

    use super::*;

    fn pace() -> Arc<Pace> {
        Pace::new(IntCounter::new("refusals", "refusals").unwrap(), 1)
    }

    /// Offers 4,000 sends at once, and returns how many were taken.
    fn round(pace: &Arc<Pace>, takes: Duration, end: fn(Turn)) -> usize {
        let turns = Vec::from_iter((0..4000).filter_map(|_| pace.turn()));
        let taken = turns.len();
        for mut turn in turns {
            turn.since -= takes;
            end(turn);
        }
        pace.tick();
        taken
    }

    #[test]
    fn a_slow_node_takes_fewer_sends_until_it_is_quick_again() {
        let pace = pace();
        let slow = [(); 7].map(|()| round(&pace, SLOW, Turn::served));
        assert_eq!(slow, [4000, 4000, 2000, 1000, 500, 256, 256]);
        assert_eq!(pace.refusals.get(), 2000 + 3000 + 3500 + 2 * 3744);
        let quick = [(); 14].map(|()| round(&pace, Duration::ZERO, Turn::served));
        assert_eq!((quick[0], quick[1], quick[13]), (256, 320, 4000));
    }

    #[tokio::test]
    async fn sends_that_are_slow_to_begin_are_limited_before_any_has_ended() {
        let (pace, mut turns) = (pace(), Vec::new());
        for _ in 0..FEW_IN_FLIGHT {
            let work = lazy(|_| std::thread::sleep(Duration::from_millis(25)));
            turns.push_mut(pace.turn().unwrap()).run(work).await;
        }
        assert!(pace.turn().is_none());
        drop(turns);
        assert_eq!(round(&pace, Duration::ZERO, Turn::served), 4000);
    }

    #[tokio::test]
    async fn waiting_is_no_intake() {
        let (pace, mut turns) = (pace(), Vec::new());
        for _ in 0..FEW_IN_FLIGHT {
            let wait = Box::pin(tokio::time::sleep(Duration::from_millis(25)));
            turns.push_mut(pace.turn().unwrap()).run(wait).await;
        }
        assert!(pace.turn().is_some());
    }

    #[test]
    fn neither_a_single_pause_nor_an_election_is_an_overload() {
        let pace = pace();
        for _ in 0..5 {
            assert_eq!(round(&pace, 10 * SLOW, Turn::served), 4000);
            assert_eq!(round(&pace, 10 * SLOW, drop), 4000);
            assert_eq!(round(&pace, Duration::ZERO, Turn::served), 4000);
        }
    }
}
