//! The index against a map, through checkpoints and reopenings.

use std::path::Path;
use std::sync::Arc;

use halfmq_engine::{Kv, MemoryKv};
use halfmq_store::simulated::SimulatedDisk;
use halfmq_store::{Changes, Checkpoints, FjallCheckpoints, Fs, Index};
use proptest::prelude::*;

#[derive(Clone, Debug)]
enum Op {
    Write(u8, u8),
    Delete(u8),
    Scan(u8, u8, usize),
    /// Takes a checkpoint one step further: freeze, commit, thaw.
    Checkpoint,
    Reopen,
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let op = prop_oneof![
        12 => (0..12u8, any::<u8>()).prop_map(|(key, value)| Op::Write(key, value)),
        8 => (0..12u8).prop_map(Op::Delete),
        6 => (0..13u8, 0..13u8, 0..8usize).prop_map(|(from, to, limit)| Op::Scan(from, to, limit)),
        6 => Just(Op::Checkpoint),
        1 => Just(Op::Reopen),
    ];
    prop::collection::vec(op, 1..150)
}

fn play(ops: Vec<Op>, open: impl Fn() -> Arc<dyn Checkpoints>) {
    let mut disk = open();
    let mut index = Index::new(disk.clone());
    let (mut map, mut durable) = (MemoryKv::default(), MemoryKv::default());
    let (mut frozen, mut committed) = (None, false);
    for op in ops {
        match op {
            Op::Write(key, value) => {
                if value % 4 > 0 && map.get(&[key]).unwrap().is_none() {
                    index.insert(vec![key], vec![value]);
                } else {
                    index.put(vec![key], vec![value]);
                }
                map.put(vec![key], vec![value]);
            }
            Op::Delete(key) => {
                index.delete(&[key]);
                map.delete(&[key]);
            }
            Op::Scan(from, to, limit) => assert_eq!(
                index.scan(&[from], &[to], limit).unwrap(),
                map.scan(&[from], &[to], limit).unwrap()
            ),
            Op::Checkpoint if committed => {
                index.thaw();
                committed = false;
            }
            Op::Checkpoint => match frozen.take() {
                None => frozen = Some((index.freeze(), map.clone())),
                Some((changes, state)) => {
                    disk.commit(&changes).unwrap();
                    (durable, committed) = (state, true);
                }
            },
            Op::Reopen => {
                drop((index, disk));
                disk = open();
                index = Index::new(disk.clone());
                (map, frozen, committed) = (durable.clone(), None, false);
            }
        }
        for key in 0..12 {
            assert_eq!(index.get(&[key]).unwrap(), map.get(&[key]).unwrap());
        }
    }
}

fn simulated(disk: &SimulatedDisk) -> Arc<dyn Checkpoints> {
    disk.open_index(Path::new("/index")).unwrap()
}

fn fjall(dir: &Path) -> Arc<dyn Checkpoints> {
    Arc::new(FjallCheckpoints::open(&dir.join("index")).unwrap())
}

proptest! {
    #[test]
    fn over_a_simulated_disk(ops in ops()) {
        let disk = SimulatedDisk::default();
        play(ops, || simulated(&disk));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn over_fjall(ops in ops()) {
        let dir = tempfile::tempdir().unwrap();
        play(ops, || fjall(dir.path()));
    }
}

#[test]
fn a_row_that_comes_and_goes_between_checkpoints_leaves_no_trace() {
    let mut index = Index::new(simulated(&SimulatedDisk::default()));
    index.insert(vec![1], vec![2]);
    index.put(vec![1], vec![3, 4]);
    index.delete(&[1]);
    assert_eq!(index.recent_bytes(), 0);
    assert_eq!(index.freeze().iter().count(), 0);
}

#[test]
fn a_view_does_not_see_later_commits() {
    let dir = tempfile::tempdir().unwrap();
    for index in [fjall(dir.path()), simulated(&SimulatedDisk::default())] {
        let commit = |key, value| index.commit(&Changes::from_iter([(vec![key], vec![value])]));
        commit(1, 1).unwrap();
        let view = index.view();
        commit(1, 2).and(commit(2, 2)).unwrap();
        assert_eq!(view.get(&[1]).unwrap(), Some(vec![1]));
        let rows = Index::new(view).scan(&[0], &[9], 9).unwrap();
        assert_eq!(rows, [(vec![1], vec![1])]);
    }
}
