//! All that a replica has applied, for comparing it with another.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use halfmq_engine::{HOST_KEY, Kv, Locator, Row};
use halfmq_store::Entry;

use crate::Replica;

pub struct Contents {
    /// From the start of its log to the end of what it has applied.
    pub indexes: Range<u64>,
    entries: BTreeMap<u64, Entry>,
    rows: Vec<Row>,
    /// Those from before the floor that are still needed, from the log or the side store.
    kept: Vec<Option<Bytes>>,
}

impl Contents {
    /// Fails while its data is not open, and at damage.
    pub fn of(replica: &Replica) -> io::Result<Self> {
        let copy = replica.open_copy().ok_or(io::ErrorKind::NotConnected)?;
        let (files, log) = (&copy.files, &copy.files.log.log);
        let (end, mut rows, needed) = {
            let applied = &mut *files.state.applied.lock();
            let engine = &mut applied.engine;
            let needed = engine.needed_records(Locator(0)..engine.floor(), usize::MAX)?;
            let rows = engine.flush().scan(&[], &[u8::MAX], usize::MAX)?;
            (applied.position.end(), rows, needed)
        };
        // It says where the last checkpoint was, which each replica decides for itself.
        rows.retain(|(key, _)| key != HOST_KEY);
        let (indexes, mut entries) = (log.range().start..end, BTreeMap::new());
        for index in indexes.clone() {
            entries.extend(log.entry(index)?.map(|entry| (index, entry)));
        }
        let kept = files.records(&needed)?;
        Ok(Self {
            indexes,
            entries,
            rows,
            kept,
        })
    }

    /// The first difference. One may have deleted more of its expired log than the other.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let differs = |(index, entry): &(&u64, &Entry)| {
            other.entries.get(index).is_some_and(|it| it != *entry)
        };
        if let Some((index, _)) = self.entries.iter().find(differs) {
            return Some(format!("log entry {index} differs"));
        }
        if self.indexes.end != other.indexes.end {
            return Some(format!(
                "{:?} and {:?} are applied",
                self.indexes, other.indexes
            ));
        }
        let rows = 0..self.rows.len().max(other.rows.len());
        let mut rows = rows.map(|at| (self.rows.get(at), other.rows.get(at)));
        if let Some((one, other)) = rows.find(|(one, other)| one != other) {
            return Some(format!("the index has {one:?} and {other:?}"));
        }
        (self.kept != other.kept).then(|| "the side store differs".into())
    }
}
