//! The two orders in which unsettled transactions are kept: lanes for checks, listings for people.
//!
//! No deadline is stored. All transactions in one lane wait equally long after their last event,
//! whatever the policy, so ordering a lane by that event orders it by deadline, and editing a
//! policy rewrites nothing.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::catalog::Topic;
use crate::command::Refusal;
use crate::ids::{Locator, TopicId};
use crate::keys::{Key, Table};
use crate::kv::Kv;
use crate::run::Position;
use crate::state::Engine;
use crate::transactions::Transaction;

/// What an unsettled transaction is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Its first check, `timeout` after it was sent.
    Sent,
    /// A check at a set time: its own first-check delay has to pass, or it was resumed.
    DueAt,
    /// What follows this many checks, `interval` after the last.
    Checked(u16),
    Parked,
    Conflicted,
}

/// A transaction's position in its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub transaction: Locator,
    pub stage: Stage,
    /// When its wait began, or for [`Stage::DueAt`] when it ends.
    pub since_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    pub topic: TopicId,
    pub producer_group: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listed {
    Pending = 0,
    Parked = 1,
    Conflicted = 2,
}

impl Listed {
    pub const ALL: [Self; 3] = [Self::Pending, Self::Parked, Self::Conflicted];
}

/// A producer group's unsettled transactions on one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupBacklog {
    /// Empty for gRPC producers.
    pub producer_group: String,
    /// Indexed by [`Listed`].
    pub counts: [u64; 3],
}

fn group_prefix(topic: TopicId, producer_group: &str) -> Key {
    let key = Key::of(Table::PendingByGroup).u32(topic.0);
    let key = key.u16(producer_group.len() as u16);
    key.bytes(producer_group.as_bytes())
}

fn lane_prefix(topic: TopicId, producer_group: &str, stage: Stage) -> Key {
    let (kind, checks) = match stage {
        Stage::Sent => (0, 0),
        Stage::DueAt => (1, 0),
        Stage::Checked(checks) => (2, checks),
        Stage::Parked => (3, 0),
        Stage::Conflicted => (4, 0),
    };
    let key = Key::of(Table::Lanes).u32(topic.0);
    let key = key.u16(producer_group.len() as u16);
    let key = key.bytes(producer_group.as_bytes());
    key.bytes(&[kind]).u16(checks)
}

fn listing_prefix(topic: TopicId, state: Listed) -> Key {
    Key::of(Table::Listings).u32(topic.0).bytes(&[state as u8])
}

impl Topic {
    /// Those that are not empty, by producer group and stage.
    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.lanes.keys().map(|(producer_group, stage)| Lane {
            topic: self.id,
            producer_group: producer_group.clone(),
            stage: *stage,
        })
    }
}

