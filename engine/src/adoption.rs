//! Taking over a topic from another shard, without bringing back one that was deleted.
//!
//! A topic's creation time tells its lives apart, and a copy keeps the time of its original. A
//! deletion *bars* the name on every shard, up to the latest creation time that any of them has.
//! The same goes for groups.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::catalog::{MAX_TOPICS, TopicKind};
use crate::command::{Applied, Refusal};
use crate::groups::MAX_GROUPS;
use crate::keys::{Key, Table, decode, encode, load_table};
use crate::kv::Kv;
use crate::state::{Engine, Step};

/// Beyond this the oldest goes. A bar matters only until its deletion has reached every shard.
const MAX_BARS: usize = MAX_TOPICS + MAX_GROUPS;

#[derive(Serialize, Deserialize)]
struct Bar {
    through_ms: u64,
    set_ms: u64,
}

pub(crate) struct Bars(BTreeMap<String, Bar>);

fn key(name: &str) -> Vec<u8> {
    Key::of(Table::Bars).bytes(name.as_bytes()).0
}

impl Bars {
    pub fn load(kv: &impl Kv) -> io::Result<Self> {
        let rows = load_table(kv, Table::Bars)?.into_iter();
        let bars =
            rows.map(|(key, row)| Ok((String::from_utf8_lossy(&key[1..]).into(), decode(&row)?)));
        bars.collect::<io::Result<_>>().map(Self)
    }

    /// The earliest creation time that a topic of this name may have.
    pub fn earliest_ms(&self, name: &str) -> u64 {
        let bar = self.0.get(name);
        bar.map_or(0, |bar| bar.through_ms.saturating_add(1))
    }
}

impl<K: Kv> Engine<K> {
    /// Whether a topic of this name and creation time has been deleted.
    pub fn is_barred(&self, name: &str, created_ms: u64) -> bool {
        created_ms < self.bars.earliest_ms(name)
    }

    pub(crate) fn adopt_topic(
        &mut self,
        name: String,
        kind: TopicKind,
        queues: u16,
        created_ms: u64,
    ) -> Step {
        if let Some(topic) = self.topic_named(&name) {
            return Ok(Applied::Topic(topic.id));
        }
        if self.is_barred(&name, created_ms) {
            return Err(Refusal::UnknownTopic.into());
        }
        let created = self.create_topic(name, kind, queues, false)?;
        if let Applied::Topic(id) = created {
            self.catalog.edit(id)?.created_ms = created_ms;
        }
        Ok(created)
    }

    pub(crate) fn bar(&mut self, name: String, through_ms: u64) -> Step {
        let bars = &mut self.bars.0;
        let earlier_ms = bars.remove(&name).map_or(0, |bar| bar.through_ms);
        if bars.len() >= MAX_BARS
            && let Some((oldest, _)) = bars.iter().min_by_key(|(_, bar)| bar.set_ms)
        {
            let oldest = oldest.clone();
            self.kv.delete(&key(&oldest));
            bars.remove(&oldest);
        }
        let bar = Bar {
            through_ms: through_ms.max(earlier_ms),
            set_ms: self.meta.time_ms,
        };
        self.kv.put(key(&name), encode(&bar));
        bars.insert(name, bar);
        Ok(Applied::Done)
    }
}
