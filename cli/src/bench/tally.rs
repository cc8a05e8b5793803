//! What the workers count. Counts are in messages, and a histogram has a value for each operation.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::outcome::{Failure, Outcome};

const MAX_TIMELINE_SECONDS: usize = 86_400;

pub struct Tally {
    pub completed: u64,
    pub refused: u64,
    pub errors: u64,
    pub unsent: u64,
    pub first_error: Option<String>,
    first_refusal: Option<String>,
    /// From the scheduled start.
    pub latency_us: Histogram<u64>,
    /// From the actual start, like `refusal_us`.
    pub service_us: Histogram<u64>,
    pub refusal_us: Histogram<u64>,
    /// Since the round's start.
    pub last_completion: Duration,
    completed_by_second: Vec<u64>,
}

fn record(histogram: &mut Histogram<u64>, time: Duration) {
    let recorded = histogram.record(time.as_micros() as u64);
    recorded.expect("the histogram grows");
}

impl Tally {
    pub fn new() -> Self {
        let histogram = || Histogram::new(3).expect("the precision is valid");
        Self {
            completed: 0,
            refused: 0,
            errors: 0,
            unsent: 0,
            first_error: None,
            first_refusal: None,
            latency_us: histogram(),
            service_us: histogram(),
            refusal_us: histogram(),
            last_completion: Duration::ZERO,
            completed_by_second: Vec::new(),
        }
    }

    /// `at` counts from the round's start.
    pub fn record(&mut self, outcome: Outcome, at: Duration, latency: Duration, service: Duration) {
        if outcome.completed > 0 {
            self.completed += u64::from(outcome.completed);
            self.last_completion = at;
            self.add_to_second(at.as_secs() as usize, outcome.completed.into());
            record(&mut self.latency_us, latency);
            record(&mut self.service_us, service);
        }
        match outcome.failure {
            None => {}
            Some(refusal @ Failure::Refused(_)) => {
                self.refused += u64::from(outcome.failed);
                self.first_refusal
                    .get_or_insert_with(|| refusal.to_string());
                record(&mut self.refusal_us, service);
            }
            Some(Failure::Transient(why) | Failure::Permanent(why)) => {
                self.errors += u64::from(outcome.failed);
                self.first_error.get_or_insert(why);
            }
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.completed += other.completed;
        self.refused += other.refused;
        self.errors += other.errors;
        self.unsent += other.unsent;
        self.first_error = self.first_error.take().or(other.first_error.clone());
        self.first_refusal = self.first_refusal.take().or(other.first_refusal.clone());
        self.latency_us += &other.latency_us;
        self.service_us += &other.service_us;
        self.refusal_us += &other.refusal_us;
        self.last_completion = self.last_completion.max(other.last_completion);
        for (second, completed) in other.completed_by_second.iter().enumerate() {
            self.add_to_second(second, *completed);
        }
    }

    pub fn first_failure(&self) -> Option<&String> {
        self.first_error.as_ref().or(self.first_refusal.as_ref())
    }

    /// What was completed in each whole second of `elapsed`.
    pub fn timeline(&self, elapsed: Duration) -> Vec<u64> {
        let mut timeline = self.completed_by_second.clone();
        timeline.resize(MAX_TIMELINE_SECONDS.min(elapsed.as_secs() as usize), 0);
        timeline
    }

    fn add_to_second(&mut self, second: usize, completed: u64) {
        if second < MAX_TIMELINE_SECONDS {
            let seconds = self.completed_by_second.len().max(second + 1);
            self.completed_by_second.resize(seconds, 0);
            self.completed_by_second[second] += completed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_apart_from_errors_and_the_timeline_shows_idle_seconds() {
        let (ms, mut lane, mut all) = (Duration::from_millis, Tally::new(), Tally::new());
        let refusal = Outcome::failed(3, Failure::Refused("busy".to_owned()));
        let error = Outcome::failed(1, Failure::Transient("reset".to_owned()));
        lane.record(Outcome::completed(5), ms(1500), ms(2), ms(1));
        lane.record(refusal, ms(1600), ms(900), ms(1));
        lane.record(error, ms(1700), ms(900), ms(900));
        lane.record(Outcome::completed(2), ms(3100), ms(2), ms(1));
        all.absorb(&lane);
        assert_eq!((all.completed, all.refused, all.errors), (7, 3, 1));
        assert_eq!(all.first_error.as_deref(), Some("reset"));
        let longest = [&all.latency_us, &all.service_us, &all.refusal_us].map(Histogram::max);
        assert_eq!(longest, [2000, 1000, 1000]);
        assert_eq!(all.timeline(ms(3200)), [0, 5, 0]);
    }
}
