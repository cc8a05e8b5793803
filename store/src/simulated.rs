//! A disk in memory that can lose power, for tests. A killed process cannot show that: the
//! kernel keeps its unsynced writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::directory::DataDir;
use crate::fs::{File, Fs, Space};
use crate::index::{Changes, Checkpoints};

/// Unsynced writes survive or vanish in pieces of this size, in any combination.
const TEAR_BYTES: usize = 64;
const TOTAL_BYTES: u64 = 1 << 40;

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    files: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    indexes: BTreeMap<PathBuf, Rows>,
    free_bytes: Option<u64>,
    /// How many more changes succeed, if the power is about to fail.
    fuse: Option<u32>,
    syncs: Syncs,
    unreadable: Option<usize>,
}

impl State {
    fn segments(&self) -> impl Iterator<Item = usize> {
        let names = self.names.iter();
        names
            .filter(|(path, _)| path.extension() == Some("log".as_ref()))
            .map(|(_, file)| *file)
    }
}

/// How files are synced.
#[derive(Clone, Default)]
struct Syncs {
    delay: Duration,
    held_for_segments: bool,
    next_fails: bool,
}

#[derive(Clone, Default)]
struct Content {
    current: Vec<u8>,
    synced: Vec<u8>,
}

impl SimulatedDisk {
    pub fn data_dir(&self) -> DataDir {
        DataDir {
            path: "/data".into(),
            fs: Arc::new(self.clone()),
            _lock: None,
        }
    }

    /// Lets this many more writes, syncs and renames succeed, and fails all later ones.
    pub fn fail_after(&self, changes: u32) {
        self.0.lock().fuse = Some(changes);
    }

    /// Whether the changes that [`SimulatedDisk::fail_after`] allowed are used up.
    pub fn has_failed(&self) -> bool {
        self.0.lock().fuse == Some(0)
    }

    /// Fails one sync of a file, and then works as before.
    pub fn fail_next_sync(&self) {
        self.0.lock().syncs.next_fails = true;
    }

    /// Makes each sync of a file take this long.
    pub fn slow_syncs(&self, delay: Duration) {
        self.0.lock().syncs.delay = delay;
    }

    /// Makes syncs of new log entries wait, until this is undone or the disk fails.
    pub fn hold_log_syncs(&self, held: bool) {
        self.0.lock().syncs.held_for_segments = held;
    }

    pub fn has_unsynced_log(&self) -> bool {
        let state = self.0.lock();
        let mut segments = state.segments().map(|file| &state.files[file]);
        segments.any(|Content { current, synced }| current.len() > synced.len())
    }

