//! Which committed messages have not been delivered yet, in one bit each.

use parking_lot::Mutex;
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Verification {
    pub committed: u64,
    pub delivered: u64,
}

#[derive(Default)]
pub struct Ledger(Mutex<State>);

#[derive(Default)]
struct State {
    missing: Vec<u64>,
    counts: Verification,
}

fn word_and_bit(sequence: u64) -> (usize, u64) {
    ((sequence / 64) as usize, 1 << (sequence % 64))
}

impl Ledger {
    pub fn expect(&self, sequences: impl Iterator<Item = u64>) {
        let mut state = self.0.lock();
        for (word, bit) in sequences.map(word_and_bit) {
            if word >= state.missing.len() {
                state.missing.resize(word + 1, 0);
            }
            state.missing[word] |= bit;
            state.counts.committed += 1;
        }
    }

    pub fn strike(&self, sequences: impl Iterator<Item = u64>) {
        let mut state = self.0.lock();
        for (word, bit) in sequences.map(word_and_bit) {
            if let Some(word) = state.missing.get_mut(word).filter(|it| **it & bit != 0) {
                *word &= !bit;
                state.counts.delivered += 1;
            }
        }
    }

    pub fn verification(&self) -> Verification {
        self.0.lock().counts
    }

    pub fn is_settled(&self) -> bool {
        let counts = self.verification();
        counts.delivered == counts.committed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_repeat_nor_a_stranger_makes_up_for_a_lost_message() {
        let ledger = Ledger::default();
        ledger.expect([0, 63, 64].into_iter());
        ledger.strike([0, 0, 1, 64, u64::MAX].into_iter());
        assert_eq!(ledger.verification().delivered, 2);
        assert!(!ledger.is_settled());
        ledger.strike([63].into_iter());
        assert!(ledger.is_settled());
    }
}
