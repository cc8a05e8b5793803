//! Compares the logs of a shard's stopped replicas, entry by entry.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use halfmq_store::{LogOptions, LogWriter, RealFs};

use super::damage::current_copy;
use super::node::Node;

/// Returns the first difference in the entries up to `committed` that any two of them retain.
pub fn compare(replicas: &[Node], committed: u64) -> Result<Option<String>> {
    let mut logs = Vec::new();
    for node in replicas {
        let dir = current_copy(&node.data_dir())?.join("log");
        let writer = LogWriter::open(Arc::new(RealFs), &dir, 0, LogOptions::default());
        let log = writer
            .with_context(|| format!("the log of {}", node.name))?
            .log()
            .clone();
        ensure!(
            log.range().end > committed,
            "{} lacks committed entries",
            node.name
        );
        logs.push((&node.name, log));
    }
    let first = logs.iter().map(|(_, log)| log.range().start).min();
    for index in first.unwrap_or(0)..=committed {
        let mut entries = Vec::new();
        for (name, log) in &logs {
            entries.extend(log.entry(index)?.map(|entry| (name, entry)));
        }
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].1 != pair[1].1) {
            return Ok(Some(format!(
                "{} and {} differ in entry {index}",
                pair[0].0, pair[1].0
            )));
        }
    }
    Ok(None)
}
