use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

/// The broker's time, in milliseconds since the Unix epoch.
///
/// It follows the wall clock forwards. If that is set back, it keeps running from where it was,
/// because log time cannot go back and deadlines must not stall.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Reading>>);

struct Reading {
    ms: u64,
    /// None for a clock that only moves when told to.
    taken: Option<Instant>,
}

impl Clock {
    pub fn system() -> Self {
        let taken = Some(Instant::now());
        Self(Arc::new(Mutex::new(Reading { ms: 0, taken })))
    }

    /// A clock for tests, moved by [`Clock::advance_to`] alone.
    pub fn manual(ms: u64) -> Self {
        Self(Arc::new(Mutex::new(Reading { ms, taken: None })))
    }

    pub fn now_ms(&self) -> u64 {
        self.advance_to(0)
    }

    /// Makes sure that the time is at least `ms`, and returns it.
    pub fn advance_to(&self, mut ms: u64) -> u64 {
        let mut reading = self.0.lock();
        let mut running = reading.ms;
        if let Some(taken) = reading.taken {
            running += taken.elapsed().as_millis() as u64;
            let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            ms = ms.max(wall.as_millis() as u64);
        }
        if ms > running {
            let taken = reading.taken.map(|_| Instant::now());
            *reading = Reading { ms, taken };
        }
        ms.max(running)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_keeps_running_when_the_log_is_ahead_of_the_wall_clock() {
        let clock = Clock::system();
        let next_year = clock.now_ms() + 365 * 86_400_000;
        clock.advance_to(next_year);
        std::thread::sleep(Duration::from_millis(20));
        assert!(clock.now_ms() >= next_year + 20);
    }
}
