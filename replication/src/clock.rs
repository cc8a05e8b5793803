use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// A step of the wall clock beyond this is a jump.
const MAX_STEP_MS: u64 = 60_000;
/// How long a jump must stand before it is believed. A wrong one would expire messages for good.
const JUMP_PROBATION_MS: u64 = 10 * 60_000;

/// The broker's time, in milliseconds since the Unix epoch.
///
/// It follows the wall clock forwards. If that is set back, it keeps running from where it was,
/// because log time cannot go back and deadlines must not stall. A wall clock that is far ahead of
/// the other replicas' is not followed: as the leader's, it would expire messages on all of them.
#[derive(Clone)]
pub struct Clock {
    /// None for a clock that only moves when told to.
    started: Option<Instant>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The time, less what has elapsed since the start. Rounded, it could run ahead of the wall clock.
    origin: Duration,
    /// When the wall clock was first seen to have jumped.
    jumped_ms: Option<u64>,
    /// How far the wall clock is ahead of the other replicas', if that is more than a step.
    outlying_ms: u64,
}

/// Both of the system's clocks.
#[derive(Clone, Copy)]
struct Reading {
    wall: Duration,
    elapsed: Duration,
}

impl Reading {
    /// The wall clock comes first. Otherwise a pause between the two would pass for a step ahead,
    /// which is never taken back.
    fn take(wall: impl FnOnce() -> Duration, started: Instant) -> Self {
        let wall = wall();
        let elapsed = started.elapsed();
        Self { wall, elapsed }
    }
}

impl State {
    fn follow(&mut self, Reading { wall, elapsed }: Reading) -> Duration {
        let now = self.origin + elapsed;
        let ahead = wall.saturating_sub(Duration::from_millis(self.outlying_ms) + now);
        if as_ms(ahead) > MAX_STEP_MS {
            let jumped_ms = *self.jumped_ms.get_or_insert_with(|| {
                tracing::error!(
                    seconds = ahead.as_secs(),
                    "the system clock has jumped ahead; unless it is set back within 10 minutes, \
                     retention will count that time as passed"
                );
                as_ms(now)
            });
            if as_ms(now) - jumped_ms < JUMP_PROBATION_MS {
                return now;
            }
        }
        self.jumped_ms = None;
        self.origin += ahead;
        now + ahead
    }

    /// Goes by the time that a majority has reached, and of two by the earlier.
    fn compare(&mut self, wall_ms: u64, mut others_ms: Vec<u64>) {
        others_ms.push(wall_ms);
        others_ms.sort_unstable();
        let ahead_ms = wall_ms.saturating_sub(others_ms[(others_ms.len() - 1) / 2]);
        let outlying_ms = if ahead_ms > MAX_STEP_MS { ahead_ms } else { 0 };
        if outlying_ms > 0 && self.outlying_ms == 0 {
            tracing::error!(
                seconds = ahead_ms / 1000,
                "the system clock is ahead of the other replicas', and is not followed; correct it"
            );
        }
        self.outlying_ms = outlying_ms;
    }

    fn disown_outlier(&mut self, Reading { wall, elapsed }: Reading) {
        let agreed = wall.saturating_sub(Duration::from_millis(self.outlying_ms) + elapsed);
        if self.origin > agreed + Duration::from_millis(MAX_STEP_MS) {
            self.origin = agreed;
        }
    }
}

