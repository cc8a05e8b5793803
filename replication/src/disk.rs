//! Watermarks. Messages are refused while there is still room for decisions, acks and retention,
//! and a reserve file holds room for those in case something else fills the disk.

use std::io;
use std::sync::atomic::{AtomicI64, Ordering};

use halfmq_store::{DataDir, Space};
use parking_lot::Mutex;

const MAX_DEFAULT_MIN_FREE_BYTES: u64 = 1 << 30;
const MAX_RESERVE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Disk {
    /// What messages may still take. Each is counted as it comes, as a small disk fills quickly.
    room: AtomicI64,
    space: Mutex<Space>,
    /// None until the first look.
    reserve_is_held: Mutex<Option<bool>>,
}

impl Disk {
    pub fn space(&self) -> Space {
        *self.space.lock()
    }

    pub fn is_low(&self) -> bool {
        self.room.load(Ordering::Relaxed) <= 0
    }

    /// Whether a message of this size may be logged.
    pub fn admit(&self, bytes: usize) -> bool {
        let take = |room: i64| (room > 0).then_some(room - bytes as i64);
        (self
            .room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take))
        .is_ok()
    }

    /// Looks at the disk, and takes or gives up the reserve. Blocks.
    pub fn refresh(&self, dir: &DataDir, min_free_bytes: Option<u64>) -> io::Result<()> {
        let mut held = self.reserve_is_held.lock();
        let (path, first_look) = (dir.path.join("reserve"), held.is_none());
        if first_look {
            // On a disk without room even for an empty file, there is no reserve to give up.
            let _ = dir.fs.reserve(&path, 0);
        }
        let Space {
            free_bytes,
            total_bytes,
        } = dir.fs.space(&dir.path)?;
        let reserve = (total_bytes / 16).min(MAX_RESERVE_BYTES);
        let min_free = min_free_bytes.unwrap_or((total_bytes / 10).min(MAX_DEFAULT_MIN_FREE_BYTES));
        let min_free = min_free.max(reserve);
        let was_held = held.unwrap_or(false);
        let holds = match was_held {
            true => free_bytes >= reserve / 2,
            false => free_bytes >= min_free.saturating_add(reserve * 3 / 2),
        };
        if holds != was_held {
            dir.fs.reserve(&path, if holds { reserve } else { 0 })?;
        }
        *held = Some(holds);

        let space = match holds == was_held {
            true => Space {
                free_bytes,
                total_bytes,
            },
            false => dir.fs.space(&dir.path)?,
        };
        *self.space.lock() = space;
        let room = space.free_bytes.saturating_sub(min_free) * u64::from(holds);
        let had_room = self
            .room
            .swap(room.try_into().unwrap_or(i64::MAX), Ordering::Relaxed);
        let free_bytes = space.free_bytes;
        match (first_look || had_room != 0, room > 0) {
            (true, false) => tracing::error!(
                free_bytes,
                min_free,
                "the disk is nearly full, so new messages are refused; grow the volume, or lower `retention`"
            ),
            (false, true) => tracing::info!(free_bytes, "the disk has room for messages again"),
            _ => {}
        }
        Ok(())
    }
}
