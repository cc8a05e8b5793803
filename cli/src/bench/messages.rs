//! The messages of one run: their bodies, ids and keys, and what became of them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::BenchArgs;
use super::ledger::Ledger;

pub struct Messages {
    pub body: Bytes,
    /// An id is this and a sequence number, so nothing need be kept to tell this run's from others.
    id_prefix: String,
    key_prefix: Option<String>,
    next_sequence: AtomicU64,
    /// Only if they are to be verified.
    pub ledger: Option<Ledger>,
    /// How many checks the server sent.
    pub checks: AtomicU64,
}

impl Messages {
    pub fn new(args: &BenchArgs) -> Self {
        // Random, so that compression anywhere on the way cannot flatter the result.
        let mut body = vec![0; args.body_size];
        fastrand::Rng::new().fill(&mut body);
        Self {
            body: body.into(),
            // The version prefix of the official clients' ids.
            id_prefix: format!("01{:016X}", fastrand::u64(..)),
            key_prefix: args.key_prefix.clone(),
            next_sequence: AtomicU64::new(0),
            ledger: args.verify_group.is_some().then(Ledger::default),
            checks: AtomicU64::new(0),
        }
    }

    /// The sequence numbers of this many new messages.
    pub fn number(&self, count: u32) -> Range<u64> {
        let first = self.next_sequence.fetch_add(count.into(), Relaxed);
        first..first + u64::from(count)
    }

    /// Replaces the text of `id`, so that a batch needs one allocation for all its ids.
    pub fn write_id(&self, sequence: u64, id: &mut String) {
        let digit = |place: u32| b"0123456789ABCDEF"[(sequence >> (4 * place)) as usize & 15];
        id.clear();
        id.reserve(self.id_prefix.len() + 16);
        id.push_str(&self.id_prefix);
        id.extend((0..16).rev().map(digit).map(char::from));
    }

    pub fn key(&self, sequence: u64) -> Option<String> {
        Some(format!("{}{sequence}", self.key_prefix.as_ref()?))
    }

    /// Counts a check, and returns whether the half is this run's, and so to be committed.
    pub fn checked(&self, id: &str) -> bool {
        self.checks.fetch_add(1, Relaxed);
        self.sequence(id).is_some()
    }

    pub fn committed(&self, sequences: impl Iterator<Item = u64>) {
        if let Some(ledger) = &self.ledger {
            ledger.expect(sequences);
        }
    }

    pub fn delivered<'a>(&self, ids: impl Iterator<Item = &'a str>) {
        if let Some(ledger) = &self.ledger {
            ledger.strike(ids.filter_map(|id| self.sequence(id)));
        }
    }

    fn sequence(&self, id: &str) -> Option<u64> {
        u64::from_str_radix(id.strip_prefix(&self.id_prefix)?, 16).ok()
    }
}
