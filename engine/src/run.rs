//! Rows under one key prefix that are ordered by time, and taken from the front.

use std::io;

use serde::{Deserialize, Serialize};

use crate::keys::{Key, field};
use crate::kv::Kv;

/// Rows that were removed long before their time lie ahead, and would all have to be stepped over.
const LOOK_AHEAD_MS: u64 = 2000;

/// A time, and a number that tells the rows of one time apart.
pub(crate) type Position = (u64, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub count: u64,
    /// No row is below this. Scans start here, since stepping over deleted rows is slow.
    #[serde(skip)]
    floor: Position,
}

impl Run {
    pub fn add(&mut self, kv: &mut impl Kv, prefix: Key, position: Position) {
        if self.count == 0 || position < self.floor {
            self.floor = position;
        }
        self.count += 1;
        kv.insert(row_key(prefix, position), Vec::new());
    }

    pub fn remove(&mut self, kv: &mut impl Kv, prefix: Key, position: Position) {
        self.count -= 1;
        kv.delete(&row_key(prefix, position));
    }

    /// The first `limit` positions from `from` on whose time is at most `until_ms`.
    pub fn scan(
        &mut self,
        kv: &impl Kv,
        prefix: Key,
        (from, until_ms): (Position, u64),
        limit: usize,
    ) -> io::Result<Vec<Position>> {
        let start = from.max(self.floor);
        let end = (until_ms.saturating_add(1), 0);
        if self.count == 0 || start >= end || limit == 0 {
            return Ok(Vec::new());
        }
        let at = prefix.0.len();
        let limit = limit.min(self.count as usize);
        let rows = kv.scan(
            &row_key(prefix.clone(), start),
            &row_key(prefix, end),
            limit,
        )?;
        let positions = rows.iter().map(|(key, _)| {
            let time_ms = u64::from_be_bytes(field(key, at)?);
            Ok((time_ms, u64::from_be_bytes(field(key, at + 8)?)))
        });
        let positions = positions.collect::<io::Result<Vec<_>>>()?;
        if start == self.floor {
            self.floor = positions.first().copied().unwrap_or(end);
        }
        Ok(positions)
    }

    /// When to look again. It is at most `now_ms` only if a row is, and never after the first row.
    pub fn next_ms(&mut self, kv: &impl Kv, prefix: Key, now_ms: u64) -> io::Result<Option<u64>> {
        if self.floor.0 <= now_ms {
            self.scan(kv, prefix, (Position::default(), now_ms + LOOK_AHEAD_MS), 1)?;
        }
        Ok((self.count > 0).then_some(self.floor.0))
    }
}

fn row_key(prefix: Key, (time_ms, number): Position) -> Vec<u8> {
    prefix.u64(time_ms).u64(number).0
}