fn as_ms(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn wall() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn wall_ms() -> u64 {
    as_ms(wall())
}

impl Clock {
    pub fn system() -> Self {
        // The wall clock comes first here too.
        let mut clock = Self::manual(wall_ms());
        clock.started = Some(Instant::now());
        clock
    }

    /// A clock for tests, moved by [`Clock::advance_to`] alone.
    pub fn manual(origin_ms: u64) -> Self {
        Self {
            started: None,
            state: Arc::new(Mutex::new(State {
                origin: Duration::from_millis(origin_ms),
                ..State::default()
            })),
        }
    }

    /// Takes note of the wall clocks of the other replicas that answer.
    pub(crate) fn compare(&self, others_ms: Vec<u64>) {
        self.state.lock().compare(wall_ms(), others_ms);
    }

    /// For a new leader, before it logs any time. It goes back if the process started on a wall
    /// clock that was far ahead, and on to where the log is.
    pub(crate) fn take_over(&self, log_ms: u64) {
        if let Some(started) = self.started {
            let reading = Reading::take(wall, started);
            self.state.lock().disown_outlier(reading);
        }
        self.advance_to(log_ms);
    }

    pub fn now_ms(&self) -> u64 {
        self.advance_to(0)
    }

    /// Makes sure that the time is at least `ms`, and returns it.
    pub fn advance_to(&self, ms: u64) -> u64 {
        let mut state = self.state.lock();
        let now = match self.started {
            Some(started) => state.follow(Reading::take(wall, started)),
            None => state.origin,
        };
        state.origin += Duration::from_millis(ms).saturating_sub(now);
        as_ms(now).max(ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR_MS: u64 = 365 * 86_400_000;

    fn state() -> State {
        State {
            origin: Duration::from_millis(YEAR_MS),
            ..State::default()
        }
    }

    fn reading(elapsed_ms: u64, wall_ms: u64) -> Reading {
        let [elapsed, wall] = [elapsed_ms, wall_ms].map(Duration::from_millis);
        Reading { wall, elapsed }
    }

    impl State {
        fn follow_ms(&mut self, elapsed_ms: u64, wall_ms: u64) -> u64 {
            as_ms(self.follow(reading(elapsed_ms, wall_ms)))
        }
    }

    #[test]
    fn a_pause_between_reading_the_two_clocks_is_no_step_ahead() {
        let (mut clock, started) = (state(), Instant::now());
        let paused = || {
            std::thread::sleep(Duration::from_millis(20));
            Duration::from_millis(YEAR_MS) + started.elapsed()
        };
        clock.follow(Reading::take(paused, started));
        assert_eq!(clock.origin, Duration::from_millis(YEAR_MS));
    }

    #[test]
    fn time_is_never_ahead_of_a_steady_wall_clock() {
        let (clock, started) = (Clock::system(), Instant::now());
        while started.elapsed() < Duration::from_millis(20) {
            assert!(clock.now_ms() <= wall_ms());
        }
    }

    #[test]
    fn time_follows_a_step_ahead_and_runs_on_through_a_step_back() {
        let mut clock = state();
        assert_eq!(clock.follow_ms(10, YEAR_MS + 5000), YEAR_MS + 5000);
        assert_eq!(clock.follow_ms(30, 0), YEAR_MS + 5020);
    }

    #[test]
    fn a_jump_ahead_counts_only_once_it_has_stood() {
        let (mut clock, wait) = (state(), JUMP_PROBATION_MS);
        assert_eq!(clock.follow_ms(0, 2 * YEAR_MS), YEAR_MS);
        assert_eq!(clock.follow_ms(1, YEAR_MS + 1), YEAR_MS + 1);
        assert_eq!(clock.follow_ms(wait, 2 * YEAR_MS), YEAR_MS + wait);
        assert_eq!(clock.follow_ms(2 * wait, 2 * YEAR_MS), 2 * YEAR_MS);
    }

    #[test]
    fn a_jump_that_the_other_replicas_do_not_share_never_counts() {
        let (mut clock, later) = (state(), 2 * JUMP_PROBATION_MS);
        clock.compare(2 * YEAR_MS, vec![YEAR_MS, YEAR_MS - 1]);
        assert_eq!(clock.follow_ms(0, 2 * YEAR_MS), YEAR_MS);
        assert_eq!(clock.follow_ms(later, 2 * YEAR_MS + later), YEAR_MS + later);
    }

    #[test]
    fn a_replica_that_started_far_ahead_leads_on_the_time_of_the_others() {
        let leads_at = |others_ms: &[u64]| {
            let mut clock = state();
            clock.compare(YEAR_MS, others_ms.to_vec());
            clock.disown_outlier(reading(0, YEAR_MS));
            clock.follow_ms(0, YEAR_MS)
        };
        assert_eq!(leads_at(&[5000, 7000]), 7000);
        assert_eq!(leads_at(&[5000]), 5000);
        for agreed in [&[5000, YEAR_MS][..], &[YEAR_MS - 2000], &[]] {
            assert_eq!(leads_at(agreed), YEAR_MS);
        }
    }

    #[test]
    fn the_log_can_be_ahead_of_the_wall_clock() {
        let clock = Clock::system();
        let next_year = clock.now_ms() + YEAR_MS;
        clock.advance_to(next_year);
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert!(clock.now_ms() >= next_year + 19);
    }
}
