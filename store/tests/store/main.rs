//! The store against real files, and against a disk that loses power.

mod index;
mod power_loss;
mod recovery;
mod side;

use std::path::Path;
use std::sync::Arc;

use halfmq_store::{Entry, LogOptions, LogWriter, RealFs, Result};

/// Each entry's frame has 44 bytes, and 8 more for each record.
fn entry(index: u64, records: &[&[u8]]) -> Entry {
    Entry {
        index,
        term: 7,
        leader: 9,
        time_ms: 1000 + index,
        kind: 1,
        records: records.iter().map(|r| r.to_vec().into()).collect(),
    }
}

fn open(dir: &Path, segment_bytes: u32) -> Result<LogWriter> {
    LogWriter::open(Arc::new(RealFs), dir, 0, LogOptions { segment_bytes })
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}