    /// The name and content of each file. An index is not in files here.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.0.lock();
        let content =
            |(path, file): (&PathBuf, &usize)| (path.clone(), state.files[*file].current.clone());
        state.names.iter().map(content).collect()
    }

    /// Fails every read of this file, as a bad sector does.
    pub fn make_unreadable(&self, path: &Path) {
        let mut state = self.0.lock();
        state.unreadable = state.names.get(path).copied();
    }

    /// Changes a byte behind the back of whoever wrote it.
    pub fn flip_bit(&self, path: &Path, offset: usize) {
        let mut state = self.0.lock();
        let file = state.names[path];
        let Content { current, synced } = &mut state.files[file];
        for byte in [current.get_mut(offset), synced.get_mut(offset)]
            .into_iter()
            .flatten()
        {
            *byte ^= 1;
        }
    }

    /// A sound disk that holds what this one does now, synced or not.
    pub fn backup(&self) -> Self {
        let mut state = self.0.lock().clone();
        (state.fuse, state.syncs) = (None, Syncs::default());
        Self(Arc::new(Mutex::new(state)))
    }

    /// Like [`SimulatedDisk::power_cycle`], but no write that was not synced survives.
    pub fn power_cycle_to_last_sync(&self) -> Self {
        self.fail_after(0);
        let next = self.backup();
        for Content { current, synced } in &mut next.0.lock().files {
            current.clone_from(synced);
        }
        next.power_cycle(0)
    }

    /// Sets the free space that the disk reports. At 0, writes that would take more fail.
    pub fn set_free_bytes(&self, bytes: u64) {
        self.0.lock().free_bytes = Some(bytes);
    }

    /// The disk as the next boot finds it, with a random part of what was not synced.
    /// This one fails from now on.
    pub fn power_cycle(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = self.0.lock();
        state.fuse = Some(0);
        let mut next = State {
            indexes: state.indexes.clone(),
            free_bytes: state.free_bytes,
            ..State::default()
        };
        let names = [&state.names, &state.synced_names][random.usize(..2)];
        for (path, file) in names {
            let Content { current, synced } = &state.files[*file];
            let (a, b) = (current.len(), synced.len());
            let mut kept = synced.clone();
            kept.resize(random.usize(a.min(b)..=a.max(b)), 0);
            let chance = [0.0, 0.5, 1.0][random.usize(..3)];
            for (old, new) in kept.chunks_mut(TEAR_BYTES).zip(current.chunks(TEAR_BYTES)) {
                if random.f32() < chance {
                    let len = old.len().min(new.len());
                    old[..len].copy_from_slice(&new[..len]);
                }
            }
            next.names.insert(path.clone(), next.files.len());
            next.files.push(Content {
                current: kept.clone(),
                synced: kept,
            });
        }
        next.synced_names = next.names.clone();
        Self(Arc::new(Mutex::new(next)))
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        match &mut state.fuse {
            Some(0) => return Err(io::Error::other("the simulated disk has failed")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(state)
    }
}

impl Fs for SimulatedDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut state = self.change()?;
        let file = state.files.len();
        state.files.push(Content::default());
        state.names.insert(path.to_owned(), file);
        Ok(Box::new(SimulatedFile(self.clone(), file)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.0.lock().names.get(path).copied();
        let file = file.ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(SimulatedFile(self.clone(), file)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = self.change()?.names.remove(path);
        Ok(removed.map(drop).ok_or(io::ErrorKind::NotFound)?)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let state = self.0.lock();
        let child = |path: &PathBuf| Some(dir.join(path.strip_prefix(dir).ok()?.iter().next()?));
        let children = BTreeSet::from_iter(state.names.keys().filter_map(child));
        Ok(children.into_iter().collect())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        self.change().map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        let inside = |path: &PathBuf| path.parent() == Some(dir);
        state.synced_names.retain(|path, _| !inside(path));
        for (path, file) in state.names.iter().filter(|(path, _)| inside(path)) {
            state.synced_names.insert(path.clone(), *file);
        }
        Ok(())
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.names.retain(|path, _| !path.starts_with(dir));
        state.synced_names.retain(|path, _| !path.starts_with(dir));
        state.indexes.retain(|path, _| !path.starts_with(dir));
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space {
            free_bytes: self.0.lock().free_bytes.unwrap_or(TOTAL_BYTES),
            total_bytes: TOTAL_BYTES,
        })
    }

    fn reserve(&self, _: &Path, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn open_index(&self, dir: &Path) -> crate::Result<Arc<dyn Checkpoints>> {
        Ok(Arc::new(SimulatedIndex(self.clone(), dir.to_owned())))
    }
}

struct SimulatedFile(SimulatedDisk, usize);

impl SimulatedFile {
    fn is_held(&self) -> bool {
        let state = self.0.0.lock();
        let Content { current, synced } = &state.files[self.1];
        state.syncs.held_for_segments
            && current.len() > synced.len()
            && state.fuse != Some(0)
            && state.segments().any(|file| file == self.1)
    }
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.0.0.lock();
        if state.unreadable == Some(self.1) {
            return Err(rustix::io::Errno::IO.into());
        }
        let rest = state.files[self.1].current.get(offset as usize..);
        let bytes = rest.and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.0.change()?;
        let is_full = state.free_bytes == Some(0);
        let (current, start) = (&mut state.files[self.1].current, offset as usize);
        if is_full && start + bytes.len() > current.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        current.resize(current.len().max(start + bytes.len()), 0);
        current[start..start + bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].current.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.change()?.files[self.1]
            .current
            .resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let delay = self.0.0.lock().syncs.delay;
        std::thread::sleep(delay);
        while self.is_held() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut state = self.0.change()?;
        if std::mem::take(&mut state.syncs.next_fails) {
            return Err(io::Error::other("the simulated sync has failed"));
        }
        let Content { current, synced } = &mut state.files[self.1];
        synced.clone_from(current);
        Ok(())
    }
}

struct SimulatedIndex(SimulatedDisk, PathBuf);

impl SimulatedIndex {
    fn read<T>(&self, read: impl FnOnce(&Rows) -> T) -> T {
        let state = self.0.0.lock();
        read(state.indexes.get(&self.1).unwrap_or(&Rows::new()))
    }
}

impl Checkpoints for SimulatedIndex {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.read(|rows| rows.get(key).cloned()))
    }

    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
    ) -> io::Result<()> {
        let keys = from.to_vec()..to.to_vec();
        self.read(|rows| rows.range(keys).all(|(key, value)| visit(key, value)));
        Ok(())
    }

    fn commit(&self, changes: &Changes) -> io::Result<()> {
        let mut state = self.0.change()?;
        let rows = state.indexes.entry(self.1.clone()).or_default();
        for (key, value) in changes.iter() {
            match value {
                Some(value) => rows.insert(key.to_vec(), value.to_vec()),
                None => rows.remove(key),
            };
        }
        Ok(())
    }

    fn view(&self) -> Arc<dyn Checkpoints> {
        let (disk, rows) = (SimulatedDisk::default(), self.read(Rows::clone));
        disk.0.lock().indexes.insert(self.1.clone(), rows);
        Arc::new(Self(disk, self.1.clone()))
    }
}
