//! A node-wide limit on the bytes of one kind of traffic.
//!
//! A client that stops sending or reading keeps its bytes only until someone is refused for lack
//! of them. Then its connection is closed, as nothing else frees what HTTP/2 has buffered.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntCounter;

use super::accept::Peer;

/// Only requests up to this size may use the last quarter of a budget.
const SMALL_BYTES: usize = 64 << 10;
/// Time is counted in ticks, which stretch when the node itself is slow, so no client is blamed for that.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// A transfer has stalled if it has not moved for 5 s, or has trickled for 30 s.
const MAX_PAUSE_TICKS: u64 = 20;
const MAX_TRANSFER_TICKS: u64 = 120;

pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
    refusals: IntCounter,
    is_wanted: AtomicBool,
    ticks: AtomicU64,
    transfers: Mutex<Transfers>,
}

#[derive(Default)]
struct Transfers {
    next_id: u64,
    running: HashMap<u64, Arc<Progress>>,
}

struct Progress {
    peer: Peer,
    started: u64,
    moved: AtomicU64,
}

impl Budget {
    pub fn new(limit: usize, refusals: IntCounter) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            refusals,
            is_wanted: AtomicBool::new(false),
            ticks: AtomicU64::new(0),
            transfers: Mutex::default(),
        })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn limit_for_large(&self) -> usize {
        self.limit / 4 * 3
    }

    pub fn is_nearly_spent(&self) -> bool {
        self.used() >= self.limit_for_large()
    }

    /// An empty hold.
    pub fn hold(self: &Arc<Self>) -> Hold {
        Hold {
            budget: self.clone(),
            bytes: 0,
        }
    }

    pub fn refuse(&self) {
        self.refusals.inc();
        self.is_wanted.store(true, Relaxed);
    }

    /// Closes the connections of stalled transfers, if anyone was refused since the last tick.
    pub fn tick(&self) {
        let now = self.ticks.fetch_add(1, Relaxed);
        if !self.is_wanted.swap(false, Relaxed) {
            return;
        }
        let transfers = self.transfers.lock();
        let stalled = transfers.running.values().filter(|it| {
            now > it.moved.load(Relaxed) + MAX_PAUSE_TICKS || now > it.started + MAX_TRANSFER_TICKS
        });
        let closed = Vec::from_iter(stalled.filter(|it| it.peer.disconnect()));
        if let Some(first) = closed.first() {
            tracing::warn!(
                connections = closed.len(),
                peer = %first.peer.address,
                "closed stalled connections whose memory other clients need"
            );
        }
    }

    /// Notes that bytes of this budget wait for `peer`, until the result is dropped.
    pub fn transfer(self: &Arc<Self>, peer: &Peer) -> Transfer {
        let started = self.ticks.load(Relaxed);
        let progress = Arc::new(Progress {
            peer: peer.clone(),
            started,
            moved: AtomicU64::new(started),
        });
        let mut transfers = self.transfers.lock();
        let id = transfers.next_id;
        transfers.next_id += 1;
        transfers.running.insert(id, progress.clone());
        Transfer {
            budget: self.clone(),
            id,
            progress,
        }
    }
}

/// Bytes of a budget, which return when it is dropped.
pub(super) struct Hold {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Hold {
    /// Grows to at least `bytes`, or counts a refusal.
    pub fn grow_for_request(&mut self, bytes: usize) -> bool {
        match bytes > SMALL_BYTES {
            true => self.grow(bytes, self.budget.limit_for_large()),
            false => self.grow(bytes, self.budget.limit),
        }
    }

    /// The same, but a reply of any size may use the whole budget, as its work is done already.
    pub fn grow_for_reply(&mut self, bytes: usize) -> bool {
        self.grow(bytes, self.budget.limit)
    }

    fn grow(&mut self, bytes: usize, limit: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let fits = |used| Some(used + more).filter(|used| more == 0 || *used <= limit);
        if self.budget.used.try_update(Relaxed, Relaxed, fits).is_err() {
            self.budget.refuse();
            return false;
        }
        self.bytes += more;
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

pub(super) struct Transfer {
    budget: Arc<Budget>,
    id: u64,
    progress: Arc<Progress>,
}

impl Transfer {
    pub fn moved(&self) {
        let now = self.budget.ticks.load(Relaxed);
        self.progress.moved.store(now, Relaxed);
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.budget.transfers.lock().running.remove(&self.id);
    }
}
