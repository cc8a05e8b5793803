//! Looking at the files of a simulated disk, and copying them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use halfmq_store::Fs;
use halfmq_store::simulated::SimulatedDisk;

pub const LOG_DIR: &str = "/data/copy-1/log";

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn all_files(disk: &SimulatedDisk) -> Files {
    let dirs = ["/data", "/data/copy-1", LOG_DIR, "/data/copy-1/side"];
    let paths = dirs
        .iter()
        .flat_map(|dir| disk.list(Path::new(dir)).unwrap());
    let paths = paths.filter(|path| !dirs.iter().any(|dir| path == Path::new(dir)));
    let read = |path: PathBuf| {
        let file = disk.open(&path).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        (path, bytes)
    };
    paths.map(read).collect()
}

pub fn segments(disk: &SimulatedDisk) -> Files {
    with_extension(disk, "log")
}

pub fn side_files(disk: &SimulatedDisk) -> Files {
    with_extension(disk, "side")
}

/// Every segment but the newest.
pub fn sealed_segments(disk: &SimulatedDisk) -> Vec<PathBuf> {
    let mut paths = disk.list(Path::new(LOG_DIR)).unwrap();
    paths.retain(|path| path.extension().is_some_and(|e| e == "log"));
    paths.pop();
    paths
}

fn with_extension(disk: &SimulatedDisk, extension: &str) -> Files {
    let mut files = all_files(disk);
    files.retain(|path, _| path.extension().is_some_and(|e| e == extension));
    files
}

/// A new disk with these files and no checkpoint.
pub fn holding(files: &Files) -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    for (path, bytes) in files {
        disk.create(path).unwrap().write_at(bytes, 0).unwrap();
    }
    disk
}
