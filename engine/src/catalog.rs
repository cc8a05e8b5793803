//! Topics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::activity::Activity;
use crate::command::{Applied, Envelope, Refusal};
use crate::ids::{GroupId, TopicId};
use crate::keys::{Key, Table, decode, encode, load_table};
use crate::kv::Kv;
use crate::run::Run;
use crate::schedule::{Listed, Stage};
use crate::state::{Engine, Step};

pub const MAX_TOPICS: usize = 16_384;
pub const MAX_QUEUES: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicKind {
    Any,
    Normal,
    Transaction,
    Fifo,
    Delay,
}

impl TopicKind {
    /// Refuses a message of a kind that a topic of this kind does not take.
    pub fn admit(self, message: TopicKind) -> Result<(), Refusal> {
        if self == Self::Any || self == message {
            Ok(())
        } else {
            Err(Refusal::WrongKind(self))
        }
    }
}

impl fmt::Display for TopicKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::Normal => "normal",
            Self::Transaction => "transaction",
            Self::Fifo => "fifo",
            Self::Delay => "delay",
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub kind: TopicKind,
    /// Later than that of any deleted topic of this name, whatever the shards' clocks say.
    pub created_ms: u64,
    pub queues: Vec<Queue>,
    pub totals: Totals,
    #[serde(skip)]
    pub activity: Activity,
    /// In the order in which they first consumed.
    pub readers: Vec<Reader>,
    /// A deleted topic has no name any more, and stays only until cuts have emptied its queues.
    pub(crate) deleted: bool,
    /// Indexed by [`Listed`].
    pub(crate) listings: [Run; 3],
    /// The lanes that are not empty, by producer group and stage.
    pub(crate) lanes: BTreeMap<(String, Stage), Run>,
    /// The pending halves of each classic producer group that has any, oldest first.
    pub(crate) pending_by_group: BTreeMap<String, Run>,
    pub(crate) timers: Run,
    /// How many of the queues take FIFO messages. It follows their number only while they are all
    /// empty, so that a message group is never in two of them.
    pub(crate) ordered_queues: u16,
    /// In a topic of dead letters, which has one queue: all before this offset have been redriven.
    pub(crate) redriven: u64,
}

impl Topic {
    pub fn count(&self, state: Listed) -> u64 {
        self.listings[state as usize].count
    }

    pub fn admit_queue(&self, number: u16) -> Result<(), Refusal> {
        let count = self.queues.len() as u16;
        (number < count)
            .then_some(())
            .ok_or(Refusal::UnknownQueue(count))
    }

    /// Where a message goes now. An earlier one may have gone elsewhere, if queues were added since.
    pub fn queue_for(&self, envelope: Envelope) -> u16 {
        match envelope.order {
            order if order == 0 || envelope.classic => envelope.queue % self.queues.len() as u16,
            order => (order % u64::from(self.ordered_queues.max(1))) as u16,
        }
    }

    /// Delayed messages that are not due yet.
    pub fn delayed(&self) -> u64 {
        self.timers.count
    }

    /// The offsets of the retained dead letters that have not been redriven.
    pub fn not_redriven(&self) -> Range<u64> {
        self.redriven.max(self.queues[0].start)..self.queues[0].end
    }

    /// Visible messages that are still retained.
    pub fn messages(&self) -> u64 {
        self.queues.iter().map(|q| q.end - q.start).sum()
    }
}

/// Holds the offsets `start..end`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    pub start: u64,
    pub end: u64,
    /// When the message at `start` became visible.
    pub oldest_ms: u64,
}

/// A group that consumes a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    pub group: GroupId,
    /// The messages that cuts have since deleted before the group had finished with them.
    pub expired_unread: u64,
}

/// Counts over the topic's whole life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub committed: u64,
    pub rolled_back: u64,
    pub discarded: u64,
    pub expired: u64,
    pub checks: u64,
    pub contradictions: u64,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub topics: BTreeMap<TopicId, Topic>,
    topic_ids: HashMap<String, TopicId>,
    changed: BTreeSet<TopicId>,
    /// See [`Engine::take_rescheduled`].
    pub rescheduled: BTreeSet<TopicId>,
}

