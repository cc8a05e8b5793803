//! Random operations against a list of entries, with the power cut at any step.

use std::path::Path;
use std::sync::Arc;

use halfmq_engine::Locator;
use halfmq_store::simulated::SimulatedDisk;
use halfmq_store::{Entry, LogOptions, LogWriter, Result};
use proptest::prelude::*;

use crate::entry;

#[derive(Clone, Debug)]
enum Op {
    Append(Vec<Vec<u8>>),
    Sync,
    Seal,
    Truncate(u64),
    RemoveOldest,
    FailAfter(u32),
    PowerCycle {
        seed: u64,
        recovery_fails_after: u32,
    },
}

fn op() -> impl Strategy<Value = Op> {
    let records = prop::collection::vec(prop::collection::vec(any::<u8>(), 0..150), 0..4);
    prop_oneof![
        8 => records.prop_map(Op::Append),
        3 => Just(Op::Sync),
        1 => Just(Op::Seal),
        1 => (1..6u64).prop_map(Op::Truncate),
        1 => Just(Op::RemoveOldest),
        2 => (0..12u32).prop_map(Op::FailAfter),
        2 => (any::<u64>(), 0..12u32).prop_map(|(seed, recovery_fails_after)| {
            Op::PowerCycle { seed, recovery_fails_after }
        }),
    ]
}

fn open(disk: &SimulatedDisk) -> Result<LogWriter> {
    let options = LogOptions { segment_bytes: 700 };
    LogWriter::open(Arc::new(disk.clone()), Path::new("/log"), 0, options)
}

#[derive(Default)]
struct Model {
    /// Every entry that the log may hold.
    entries: Vec<Entry>,
    /// The log must hold these.
    kept: std::ops::Range<u64>,
}

impl Model {
    fn run(&mut self, writer: &mut LogWriter, op: &Op) -> Result<()> {
        let end = self.entries.len() as u64;
        match op {
            Op::Append(records) => {
                let new = entry(end, &Vec::from_iter(records.iter().map(Vec::as_slice)));
                writer.append([&*self.entries.push_mut(new)])?;
            }
            Op::Sync => writer.sync().map(|()| self.kept.end = end)?,
            Op::Seal => writer.seal().map(|()| self.kept.end = end)?,
            Op::Truncate(count) => {
                let end = end.saturating_sub(*count).max(self.kept.start);
                self.kept.end = self.kept.end.min(end);
                writer.truncate(end)?;
                self.entries.truncate(end as usize);
            }
            Op::RemoveOldest => {
                if let (indexes, true) = writer.log().oldest_segment() {
                    self.kept.start = indexes.end;
                    writer.log().remove_oldest_segment()?;
                }
            }
            Op::FailAfter(_) | Op::PowerCycle { .. } => {}
        }
        Ok(())
    }

    fn recovered(&mut self, writer: &LogWriter) {
        let (log, range) = (writer.log(), writer.log().range());
        assert!(range.start <= self.kept.start && range.end >= self.kept.end);
        assert!(range.end <= self.entries.len() as u64);
        self.entries.truncate(range.end as usize);
        self.kept = range.clone();
        for expected in &self.entries[range.start as usize..] {
            assert_eq!(log.entry(expected.index).unwrap().as_ref(), Some(expected));
            let locators = Vec::from_iter((0..4).map(|n| Locator::new(expected.index, n)));
            let records = (0..4).map(|n| expected.records.get(n).cloned());
            assert_eq!(log.records(&locators).unwrap(), Vec::from_iter(records));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn what_was_synced_survives_and_nothing_else_appears(ops in prop::collection::vec(op(), 1..80)) {
        let mut disk = SimulatedDisk::default();
        let (mut writer, mut model) = (Some(open(&disk).unwrap()), Model::default());
        let last = Op::PowerCycle { seed: 0, recovery_fails_after: 0 };
        for op in ops.iter().chain([&last]) {
            match *op {
                Op::FailAfter(changes) if writer.is_some() => disk.fail_after(changes),
                Op::PowerCycle { seed, recovery_fails_after } => {
                    disk = disk.power_cycle(seed);
                    disk.fail_after(recovery_fails_after);
                    drop(open(&disk));
                    disk = disk.power_cycle(!seed);
                    model.recovered(writer.insert(open(&disk).unwrap()));
                }
                _ => drop(writer.take_if(|writer| model.run(writer, op).is_err())),
            }
        }
    }
}
