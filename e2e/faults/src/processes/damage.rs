//! Harm to the files of a stopped broker.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;

/// Files below this size may hold nothing but a header.
const MIN_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    FlipInLog,
    TruncateLog,
    FlipInSideFiles,
    ScrambleIndex,
    RemoveIndex,
    RemoveRaftState,
}

/// The `copy-N` with the highest N.
pub fn current_copy(data_dir: &Path) -> Result<PathBuf> {
    let number = |path: &Path| {
        path.file_name()?
            .to_str()?
            .strip_prefix("copy-")?
            .parse::<u64>()
            .ok()
    };
    let paths = fs::read_dir(data_dir)?.flatten().map(|entry| entry.path());
    let newest = paths.filter_map(|path| Some((number(&path)?, path))).max();
    Ok(newest.context("the data directory holds no copy")?.1)
}

/// All files below `dir` with some content, in the order of their names, and their sizes.
pub fn files(dir: &Path) -> Vec<(PathBuf, u64)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(it) if it.is_dir() => found.extend(files(&entry.path())),
            Ok(it) if it.len() >= MIN_BYTES => found.push((entry.path(), it.len())),
            _ => {}
        }
    }
    found.sort();
    found
}

pub fn segments(copy: &Path) -> Vec<(PathBuf, u64)> {
    let mut found = files(&copy.join("log"));
    found.retain(|(path, _)| path.extension().is_some_and(|it| it == "log"));
    found
}

fn open(path: &Path) -> Result<File> {
    Ok(File::options().read(true).write(true).open(path)?)
}

fn flip(path: &Path, offset: u64, rng: &mut Rng) -> Result<()> {
    let (file, mut byte) = (open(path)?, [0]);
    file.read_exact_at(&mut byte, offset)?;
    Ok(file.write_all_at(&[byte[0] ^ (1 << rng.u8(..8))], offset)?)
}

impl Damage {
    pub fn apply(self, copy: &Path, rng: &mut Rng) -> Result<()> {
        match self {
            Self::FlipInLog | Self::TruncateLog => {
                // The end of the log may not have been synced, and harm there is a torn write.
                let mut segments = segments(copy);
                if segments.len() > 1 {
                    segments.pop();
                }
                let (path, bytes) = rng.choice(segments).context("the log is empty")?;
                let offset = rng.u64(bytes / 4..bytes / 2);
                println!("harming {} at {offset}", path.display());
                match self {
                    Self::FlipInLog => flip(&path, offset, rng)?,
                    _ => open(&path)?.set_len(offset)?,
                }
            }
            Self::FlipInSideFiles => {
                for (path, bytes) in files(&copy.join("side")) {
                    // Every record, as the scrub passes over those that are no longer needed.
                    // The table before them is under a sixth of the file.
                    for offset in (bytes / 6..bytes).step_by(MIN_BYTES as usize) {
                        flip(&path, offset, rng)?;
                    }
                }
            }
            Self::ScrambleIndex => {
                for (path, _) in files(&copy.join("index")) {
                    let mut noise = [0; MIN_BYTES as usize / 2];
                    rng.fill(&mut noise);
                    open(&path)?.write_all_at(&noise, MIN_BYTES / 2)?;
                }
            }
            Self::RemoveIndex => fs::remove_dir_all(copy.join("index"))?,
            Self::RemoveRaftState => fs::remove_file(copy.join("raft"))?,
        }
        Ok(())
    }
}