impl Catalog {
    pub fn load(kv: &impl Kv) -> io::Result<Self> {
        let mut catalog = Self::default();
        for (_, row) in load_table(kv, Table::Topics)? {
            let topic: Topic = decode(&row)?;
            if !topic.deleted {
                catalog.topic_ids.insert(topic.name.clone(), topic.id);
            }
            catalog.topics.insert(topic.id, topic);
        }
        Ok(catalog)
    }

    pub fn flush(&mut self, kv: &mut impl Kv) {
        for id in std::mem::take(&mut self.changed) {
            let key = Key::of(Table::Topics).u32(id.0).0;
            match self.topics.get(&id) {
                Some(topic) => kv.put(key, encode(topic)),
                None => kv.delete(&key),
            }
        }
    }

    /// A live topic, to be changed.
    pub fn edit(&mut self, id: TopicId) -> Result<&mut Topic, Refusal> {
        let topic = self.edit_even_if_deleted(id);
        topic.filter(|t| !t.deleted).ok_or(Refusal::UnknownTopic)
    }

    pub fn edit_even_if_deleted(&mut self, id: TopicId) -> Option<&mut Topic> {
        let topic = self.topics.get_mut(&id)?;
        self.changed.insert(id);
        Some(topic)
    }
}

impl<K: Kv> Engine<K> {
    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.catalog.topics.get(&id).filter(|topic| !topic.deleted)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.catalog.topic_ids.get(name)?)
    }

    /// In the order of their creation.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.catalog.topics.values().filter(|topic| !topic.deleted)
    }

    pub(crate) fn create_topic(
        &mut self,
        name: String,
        kind: TopicKind,
        queues: u16,
        update: bool,
    ) -> Step {
        let existing = self.topic_named(&name);
        let existing = existing.map(|topic| (topic.id, topic.kind, topic.queues.len() as u16));
        if let Some((_, old_kind, old_queues)) = existing
            && !update
            && (old_kind, old_queues) != (kind, queues)
        {
            let (kind, queues) = (old_kind, old_queues);
            return Err(Refusal::TopicDiffers { kind, queues }.into());
        }
        let (min, max) = (existing.map_or(1, |(_, _, queues)| queues), MAX_QUEUES);
        if !(min..=max).contains(&queues) {
            return Err(Refusal::QueueCount { min, max }.into());
        }
        let id = match existing {
            Some((id, ..)) => id,
            None => self.add_topic(name)?,
        };
        let topic = self.catalog.edit(id)?;
        topic.kind = kind;
        topic.queues.resize(queues.into(), Queue::default());
        Ok(Applied::Topic(id))
    }

    fn add_topic(&mut self, name: String) -> Result<TopicId, Refusal> {
        let id = TopicId(self.next_id("topics", self.catalog.topic_ids.len(), MAX_TOPICS)?);
        self.catalog.topic_ids.insert(name.clone(), id);
        let topic = Topic {
            id,
            created_ms: self.meta.time_ms.max(self.bars.earliest_ms(&name)),
            name,
            kind: TopicKind::Any,
            queues: Vec::new(),
            totals: Totals::default(),
            activity: Activity::default(),
            readers: Vec::new(),
            deleted: false,
            listings: Default::default(),
            lanes: BTreeMap::new(),
            pending_by_group: BTreeMap::new(),
            timers: Run::default(),
            ordered_queues: 0,
            redriven: 0,
        };
        self.catalog.topics.insert(id, topic);
        Ok(id)
    }

    pub(crate) fn delete_topic(&mut self, id: TopicId) -> Step {
        let topic = self.catalog.edit(id)?;
        let unsettled = topic.listings.iter().map(|run| run.count).sum();
        if unsettled > 0 {
            return Err(Refusal::TopicBusy(unsettled).into());
        }
        topic.deleted = true;
        let name = std::mem::take(&mut topic.name);
        self.catalog.topic_ids.remove(&name);
        self.catalog.rescheduled.remove(&id);
        self.unsubscribe(|subscription| subscription.topic == id);
        Ok(Applied::Done)
    }

    pub(crate) fn next_id(
        &mut self,
        what: &'static str,
        count: usize,
        limit: usize,
    ) -> Result<u32, Refusal> {
        let id = self.meta.last_id.checked_add(1).filter(|_| count < limit);
        self.meta.last_id = id.ok_or(Refusal::Limit { what, limit })?;
        Ok(self.meta.last_id)
    }
}
