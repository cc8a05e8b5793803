//! Each state that the log can be found in.

use std::path::{Path, PathBuf};

use halfmq_engine::Locator;
use halfmq_store::{DataDir, Error};
use tempfile::TempDir;

use crate::{edit, entry, open};

const BIG: u32 = 1 << 20;
const HEADER: usize = 16;
const FRAME: usize = 44 + 8 + 100;

fn segment(dir: &Path, first: u64) -> PathBuf {
    dir.join(format!("{first:020}.log"))
}

/// A log of `synced` entries, and `unsynced` more.
fn log_of(synced: u64, unsynced: u64, segment_bytes: u32) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), segment_bytes).unwrap();
    for index in 0..synced + unsynced {
        writer
            .append([&entry(index, &[&[index as u8; 100]])])
            .unwrap();
        if index < synced {
            writer.sync().unwrap();
        }
    }
    dir
}

#[track_caller]
fn damage<T>(result: Result<T, Error>) -> (PathBuf, usize) {
    match result.err() {
        Some(Error::Damaged { path, offset, .. }) => (path, offset as usize),
        other => panic!("expected damage, got {other:?}"),
    }
}

#[test]
fn the_layout_of_version_1_is_fixed() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), BIG).unwrap();
    writer.append([&entry(0, &[b"a", b"bc"])]).unwrap();
    let bytes = std::fs::read(segment(dir.path(), 0)).unwrap();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = [
        "68616c666d714c47010000006fce770b",
        "3f00000002000100",
        "000000000000000007000000000000000900000000000000e803000000000000",
        "0100000043beb7e802000000382ba9c2",
        "4a124aa7",
        "616263",
    ];
    assert_eq!(hex, expected.concat());
}

#[test]
fn a_tail_torn_at_any_byte_is_trimmed() {
    for kept in 0..FRAME {
        let dir = log_of(2, 1, BIG);
        let file = segment(dir.path(), 0);
        edit(&file, |bytes| bytes.truncate(HEADER + 2 * FRAME + kept));
        let writer = open(dir.path(), BIG).unwrap();
        assert_eq!(writer.log().range(), 0..2);
        assert_eq!(file.metadata().unwrap().len() as usize, HEADER + 2 * FRAME);
    }
}

#[test]
fn whole_entries_past_the_synced_end_are_kept_up_to_the_first_hole() {
    let dir = log_of(1, 3, BIG);
    edit(&segment(dir.path(), 0), |bytes| {
        bytes[HEADER + 2 * FRAME + 60] ^= 1
    });
    assert_eq!(open(dir.path(), BIG).unwrap().log().range(), 0..2);
}

#[test]
fn a_flip_of_any_synced_byte_is_refused_with_its_place_and_nothing_is_trimmed() {
    let dir = log_of(2, 0, BIG);
    let file = segment(dir.path(), 0);
    for at in 0..HEADER + 2 * FRAME {
        edit(&file, |bytes| bytes[at] ^= 0x10);
        let (path, offset) = damage(open(dir.path(), BIG));
        assert_eq!(path, file);
        assert!(
            (offset..offset + 100).contains(&at),
            "{at} named as {offset}"
        );
        edit(&file, |bytes| bytes[at] ^= 0x10);
    }
    assert_eq!(open(dir.path(), BIG).unwrap().log().range(), 0..2);
}

#[test]
fn synced_entries_that_are_gone_are_refused() {
    let dir = log_of(3, 0, BIG);
    let file = segment(dir.path(), 0);
    edit(&file, |bytes| bytes.truncate(HEADER + 2 * FRAME));
    assert_eq!(
        damage(open(dir.path(), BIG)),
        (file.clone(), HEADER + 2 * FRAME)
    );
    std::fs::remove_file(file).unwrap();
    assert_eq!(damage(open(dir.path(), BIG)).0, dir.path());

    let dir = log_of(3, 0, 1);
    std::fs::remove_file(segment(dir.path(), 2)).unwrap();
    assert_eq!(damage(open(dir.path(), 1)).0, segment(dir.path(), 1));
}

#[test]
fn damage_in_a_sealed_segment_is_named_when_it_is_read() {
    let dir = log_of(3, 0, 1);
    let file = segment(dir.path(), 1);
    edit(&file, |bytes| bytes[HEADER + 60] ^= 1);
    let writer = open(dir.path(), 1).unwrap();
    let place = (file, HEADER + 52);
    assert_eq!(damage(writer.log().entry(1)), place);
    assert_eq!(damage(writer.log().records(&[Locator::new(1, 0)])), place);
    assert!(writer.log().entry(0).unwrap().is_some());
}

#[test]
fn a_lost_or_damaged_positions_file_is_rebuilt() {
    let dir = log_of(3, 0, 1);
    std::fs::remove_file(segment(dir.path(), 0).with_extension("pos")).unwrap();
    edit(&segment(dir.path(), 1).with_extension("pos"), |bytes| {
        bytes[HEADER] ^= 1
    });
    let writer = open(dir.path(), 1).unwrap();
    for index in 0..3 {
        let expected = entry(index, &[&[index as u8; 100]]);
        assert_eq!(writer.log().entry(index).unwrap(), Some(expected));
    }
}

#[test]
fn the_excess_is_the_fewest_whole_segments_that_make_the_log_fit() {
    let dir = log_of(4, 0, 1);
    let log = open(dir.path(), 1).unwrap().log().clone();
    let size = |first| std::fs::metadata(segment(dir.path(), first)).map_or(0, |file| file.len());
    let excess = |bytes| log.excess(bytes).unwrap().map(|it| (it.end, it.time_ms));
    let from = |first| (first..=4).map(size).sum::<u64>();
    assert_eq!(excess(from(0)), None);
    assert_eq!(excess(from(0) - 1), Some((1, 1000)));
    assert_eq!(excess(from(2)), Some((2, 1001)));
    assert_eq!(excess(from(2) - 1), Some((3, 1002)));
}

#[test]
fn a_newer_format_is_refused() {
    for name in ["00000000000000000000.log", "synced"] {
        let dir = log_of(1, 0, BIG);
        edit(&dir.path().join(name), |bytes| {
            bytes[8] = 2;
            let checksum = crc32fast::hash(&bytes[..12]);
            bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        });
        let error = open(dir.path(), BIG).err().unwrap().to_string();
        assert!(
            error.contains(&format!("{name} has format version 2")),
            "{error}"
        );
    }
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let dir = TempDir::new().unwrap();
    let first = DataDir::lock(dir.path()).unwrap();
    assert!(matches!(
        DataDir::lock(dir.path()),
        Err(Error::Locked { .. })
    ));
    drop(first);
    DataDir::lock(dir.path()).unwrap();
}
