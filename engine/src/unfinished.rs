//! The messages that a group has come to and not finished with.
//!
//! In a FIFO group those of one message group form a *line*, each pointing at the next. Only the
//! head of a line is ever due, so a stuck one holds up its own line and nothing else.

mod transitions;

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::keys::{Key, decode, encode, field};
use crate::kv::Kv;
use crate::progress::{Epoch, Subscription};
use crate::state::{Engine, Step};

/// What follows the epoch in a key. Queue and offset → [`Unfinished`].
const ROWS: u8 = 0;
/// Time, offset and queue → nothing.
const DUE: u8 = 1;
/// Queue and message group → the offset of the last in that line.
const LINES: u8 = 2;

/// A message's place in its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spot {
    pub queue: u16,
    pub offset: u64,
}

impl Spot {
    fn packed(self) -> u64 {
        self.offset << 16 | u64::from(self.queue)
    }

    fn unpacked(number: u64) -> Self {
        Self {
            queue: number as u16,
            offset: number >> 16,
        }
    }
}

/// One delivery of one message to one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub subscription: Subscription,
    pub epoch: Epoch,
    pub spot: Spot,
    pub serial: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    /// The serial of its latest lease. Unlike the attempts, it counts every delivery.
    pub serial: u32,
    pub attempts: u32,
    /// None while it is behind another in its line.
    pub due_ms: Option<u64>,
    /// The latest lease stands as it was given: nobody has returned it, or set a time of their own.
    pub held: bool,
    pub(crate) line: Option<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Line {
    order: u64,
    next: Option<u64>,
}

fn row_key(epoch: Epoch, spot: Spot) -> Vec<u8> {
    let rows = epoch.prefix().bytes(&[ROWS]);
    rows.u16(spot.queue).u64(spot.offset).0
}

fn due_prefix(epoch: Epoch) -> Key {
    epoch.prefix().bytes(&[DUE])
}

fn line_key(epoch: Epoch, queue: u16, order: u64) -> Vec<u8> {
    epoch.prefix().bytes(&[LINES]).u16(queue).u64(order).0
}

impl<K: Kv> Engine<K> {
    pub fn unfinished(&self, epoch: Epoch, spot: Spot) -> io::Result<Option<Unfinished>> {
        let row = self.kv.get(&row_key(epoch, spot))?;
        row.map(|row| decode(&row)).transpose()
    }

    /// The first `limit` unfinished messages among these offsets of a queue.
    pub fn unfinished_in(
        &self,
        epoch: Epoch,
        queue: u16,
        offsets: Range<u64>,
        limit: usize,
    ) -> io::Result<Vec<Spot>> {
        let key = |offset| row_key(epoch, Spot { queue, offset });
        let (from, to) = (key(offsets.start), key(offsets.end));
        let spot = |key: &[u8]| {
            let offset = u64::from_be_bytes(field(key, from.len() - 8)?);
            Ok(Spot { queue, offset })
        };
        let rows = self.kv.scan(&from, &to, limit)?;
        rows.iter().map(|(key, _)| spot(key)).collect()
    }

    /// The first `limit` messages that are due by `now_ms`, earliest first.
    pub fn due(&mut self, id: Subscription, now_ms: u64, limit: usize) -> io::Result<Vec<Spot>> {
        let Some(progress) = self.progress.scannable(id) else {
            return Ok(Vec::new());
        };
        let (prefix, range) = (due_prefix(progress.epoch), ((0, 0), now_ms));
        let found = progress.due.scan(&self.kv, prefix, range, limit)?;
        Ok(found.iter().map(|at| Spot::unpacked(at.1)).collect())
    }

    /// No unfinished message is due before this time. If it is not in the future, one is due now.
    pub fn next_due_ms(&mut self, id: Subscription, now_ms: u64) -> io::Result<Option<u64>> {
        match self.progress.scannable(id) {
            Some(it) => it.due.next_ms(&self.kv, due_prefix(it.epoch), now_ms),
            None => Ok(None),
        }
    }

    /// Whether a FIFO group has an unfinished message of this message group.
    pub fn has_line(&self, epoch: Epoch, queue: u16, order: u64) -> io::Result<bool> {
        Ok(self.kv.get(&line_key(epoch, queue, order))?.is_some())
    }

    /// Stores the new state, and keeps the counts and the order by time in step with it.
    fn store_unfinished(
        &mut self,
        subscription: Subscription,
        spot: Spot,
        old: Option<Unfinished>,
        new: Option<Unfinished>,
    ) -> Step<()> {
        let (progress, kv) = (self.progress.edit(subscription)?, &mut self.kv);
        let (key, prefix) = (row_key(progress.epoch, spot), due_prefix(progress.epoch));
        if let Some(old) = old {
            progress.unfinished -= 1;
            progress.in_flight -= u64::from(old.attempts > 0);
            if let Some(due_ms) = old.due_ms {
                let position = (due_ms, spot.packed());
                progress.due.remove(kv, prefix.clone(), position);
            }
        }
        let Some(new) = new else {
            kv.delete(&key);
            return Ok(());
        };
        progress.unfinished += 1;
        progress.in_flight += u64::from(new.attempts > 0);
        if let Some(due_ms) = new.due_ms {
            progress.due.add(kv, prefix, (due_ms, spot.packed()));
        }
        match old {
            Some(_) => kv.put(key, encode(&new)),
            None => kv.insert(key, encode(&new)),
        }
        Ok(())
    }
}
