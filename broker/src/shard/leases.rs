//! The messages that consumers hold. Leases live only in the leader's memory: after a restart an
//! unacknowledged message returns early, and never late.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::ops::Range;

use halfmq_engine::{Engine, GroupId, Kv, QueueEntry, Subscription, TopicId};

use super::ids::Receipt;

/// A group gets nothing new from a queue while it holds this many of its messages.
const LEASES_PER_QUEUE: usize = 4096;
pub(super) const MAX_LEASES: usize = 262_144;
/// A batch stays under this, unless its first message alone is larger.
const BATCH_BYTES: u64 = (4 << 20) - (64 << 10);
/// The entries that one pass may look at, which bounds how long it holds up apply.
const SCAN_BUDGET: usize = 4096;

pub(super) struct Wanted<'a> {
    pub topic: TopicId,
    pub group: GroupId,
    /// Empty matches every message.
    pub tag_hashes: &'a [u32],
    pub max_messages: usize,
    pub invisible_ms: u64,
}

#[derive(Default)]
pub(super) struct Taken {
    pub leased: Vec<(Receipt, QueueEntry)>,
    /// Messages that the filter rejected. The caller acknowledges them for the group.
    pub skipped: BTreeMap<Subscription, Vec<Range<u64>>>,
    /// When the next lease ends.
    pub next_return_ms: Option<u64>,
    /// The pass ran out of budget, so there may be more to take at once.
    pub unfinished: bool,
    /// The pass ended at a matching message that there was no room for.
    pub left_some: bool,
    pub bytes: u64,
    scanned: usize,
}

struct Lease {
    entry: QueueEntry,
    attempt: u32,
    until_ms: u64,
}

#[derive(Default)]
struct QueueLeases {
    /// Everything below is acknowledged, leased or being skipped.
    next: u64,
    held: HashMap<u64, Lease>,
    by_end: BTreeSet<(u64, u64)>,
}

impl QueueLeases {
    fn hold(&mut self, entry: QueueEntry, attempt: u32, until_ms: u64) {
        self.release(entry.offset);
        self.by_end.insert((until_ms, entry.offset));
        let lease = Lease {
            entry,
            attempt,
            until_ms,
        };
        self.held.insert(entry.offset, lease);
    }

    fn release(&mut self, offset: u64) -> Option<Lease> {
        let lease = self.held.remove(&offset)?;
        self.by_end.remove(&(lease.until_ms, offset));
        Some(lease)
    }
}

/// One pass over one queue.
struct Pass<'a> {
    subscription: Subscription,
    wanted: &'a Wanted<'a>,
    now_ms: u64,
    leases: &'a mut QueueLeases,
    taken: &'a mut Taken,
}

