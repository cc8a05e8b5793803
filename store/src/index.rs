//! The engine's key-value store: recent changes in memory, over the last checkpoint on disk.
//!
//! The log makes changes durable, so the index need not. It writes them in large, atomic batches,
//! and a row that comes and goes between two checkpoints is never written at all.

mod fjall;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use halfmq_engine::{Kv, Row};

pub use self::fjall::FjallCheckpoints;

/// Roughly what a row costs in memory beyond its key and value.
const ROW_OVERHEAD_BYTES: usize = 112;

/// The durable state as of the last checkpoint.
pub trait Checkpoints: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// Visits the rows with `from <= key < to` in order, while `visit` returns true.
    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
    ) -> io::Result<()>;

    /// Durable on return. A crash before that leaves all of the changes or none.
    fn commit(&self, changes: &Changes) -> io::Result<()>;

    /// The rows as they are now, which no later commit changes. It is for reading only.
    fn view(&self) -> Arc<dyn Checkpoints>;
}

type Rows = BTreeMap<Vec<u8>, Change>;

#[derive(Default)]
pub struct Changes {
    /// By a key's first byte, which names its table. The tables that change most stay tiny, as their
    /// rows come and go, and are spared a search among the rows that stay.
    tables: Vec<Rows>,
    bytes: usize,
}

fn table_of(key: &[u8]) -> usize {
    key.first().copied().unwrap_or(0).into()
}

struct Change {
    /// None for a deletion.
    value: Option<Vec<u8>>,
    /// No older layer has this key, so deleting it needs no tombstone.
    fresh: bool,
}

impl Change {
    fn bytes(&self) -> usize {
        self.value.as_ref().map_or(0, Vec::capacity)
    }
}

impl Changes {
    /// Each changed key in order, with its value or None for a deletion.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.starting_at(&[])
    }

    fn starting_at(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> + use<'_> {
        let (first, later) = match self.tables.get(table_of(from)..) {
            Some([first, later @ ..]) => (Some(first), later),
            _ => (None, &[][..]),
        };
        let first = first.map(|it| it.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)));
        let rows = first.into_iter().flatten().chain(later.iter().flatten());
        rows.map(|(key, change)| (key.as_slice(), change.value.as_deref()))
    }

    fn get(&self, key: &[u8]) -> Option<&Change> {
        self.tables.get(table_of(key))?.get(key)
    }

    fn table(&mut self, key: &[u8]) -> &mut Rows {
        let number = table_of(key);
        if self.tables.len() <= number {
            self.tables.resize_with(number + 1, Rows::new);
        }
        &mut self.tables[number]
    }

    fn set(&mut self, key: Vec<u8>, mut change: Change) {
        let (mut bytes, key_bytes) = (self.bytes + change.bytes(), key.len());
        match self.table(&key).entry(key) {
            Entry::Occupied(mut row) => {
                change.fresh = row.get().fresh;
                bytes -= row.insert(change).bytes();
            }
            Entry::Vacant(row) => {
                bytes += key_bytes + ROW_OVERHEAD_BYTES;
                row.insert(change);
            }
        }
        self.bytes = bytes;
    }
}

impl FromIterator<Row> for Changes {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut changes = Self::default();
        for (key, value) in rows {
            let (value, fresh) = (Some(value), false);
            changes.set(key, Change { value, fresh });
        }
        changes
    }
}

pub struct Index {
    recent: Changes,
    /// The changes that a checkpoint in progress is writing.
    frozen: Arc<Changes>,
    disk: Arc<dyn Checkpoints>,
}

impl Index {
    pub fn new(disk: Arc<dyn Checkpoints>) -> Self {
        Self {
            recent: Changes::default(),
            frozen: Arc::default(),
            disk,
        }
    }

    /// The memory held by changes that no checkpoint has taken yet.
    pub fn recent_bytes(&self) -> usize {
        self.recent.bytes
    }

    /// Starts a checkpoint: commit the result to the [`Checkpoints`], then call [`Index::thaw`].
    pub fn freeze(&mut self) -> Arc<Changes> {
        assert!(self.frozen.tables.is_empty(), "one checkpoint at a time");
        self.frozen = Arc::new(std::mem::take(&mut self.recent));
        self.frozen.clone()
    }

    pub fn thaw(&mut self) {
        self.frozen = Arc::default();
    }

    /// Both layers in memory as one, from `from` on.
    fn in_memory(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> + use<'_> {
        let mut newer = self.recent.starting_at(from).peekable();
        let mut older = self.frozen.starting_at(from).peekable();
        std::iter::from_fn(move || match (newer.peek(), older.peek()) {
            (Some(new), Some(old)) if old.0 < new.0 => older.next(),
            (Some(&(key, _)), _) => {
                older.next_if(|old| old.0 == key);
                newer.next()
            }
            (None, _) => older.next(),
        })
    }
}

impl Kv for Index {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match self.recent.get(key).or_else(|| self.frozen.get(key)) {
            Some(change) => Ok(change.value.clone()),
            None => self.disk.get(key),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<Row>> {
        let mut rows = Vec::new();
        if from >= to || limit == 0 {
            return Ok(rows);
        }
        // Returns whether there is room for more.
        let mut push = |key: &[u8], value: Option<&[u8]>| {
            if rows.len() < limit {
                rows.extend(value.map(|value| (key.to_vec(), value.to_vec())));
            }
            rows.len() < limit
        };
        let mut memory = self.in_memory(from).take_while(|row| row.0 < to).peekable();
        self.disk.scan(from, to, &mut |key, value| {
            while let Some((earlier, value)) = memory.next_if(|row| row.0 < key) {
                if !push(earlier, value) {
                    return false;
                }
            }
            let changed = memory.next_if(|row| row.0 == key);
            push(key, changed.map_or(Some(value), |row| row.1))
        })?;
        memory.all(|(key, value)| push(key, value));
        Ok(rows)
    }

    fn insert(&mut self, key: Vec<u8>, value: Vec<u8>) {
        let (value, fresh) = (Some(value), true);
        self.recent.set(key, Change { value, fresh });
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        let (value, fresh) = (Some(value), false);
        self.recent.set(key, Change { value, fresh });
    }

    fn append(&mut self, key: Vec<u8>, more: &[u8]) -> io::Result<usize> {
        let recent = self.recent.table(&key).get_mut(&key);
        if let Some(value) = recent.and_then(|change| change.value.as_mut()) {
            let held = value.capacity();
            value.extend_from_slice(more);
            let (length, grown) = (value.len(), value.capacity() - held);
            self.recent.bytes += grown;
            return Ok(length);
        }
        let value = [&self.get(&key)?.unwrap_or_default(), more].concat();
        let length = value.len();
        self.put(key, value);
        Ok(length)
    }

    fn delete(&mut self, key: &[u8]) {
        let removed = self.recent.table(key).remove(key);
        if let Some(change) = &removed {
            self.recent.bytes -= key.len() + ROW_OVERHEAD_BYTES + change.bytes();
        }
        if !removed.is_some_and(|change| change.fresh) {
            let (value, fresh) = (None, false);
            self.recent.set(key.to_vec(), Change { value, fresh });
        }
    }
}
