//! How far each consumer group has come in each topic.
//!
//! A group has a cursor in each queue. It has not come to the messages from there on, and has
//! finished with those before it, except the ones that have an [`Unfinished`](crate::Unfinished)
//! row. Those rows are on disk, so neither retries nor a stuck message group are limited by memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::catalog::{Queue, Reader};
use crate::command::{Applied, Event, Refusal};
use crate::ids::{GroupId, TopicId};
use crate::keys::{Key, Table, decode, encode, field, load_table};
use crate::kv::Kv;
use crate::run::Run;
use crate::state::{Engine, Step};

const MAX_SUBSCRIPTIONS: usize = 65_536;

/// One group's view of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: TopicId,
    pub group: GroupId,
}

/// Names a subscription's rows, and is never reused. A reset takes a new one and a deletion none,
/// so both are done at once, and leave the old rows to cuts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    pub(crate) fn prefix(self) -> Key {
        Key::of(Table::Unfinished).u64(self.0)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub epoch: Epoch,
    /// By queue. One that is missing is 0.
    cursors: Vec<u64>,
    pub unfinished: u64,
    /// The unfinished messages that have been delivered.
    pub in_flight: u64,
    /// The unfinished messages by when they are due, except those that wait for another.
    pub(crate) due: Run,
}

impl Progress {
    /// The first retained offset that the group has not come to.
    pub fn cursor(&self, number: u16, queue: &Queue) -> u64 {
        let cursor = self.cursors.get(usize::from(number));
        cursor.map_or(queue.start, |cursor| queue.start.max(*cursor))
    }

    pub(crate) fn set_cursor(&mut self, queue: u16, offset: u64) {
        let queue = usize::from(queue);
        self.cursors.resize(self.cursors.len().max(queue + 1), 0);
        self.cursors[queue] = offset;
    }

    /// The retained messages that the group has not finished with.
    pub fn lag(&self, queues: &[Queue]) -> u64 {
        let ahead = (0..).zip(queues).map(|(n, q)| q.end - self.cursor(n, q));
        ahead.sum::<u64>() + self.unfinished
    }
}

#[derive(Default)]
pub(crate) struct ProgressTable {
    rows: BTreeMap<Subscription, Progress>,
    changed: BTreeSet<Subscription>,
}

impl ProgressTable {
    pub fn load(kv: &impl Kv) -> io::Result<Self> {
        let mut table = Self::default();
        for (key, row) in load_table(kv, Table::Progress)? {
            let subscription = Subscription {
                topic: TopicId(u32::from_be_bytes(field(&key, 1)?)),
                group: GroupId(u32::from_be_bytes(field(&key, 5)?)),
            };
            table.rows.insert(subscription, decode(&row)?);
        }
        Ok(table)
    }

    pub fn flush(&mut self, kv: &mut impl Kv) {
        for id in std::mem::take(&mut self.changed) {
            let key = Key::of(Table::Progress).u32(id.topic.0).u32(id.group.0).0;
            match self.rows.get(&id) {
                Some(progress) => kv.put(key, encode(progress)),
                None => kv.delete(&key),
            }
        }
    }

    pub fn edit(&mut self, subscription: Subscription) -> Result<&mut Progress, Refusal> {
        let progress = self.rows.get_mut(&subscription).ok_or(Refusal::Finished)?;
        self.changed.insert(subscription);
        Ok(progress)
    }

    /// For scans, which change nothing that is stored.
    pub fn scannable(&mut self, subscription: Subscription) -> Option<&mut Progress> {
        self.rows.get_mut(&subscription)
    }
}

impl<K: Kv> Engine<K> {
    /// None until the group has subscribed.
    pub fn progress(&self, subscription: Subscription) -> Option<&Progress> {
        self.progress.rows.get(&subscription)
    }

    /// A new subscription starts at the earliest retained message.
    pub(crate) fn subscribe(&mut self, subscription: Subscription) -> Step {
        let Subscription { topic, group } = subscription;
        self.group(group).ok_or(Refusal::UnknownGroup)?;
        let topic = self.catalog.edit(topic)?;
        if self.progress.rows.contains_key(&subscription) {
            return Ok(Applied::Done);
        }
        if self.progress.rows.len() >= MAX_SUBSCRIPTIONS {
            let (what, limit) = ("pairs of group and topic", MAX_SUBSCRIPTIONS);
            return Err(Refusal::Limit { what, limit }.into());
        }
        topic.readers.push(Reader {
            group,
            expired_unread: 0,
        });
        self.start_epoch(subscription, Vec::new());
        Ok(Applied::Done)
    }

    pub(crate) fn reset(&mut self, subscription: Subscription, to_ms: u64) -> Step {
        self.subscribe(subscription)?;
        let queues = self.catalog.edit(subscription.topic)?.queues.len() as u16;
        let cursors = (0..queues).map(|queue| self.offset_at(subscription.topic, queue, to_ms));
        let cursors = cursors.collect::<io::Result<_>>()?;
        self.start_epoch(subscription, cursors);
        self.events.push(Event::Rescheduled(subscription));
        Ok(Applied::Done)
    }

    pub(crate) fn unsubscribe(&mut self, which: impl Fn(&Subscription) -> bool) {
        let ended = Vec::from_iter(self.progress.rows.extract_if(.., |id, _| which(id)));
        for (subscription, progress) in ended {
            if let Ok(topic) = self.catalog.edit(subscription.topic) {
                topic.readers.retain(|it| it.group != subscription.group);
            }
            self.progress.changed.insert(subscription);
            self.events.push(Event::Rescheduled(subscription));
            self.retire(progress);
        }
    }

    fn start_epoch(&mut self, subscription: Subscription, cursors: Vec<u64>) {
        self.meta.last_epoch.0 += 1;
        let progress = Progress {
            epoch: self.meta.last_epoch,
            cursors,
            ..Progress::default()
        };
        self.progress.changed.insert(subscription);
        if let Some(old) = self.progress.rows.insert(subscription, progress) {
            self.retire(old);
        }
    }

    fn retire(&mut self, progress: Progress) {
        if progress.unfinished > 0 {
            let key = Key::of(Table::Retired).u64(progress.epoch.0);
            self.kv.put(key.0, progress.epoch.prefix().0);
            self.meta.retired += 1;
        }
    }

    /// Deletes the rows of ended epochs, as far as the budget goes.
    pub(crate) fn sweep_retired(&mut self, budget: &mut usize) -> io::Result<()> {
        let table = Table::Retired as u8;
        let limit = (self.meta.retired as usize).min(*budget);
        for (key, from) in self.kv.scan(&[table], &[table + 1], limit)? {
            let next_epoch = Epoch(u64::from_be_bytes(field(&key, 1)?) + 1);
            let mut rows = self.kv.scan(&from, &next_epoch.prefix().0, *budget + 1)?;
            let rest = rows.split_off(rows.len().min(*budget));
            *budget -= rows.len();
            rows.iter().for_each(|(key, _)| self.kv.delete(key));
            if let Some((from, _)) = rest.into_iter().next() {
                self.kv.put(key, from);
                break;
            }
            self.kv.delete(&key);
            self.meta.retired -= 1;
        }
        Ok(())
    }
}