impl Pass<'_> {
    /// Leases or skips a message. Returns false, having done neither, if the pass must end.
    fn offer(&mut self, entry: QueueEntry, attempt: u32) -> bool {
        let (wanted, taken) = (self.wanted, &mut *self.taken);
        if taken.scanned == SCAN_BUDGET {
            taken.unfinished = true;
            return false;
        }
        taken.scanned += 1;
        if !wanted.tag_hashes.is_empty() && !wanted.tag_hashes.contains(&entry.tag_hash) {
            self.leases.release(entry.offset);
            let ranges = taken.skipped.entry(self.subscription).or_default();
            match ranges.last_mut() {
                Some(last) if last.end == entry.offset => last.end += 1,
                _ => ranges.push(entry.offset..entry.offset + 1),
            }
            return true;
        }
        let bytes = taken.bytes + u64::from(entry.bytes);
        let first = taken.leased.is_empty();
        if taken.leased.len() >= wanted.max_messages || (bytes > BATCH_BYTES && !first) {
            taken.left_some = true;
            return false;
        }
        taken.bytes = bytes;
        self.leases
            .hold(entry, attempt, self.now_ms + wanted.invisible_ms.max(1));
        let receipt = Receipt {
            subscription: self.subscription,
            offset: entry.offset,
            attempt,
        };
        taken.leased.push((receipt, entry));
        true
    }

    /// Offers messages whose lease has ended, then new ones. Returns whether the pass may go on.
    fn run<K: Kv>(&mut self, engine: &Engine<K>, retained: Range<u64>) -> io::Result<bool> {
        let progress = engine.progress(self.subscription);
        let is_open = |offset| offset >= retained.start && progress.next_unacked(offset) == offset;
        while let Some(&(until_ms, offset)) = self.leases.by_end.first()
            && until_ms <= self.now_ms
        {
            let Lease { entry, attempt, .. } = self.leases.held[&offset];
            if !is_open(offset) {
                self.leases.release(offset);
            } else if !self.offer(entry, attempt.saturating_add(1)) {
                return Ok(false);
            }
        }

        let Subscription { topic, queue, .. } = self.subscription;
        loop {
            let from = progress.next_unacked(self.leases.next.max(retained.start));
            if from >= retained.end {
                return Ok(true);
            }
            for entry in engine.read_queue(topic, queue, from)? {
                if self.leases.held.len() >= LEASES_PER_QUEUE {
                    return Ok(true);
                }
                let is_new = is_open(entry.offset) && !self.leases.held.contains_key(&entry.offset);
                if is_new && !self.offer(entry, 1) {
                    return Ok(false);
                }
                self.leases.next = entry.offset + 1;
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Leases {
    queues: HashMap<Subscription, QueueLeases>,
    count: usize,
}

impl Leases {
    /// Starts at a random queue, so that no queue waits for another to drain.
    pub fn take<K: Kv>(
        &mut self,
        engine: &Engine<K>,
        wanted: &Wanted<'_>,
        now_ms: u64,
    ) -> io::Result<Taken> {
        let mut taken = Taken::default();
        let queues = engine.topic(wanted.topic).map_or(&[][..], |t| &t.queues);
        let first = fastrand::usize(..queues.len().max(1));
        for number in (first..queues.len()).chain(0..first) {
            let subscription = Subscription {
                topic: wanted.topic,
                group: wanted.group,
                queue: number as u16,
            };
            let go_on = self.edit(subscription, |leases| {
                let mut pass = Pass {
                    subscription,
                    wanted,
                    now_ms,
                    leases,
                    taken: &mut taken,
                };
                let go_on = pass.run(engine, queues[number].start..queues[number].end);
                let next_end = leases.by_end.first().map(|(until_ms, _)| *until_ms);
                taken.next_return_ms = taken.next_return_ms.into_iter().chain(next_end).min();
                go_on
            })?;
            if !go_on {
                break;
            }
        }
        Ok(taken)
    }

    /// Returns whether the queue had been at its limit, so that a poll may be waiting for this.
    pub fn release(&mut self, receipt: Receipt) -> bool {
        self.edit(receipt.subscription, |leases| {
            let was_full = leases.held.len() >= LEASES_PER_QUEUE;
            leases.release(receipt.offset).is_some() && was_full
        })
    }

    /// Moves the end of a lease, or makes it anew after a restart. Returns false if the message
    /// has since gone to someone else.
    pub fn extend(&mut self, receipt: Receipt, entry: QueueEntry, until_ms: u64) -> bool {
        self.edit(receipt.subscription, |leases| {
            let valid = match leases.held.get(&receipt.offset) {
                Some(lease) => lease.attempt == receipt.attempt,
                None => leases.held.len() < LEASES_PER_QUEUE,
            };
            if valid {
                leases.hold(entry, receipt.attempt, until_ms);
            }
            valid
        })
    }

    /// When full, forgets the queues whose leases have all ended, as those of a dead group have.
    /// That loses only their attempt counts.
    pub fn has_room(&mut self, now_ms: u64) -> bool {
        if self.count >= MAX_LEASES {
            self.retain(|_, leases| leases.by_end.last().is_some_and(|end| end.0 > now_ms));
        }
        self.count < MAX_LEASES
    }

    pub fn forget(&mut self, topic: TopicId) {
        self.retain(|subscription, _| subscription.topic != topic);
    }

    fn retain(&mut self, keep: impl Fn(&Subscription, &QueueLeases) -> bool) {
        self.queues
            .retain(|subscription, leases| keep(subscription, leases));
        self.count = self.queues.values().map(|leases| leases.held.len()).sum();
    }

    /// Keeps the count, and drops a queue that holds nothing: its progress says where to go on.
    fn edit<T>(&mut self, id: Subscription, edit: impl FnOnce(&mut QueueLeases) -> T) -> T {
        let leases = self.queues.entry(id).or_default();
        self.count -= leases.held.len();
        let result = edit(leases);
        self.count += leases.held.len();
        if leases.held.is_empty() {
            self.queues.remove(&id);
        }
        result
    }
}