impl<K: Kv> Engine<K> {
    /// The lanes that are not empty.
    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.topics().flat_map(Topic::lanes)
    }

    /// The topics in which a transaction has entered a lane since the last call.
    pub fn take_rescheduled(&mut self) -> BTreeSet<TopicId> {
        std::mem::take(&mut self.catalog.rescheduled)
    }

    /// A time that no place in the lane is before. It is at most `until_ms` only if a place is.
    pub fn earliest_ms(&mut self, lane: &Lane, until_ms: u64) -> io::Result<Option<u64>> {
        let topic = self.catalog.topics.get_mut(&lane.topic);
        let key = (lane.producer_group.clone(), lane.stage);
        let Some(run) = topic.and_then(|topic| topic.lanes.get_mut(&key)) else {
            return Ok(None);
        };
        let prefix = lane_prefix(lane.topic, &lane.producer_group, lane.stage);
        if lane.stage == Stage::DueAt {
            return run.next_ms(&self.kv, prefix, until_ms);
        }
        // The other lanes grow only at their ends, so finding the head steps over no deleted row
        // twice. It is not even read while the run knows that it is later.
        match run.next_ms(&self.kv, prefix.clone(), 0)? {
            Some(bound_ms) if bound_ms <= until_ms => {
                let head = run.scan(&self.kv, prefix, (Position::default(), u64::MAX), 1)?;
                Ok(head.first().map(|(since_ms, _)| *since_ms))
            }
            bound_ms => Ok(bound_ms),
        }
    }

    /// The first `limit` places of a lane whose time is at most `until_ms`, earliest first.
    pub fn waiting(&mut self, lane: &Lane, until_ms: u64, limit: usize) -> io::Result<Vec<Place>> {
        let topic = self.catalog.topics.get_mut(&lane.topic);
        let key = (lane.producer_group.clone(), lane.stage);
        let Some(run) = topic.and_then(|topic| topic.lanes.get_mut(&key)) else {
            return Ok(Vec::new());
        };
        let prefix = lane_prefix(lane.topic, &lane.producer_group, lane.stage);
        let found = run.scan(&self.kv, prefix, (Position::default(), until_ms), limit)?;
        let place = |(since_ms, transaction)| Place {
            transaction: Locator(transaction),
            stage: lane.stage,
            since_ms,
        };
        Ok(found.into_iter().map(place).collect())
    }

    /// A topic's transactions in one state, oldest first, from `from` on. The time is when the
    /// half was stored, or for a conflicted one when the conflict began.
    pub fn list(
        &mut self,
        topic: TopicId,
        state: Listed,
        from: (u64, Locator),
        limit: usize,
    ) -> io::Result<Vec<(u64, Locator)>> {
        let Some(entry) = self.catalog.topics.get_mut(&topic) else {
            return Ok(Vec::new());
        };
        let run = &mut entry.listings[state as usize];
        let range = ((from.0, from.1.0), u64::MAX);
        let found = run.scan(&self.kv, listing_prefix(topic, state), range, limit)?;
        Ok(found.iter().map(|at| (at.0, Locator(at.1))).collect())
    }

    /// When the topic's oldest pending half was stored.
    pub fn oldest_pending_ms(&mut self, topic: TopicId) -> io::Result<Option<u64>> {
        let first = self.list(topic, Listed::Pending, (0, Locator(0)), 1)?;
        Ok(first.first().map(|(stored_ms, _)| *stored_ms))
    }

    /// By name, and only groups that have any.
    pub fn backlog_by_group(&self, topic: TopicId) -> Vec<GroupBacklog> {
        let mut groups = Vec::<GroupBacklog>::new();
        for ((group, stage), run) in self.topic(topic).into_iter().flat_map(|it| &it.lanes) {
            let state = match stage {
                Stage::Sent | Stage::DueAt | Stage::Checked(_) => Listed::Pending,
                Stage::Parked => Listed::Parked,
                Stage::Conflicted => Listed::Conflicted,
            };
            let backlog = match groups.last_mut().filter(|it| it.producer_group == *group) {
                Some(backlog) => backlog,
                None => groups.push_mut(GroupBacklog {
                    producer_group: group.clone(),
                    ..GroupBacklog::default()
                }),
            };
            backlog.counts[state as usize] += run.count;
        }
        groups
    }

    /// When a classic producer group's oldest pending half on the topic was stored.
    pub fn oldest_pending_ms_of(
        &mut self,
        topic: TopicId,
        producer_group: &str,
    ) -> io::Result<Option<u64>> {
        let entry = self.catalog.topics.get_mut(&topic);
        let Some(run) = entry.and_then(|it| it.pending_by_group.get_mut(producer_group)) else {
            return Ok(None);
        };
        let prefix = group_prefix(topic, producer_group);
        let first = run.scan(&self.kv, prefix, (Position::default(), u64::MAX), 1)?;
        Ok(first.first().map(|(stored_ms, _)| *stored_ms))
    }

    /// Moves a transaction from the lane and listing of `old` to those of `new`.
    pub(crate) fn reschedule(
        &mut self,
        id: Locator,
        old: Option<&Transaction>,
        new: &Transaction,
    ) -> Result<(), Refusal> {
        let (topic, kv) = (self.catalog.edit(new.topic())?, &mut self.kv);
        if let Some(old) = old
            && let Some(place) = old.place(id)
        {
            let key = (old.producer_group().to_owned(), place.stage);
            let prefix = lane_prefix(topic.id, &key.0, key.1);
            let run = topic.lanes.get_mut(&key).expect("its lane is not empty");
            run.remove(kv, prefix, (place.since_ms, id.0));
            if run.count == 0 {
                topic.lanes.remove(&key);
            }
        }
        if let Some(place) = new.place(id) {
            let key = (new.producer_group().to_owned(), place.stage);
            let prefix = lane_prefix(topic.id, &key.0, key.1);
            let run = topic.lanes.entry(key).or_default();
            run.add(kv, prefix, (place.since_ms, id.0));
        }

        let (before, after) = (old.and_then(Transaction::listing), new.listing());
        if before != after {
            if let Some((state, time_ms)) = before {
                let prefix = listing_prefix(topic.id, state);
                topic.listings[state as usize].remove(kv, prefix, (time_ms, id.0));
            }
            if let Some((state, time_ms)) = after {
                let prefix = listing_prefix(topic.id, state);
                topic.listings[state as usize].add(kv, prefix, (time_ms, id.0));
            }
        }

        let (was, is) = (old.and_then(Transaction::pending), new.pending());
        if let Some(half) = was.xor(is).filter(|half| !half.producer_group.is_empty()) {
            let (group, position) = (&half.producer_group, (half.stored_ms, id.0));
            let run = topic.pending_by_group.entry(group.clone()).or_default();
            match is {
                Some(_) => run.add(kv, group_prefix(topic.id, group), position),
                None => run.remove(kv, group_prefix(topic.id, group), position),
            }
            if run.count == 0 {
                topic.pending_by_group.remove(group);
            }
        }
        if new.place(id).is_some() {
            self.catalog.rescheduled.insert(new.topic());
        }
        Ok(())
    }
}
