//! The log alone decides the state: no config, clock, checkpoint or crash leaves a mark on it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use halfmq_config::{Config, OnExhausted, TransactionCheck};
use halfmq_engine::{Command, Engine, HOST_KEY, Kv, MemoryKv, Row};
use halfmq_store::{Log, LogOptions, LogWriter};

use crate::case::Case;
use crate::disk::{self, Files, LOG_DIR};
use crate::node::Node;

/// The kind of the entries that hold commands. Raft's own entries hold none.
const COMMANDS: u8 = 1;

/// The live state has been through checkpoints, crashes and deleted segments. This one has not.
pub fn a_bare_engine_reaches_the_live_state(case: &mut Case) {
    case.archive.extend(disk::segments(&case.disk));
    let live = rows(&mut case.node.leader.engine());
    assert_same(&replay(&case.archive), &live, "a bare engine");
}

pub async fn other_nodes_reach_the_live_state(case: &mut Case) {
    let live = rows(&mut case.node.leader.engine());
    let (files, now_ms) = (
        disk::all_files(&case.disk),
        case.node.replica.clock().now_ms(),
    );
    let hasty = config(Duration::from_secs(1), 1, OnExhausted::Discard);
    let patient = config(Duration::from_hours(7 * 24), 1000, OnExhausted::Park);
    let ten_years_on = now_ms + 3650 * 86_400_000;

    for (config, clock_ms) in [
        (&hasty, 0),
        (&patient, 1),
        (&hasty, ten_years_on),
        (&patient, now_ms),
    ] {
        let copy = disk::holding(&files);
        let node = Node::start(&copy, config, clock_ms, case.log_options).await;
        let node = node.unwrap();
        let replayed = rows(&mut node.leader.engine());
        node.replica.stop().await.unwrap();

        let who = format!("a node whose clock says {clock_ms}");
        assert_same(&replayed, &live, &who);
    }
}

fn config(wait: Duration, max_checks: u16, on_exhausted: OnExhausted) -> Config {
    Config {
        transaction_check: TransactionCheck {
            timeout: wait,
            interval: wait,
            max_checks,
            on_exhausted,
            parked_retention: wait,
            policies: Vec::new(),
        },
        retention: wait,
        ..Config::default()
    }
}

fn open_log(segments: &Files) -> Arc<Log> {
    let fs = Arc::new(disk::holding(segments));
    let writer = LogWriter::open(fs, Path::new(LOG_DIR), 0, LogOptions::default());
    writer.unwrap().log().clone()
}

fn replay(segments: &Files) -> Vec<Row> {
    let (log, mut engine) = (open_log(segments), engine_with(&[]));
    assert_eq!(log.range().start, 0, "the archive lacks a segment");
    for index in log.range() {
        let entry = log.entry(index).unwrap().unwrap();
        let records = entry.records.iter().filter(|_| entry.kind == COMMANDS);
        let commands = records.map(|r| postcard::take_from_bytes::<Command>(r).unwrap().0);
        engine.apply(index, entry.time_ms, commands).unwrap();
    }
    rows(&mut engine)
}

fn engine_with(rows: &[Row]) -> Engine<MemoryKv> {
    let mut kv = MemoryKv::default();
    for (key, value) in rows {
        kv.put(key.clone(), value.clone());
    }
    Engine::open(kv).unwrap()
}

/// The whole state, without the host's note of where its last checkpoint stands.
fn rows<K: Kv>(engine: &mut Engine<K>) -> Vec<Row> {
    let mut rows = engine.flush().scan(&[], &[u8::MAX], usize::MAX).unwrap();
    rows.retain(|(key, _)| key != HOST_KEY);
    assert!(rows.len() > 4, "the state lacks even its topics and groups");
    rows
}

fn assert_same(replayed: &[Row], live: &[Row], who: &str) {
    let difference = replayed.iter().zip(live).find(|(a, b)| a != b);
    assert_eq!(difference, None, "{who} differs from the live state");
    assert_eq!(replayed.len(), live.len(), "rows in {who}");
}
