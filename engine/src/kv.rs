//! The ordered key-value store that holds the engine's state.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;

pub type Row = (Vec<u8>, Vec<u8>);

/// Writes are visible at once. When they become durable is the host's business.
pub trait Kv {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// The first `limit` rows with `from <= key < to`, in key order.
    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<Row>>;

    /// Like [`Kv::put`], for a key that the caller knows to be absent. If it is deleted again
    /// before the next checkpoint, as most pending halves are, the disk never hears of it.
    fn insert(&mut self, key: Vec<u8>, value: Vec<u8>);

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>);

    /// Adds to the end of a value, which may be absent, and returns its new length.
    fn append(&mut self, key: Vec<u8>, more: &[u8]) -> io::Result<usize>;

    fn delete(&mut self, key: &[u8]);
}

/// A store in memory, for tests. It panics when the promise of [`Kv::insert`] is broken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryKv(BTreeMap<Vec<u8>, Vec<u8>>);

impl Kv for MemoryKv {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<Row>> {
        Ok(self
            .0
            .range::<[u8], _>((Bound::Included(from), Bound::Unbounded))
            .take_while(|(key, _)| key.as_slice() < to)
            .take(limit)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }

    fn insert(&mut self, key: Vec<u8>, value: Vec<u8>) {
        assert!(!self.0.contains_key(&key), "inserted over {key:?}");
        self.0.insert(key, value);
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.0.insert(key, value);
    }

    fn append(&mut self, key: Vec<u8>, more: &[u8]) -> io::Result<usize> {
        let value = self.0.entry(key).or_default();
        value.extend_from_slice(more);
        Ok(value.len())
    }

    fn delete(&mut self, key: &[u8]) {
        self.0.remove(key);
    }
}
