//! The narrow file interface that the store sits on, so that tests can cut the power.

use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use crate::error::{At, Error, Result};
use crate::index::{Checkpoints, FjallCheckpoints};

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// Creating, renaming and removing survive a power loss only after [`Fs::sync_dir`].
pub trait Fs: Send + Sync {
    /// Replaces any file of that name.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
    /// Creates the directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Removes the directory and all that is in it, durably.
    fn remove_dir(&self, dir: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Makes a file without content hold exactly this much of the disk, where that is possible.
    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()>;
    /// Opens or creates an index. Its recovery can take seconds.
    fn open_index(&self, dir: &Path) -> Result<Arc<dyn Checkpoints>>;
}

/// Writes survive a power loss only after [`File::sync`].
pub trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub struct RealFs;

impl Fs for RealFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut options = std::fs::File::options();
        options.read(true).write(true).create(true).truncate(true);
        Ok(Box::new(options.open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut options = std::fs::File::options();
        Ok(Box::new(options.read(true).write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        std::fs::read_dir(dir)?.map(|e| Ok(e?.path())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        match dir.parent() {
            Some(parent) if !dir.is_dir() => {
                self.create_dir(parent)?;
                // Message bodies are not for other users of the machine.
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o750)
                    .create(&dir)?;
                self.sync_dir(parent)
            }
            _ => Ok(()),
        }
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        std::fs::File::open(dir)?.sync_all()
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        std::fs::remove_dir_all(dir)?;
        self.sync_dir(dir.parent().unwrap_or(dir))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok(Space {
            free_bytes: volume.f_bavail.saturating_mul(volume.f_frsize),
            total_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
        })
    }

    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let file = std::fs::File::create(path)?;
        if bytes == 0 {
            return Ok(());
        }
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            allocated => Ok(allocated?),
        }
    }

    fn open_index(&self, dir: &Path) -> Result<Arc<dyn Checkpoints>> {
        Ok(Arc::new(FjallCheckpoints::open(dir)?))
    }
}

impl File for std::fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// An open file whose errors name it.
#[derive(Clone)]
pub(crate) struct Handle {
    pub path: Arc<Path>,
    file: Arc<dyn File>,
}

impl Handle {
    pub fn open(fs: &dyn Fs, path: &Path) -> Result<Self> {
        Ok(Self {
            file: fs.open(path).at(path)?.into(),
            path: path.into(),
        })
    }

    /// Opens a file whose absence is damage.
    pub fn open_expected(fs: &dyn Fs, path: &Path) -> Result<Self> {
        Self::open(fs, path).map_err(|error| match error.is_not_found() {
            true => Error::damaged(path, 0, "the file is missing"),
            false => error,
        })
    }

    /// Fills a temporary file and renames it. Whatever happens, `path` is whole or as it was.
    pub fn create(
        fs: &dyn Fs,
        path: &Path,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let temporary = path.with_added_extension("tmp");
        let handle = Self {
            file: fs.create(&temporary).at(&temporary)?.into(),
            path: path.into(),
        };
        fill(&handle)?;
        handle.sync()?;
        fs.rename(&temporary, path).at(path)?;
        sync_parent(fs, path)?;
        Ok(handle)
    }

    /// A file that ends too early, or has a bad sector, is damaged.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0; len];
        match self.file.read_at(&mut buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(offset, "the file ends early"))
            }
            Err(error) if is_bad_sector(&error) => Err(self.damaged(offset, error.to_string())),
            result => result.at(&self.path).map(|()| buffer),
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(bytes, offset).at(&self.path)
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().at(&self.path)
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.truncate(size).at(&self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().at(&self.path)
    }

    pub fn damaged(&self, offset: u64, what: impl Into<String>) -> Error {
        Error::damaged(&self.path, offset, what)
    }
}

/// For the error of a read.
pub(crate) fn is_bad_sector(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::IO)
}

fn sync_parent(fs: &dyn Fs, path: &Path) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs.sync_dir(dir).at(dir)
}

/// Removes a file durably, if it exists.
pub(crate) fn remove(fs: &dyn Fs, path: &Path) -> Result<()> {
    match fs.remove(path).at(path) {
        Err(error) if error.is_not_found() => Ok(()),
        result => result.and_then(|()| sync_parent(fs, path)),
    }
}

/// The name of a file that covers the log from index `first` on.
pub(crate) fn numbered(dir: &Path, first: u64, extension: &str) -> PathBuf {
    dir.join(format!("{first:020}.{extension}"))
}

/// Creates `dir` if need be, clears it of half-made files, and lists its [`numbered`] ones.
pub(crate) fn open_numbered(fs: &dyn Fs, dir: &Path, extension: &str) -> Result<Vec<u64>> {
    fs.create_dir(dir).at(dir)?;
    // A killed process may have renamed a file and not synced the directory.
    fs.sync_dir(dir).at(dir)?;
    let mut numbers = Vec::new();
    for path in fs.list(dir).at(dir)? {
        let number = path
            .file_stem()
            .and_then(|s| s.to_str()?.parse::<u64>().ok());
        match path.extension().and_then(|e| e.to_str()) {
            Some("tmp") => remove(fs, &path)?,
            Some(found) if found == extension => numbers.extend(number),
            _ => {}
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}
