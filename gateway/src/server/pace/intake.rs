//! The time that it took to begin the sends in flight: to decode, check and queue them.
//!
//! On any processor that is a share of the time that it will take to end them, and unlike their
//! latency it is known at once. Work after a send's first wait, such as inflating, is not in it.

use std::time::Duration;

use parking_lot::Mutex;

const MAX_US: u64 = 150_000;
/// The limit after a flood. More waits in the sockets, and only a node that serves little for a
/// while gets to read and refuse it.
const FLOODED_US: u64 = 2000;
/// What one stall can add, over all the threads that it stops. It is no flood.
const MAX_STALL_US: u64 = 100_000;
/// Older sends no longer count. They may wait for an absent shard, which must not keep out others.
const TICKS: usize = 3;

pub(super) struct Intake {
    max_step_us: u64,
    state: Mutex<State>,
}

struct State {
    tick: usize,
    /// A ring, by the tick in which each send began.
    us: [u64; TICKS],
    limit_us: u64,
}

/// One send's part of the intake.
#[derive(Default)]
pub(super) struct Share {
    tick: Option<usize>,
    us: u64,
}

impl State {
    fn us_of(&mut self, tick: usize) -> Option<&mut u64> {
        (self.tick - tick < TICKS).then_some(&mut self.us[tick % TICKS])
    }
}

impl Intake {
    pub fn new(threads: usize) -> Self {
        Self {
            max_step_us: MAX_STALL_US / threads as u64,
            state: Mutex::new(State {
                tick: 0,
                us: [0; TICKS],
                limit_us: MAX_US,
            }),
        }
    }

    pub fn add(&self, share: &mut Share, step: Duration) {
        let step_us = self.max_step_us.min(step.as_micros() as u64);
        let mut state = self.state.lock();
        let tick = *share.tick.get_or_insert(state.tick);
        if let Some(us) = state.us_of(tick) {
            *us += step_us;
            share.us += step_us;
        }
    }

    pub fn remove(&self, share: &Share) {
        let mut state = self.state.lock();
        if let Some(us) = share.tick.and_then(|tick| state.us_of(tick)) {
            *us -= share.us;
        }
    }

    /// Lowers the limit if it finds a flood.
    pub fn is_full(&self) -> bool {
        let mut state = self.state.lock();
        let us: u64 = state.us.iter().sum();
        if us >= MAX_US {
            state.limit_us = FLOODED_US;
        }
        us >= state.limit_us
    }

    pub fn tick(&self) {
        let state = &mut *self.state.lock();
        state.tick += 1;
        state.us[state.tick % TICKS] = 0;
        state.limit_us = MAX_US.min(state.limit_us + state.limit_us / 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(intake: &Intake, takes: Duration) -> Share {
        let mut share = Share::default();
        intake.add(&mut share, takes);
        share
    }

    /// Begins sends of 100 µs until it is full, ends them, and returns their number.
    fn flood(intake: &Intake) -> usize {
        let next = || (!intake.is_full()).then(|| begin(intake, Duration::from_micros(100)));
        let shares = Vec::from_iter(std::iter::from_fn(next));
        shares.iter().for_each(|share| intake.remove(share));
        shares.len()
    }

    #[test]
    fn a_flooded_node_takes_little_for_five_seconds() {
        let intake = Intake::new(1);
        assert_eq!([flood(&intake), flood(&intake)], [1500, 20]);
        intake.tick();
        assert_eq!(flood(&intake), 25);
        (0..19).for_each(|_| intake.tick());
        assert_eq!(flood(&intake), 1500);
    }

    #[test]
    fn a_stall_of_every_thread_is_no_flood() {
        for threads in [1, 2, 64] {
            let intake = Intake::new(threads);
            (0..threads).for_each(|_| _ = begin(&intake, Duration::from_secs(60)));
            assert!(!intake.is_full(), "with {threads} threads");
        }
    }

    #[test]
    fn sends_that_wait_for_an_absent_shard_do_not_add_up_to_a_flood() {
        let (intake, mut waiting) = (Intake::new(1), Vec::new());
        for _ in 0..20 {
            waiting.push(begin(&intake, Duration::from_millis(40)));
            assert!(!intake.is_full());
            intake.tick();
        }
        waiting.iter().for_each(|share| intake.remove(share));
        assert_eq!(flood(&intake), 1500);
    }
}
