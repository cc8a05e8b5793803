//! Queues: dense offsets that point at records in the log.
//!
//! Entries are packed into pages, so a hundred million messages are under two million rows.

use std::io;

use crate::catalog::{Queue, TopicKind};
use crate::command::{Applied, Envelope, Event, Refusal};
use crate::ids::{Locator, Marks, TopicId};
use crate::keys::{Key, Table, field, inconsistent};
use crate::kv::Kv;
use crate::state::{Engine, Step};
use crate::unfinished::Spot;

/// A page starts at a multiple of this offset, and a read ends with its page.
pub const PAGE_ENTRIES: u64 = 64;
const ENTRY_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueEntry {
    pub offset: u64,
    pub locator: Locator,
    pub visible_ms: u64,
    pub tag_hash: u32,
    pub bytes: u32,
    pub order: u64,
    pub marks: Marks,
}

fn page_key(topic: TopicId, queue: u16, offset: u64) -> Vec<u8> {
    let page = offset / PAGE_ENTRIES;
    Key::of(Table::Pages).u32(topic.0).u16(queue).u64(page).0
}

/// The entries from `from` to the end of its page.
fn read_page(kv: &impl Kv, topic: TopicId, queue: u16, from: u64) -> io::Result<Vec<QueueEntry>> {
    let page = kv.get(&page_key(topic, queue, from))?.unwrap_or_default();
    let slots = page.chunks_exact(ENTRY_BYTES);
    let entries = (from..)
        .zip(slots.skip((from % PAGE_ENTRIES) as usize))
        .map(|(offset, slot)| {
            Ok(QueueEntry {
                offset,
                locator: Locator(u64::from_le_bytes(field(slot, 0)?)),
                visible_ms: u64::from_le_bytes(field(slot, 8)?),
                tag_hash: u32::from_le_bytes(field(slot, 16)?),
                bytes: u32::from_le_bytes(field(slot, 20)?),
                order: u64::from_le_bytes(field(slot, 24)?),
                marks: Marks(u64::from_le_bytes(field(slot, 32)?)),
            })
        })
        .collect::<io::Result<Vec<_>>>()?;
    if entries.is_empty() {
        return Err(inconsistent("a queue page is missing"));
    }
    Ok(entries)
}

impl Queue {
    /// Expires what became visible before `before_ms` in the first page. The queue is not empty.
    pub(crate) fn trim_page(
        &mut self,
        kv: &mut impl Kv,
        (topic, queue): (TopicId, u16),
        before_ms: u64,
    ) -> io::Result<()> {
        let first = self.start;
        let entries = read_page(kv, topic, queue, first)?;
        let expired = entries.partition_point(|entry| entry.visible_ms < before_ms);
        self.start += expired as u64;
        if self.start / PAGE_ENTRIES != first / PAGE_ENTRIES {
            kv.delete(&page_key(topic, queue, first));
        }
        if self.start < self.end {
            self.oldest_ms = read_page(kv, topic, queue, self.start)?[0].visible_ms;
        }
        Ok(())
    }

    /// Deletes the partly filled page that an emptied queue keeps for its next message.
    pub(crate) fn drop_last_page(&self, kv: &mut impl Kv, (topic, queue): (TopicId, u16)) {
        kv.delete(&page_key(topic, queue, self.end));
    }
}

impl<K: Kv> Engine<K> {
    /// Some retained entries, from the first at or after `from`. None means that there are no more.
    pub fn read_queue(&self, topic: TopicId, queue: u16, from: u64) -> io::Result<Vec<QueueEntry>> {
        match self.queue(topic, queue) {
            Some(state) if from.max(state.start) < state.end => {
                read_page(&self.kv, topic, queue, from.max(state.start))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// None if it has expired.
    pub fn queue_entry(&self, topic: TopicId, spot: Spot) -> io::Result<Option<QueueEntry>> {
        let entries = self.read_queue(topic, spot.queue, spot.offset)?;
        Ok(entries.first().copied().filter(|e| e.offset == spot.offset))
    }

    /// The first retained offset that became visible at or after this time, or the queue's end.
    pub fn offset_at(&self, topic: TopicId, queue: u16, time_ms: u64) -> io::Result<u64> {
        let Queue {
            mut start, mut end, ..
        } = self.queue(topic, queue).unwrap_or_default();
        while start < end {
            let middle = start.midpoint(end);
            match read_page(&self.kv, topic, queue, middle)?[0].visible_ms < time_ms {
                true => start = middle + 1,
                false => end = middle,
            }
        }
        Ok(start)
    }

    pub fn queue(&self, topic: TopicId, queue: u16) -> Option<Queue> {
        self.topic(topic)?.queues.get(usize::from(queue)).copied()
    }

    pub(crate) fn send(&mut self, at: Locator, envelope: Envelope) -> Step {
        let kind = match envelope.order {
            0 => TopicKind::Normal,
            _ => TopicKind::Fifo,
        };
        self.admit(envelope, kind)?;
        self.note_arrival(envelope, kind);
        self.enqueue(at, envelope)
    }

    pub(crate) fn admit(&self, envelope: Envelope, kind: TopicKind) -> Result<(), Refusal> {
        let topic = self.topic(envelope.topic).ok_or(Refusal::UnknownTopic)?;
        match envelope.classic {
            true => topic.admit_queue(envelope.queue),
            false => topic.kind.admit(kind),
        }
    }

    /// Makes the record at `locator` visible, at the next offset of its queue.
    pub(crate) fn enqueue(&mut self, locator: Locator, envelope: Envelope) -> Step {
        let now_ms = self.meta.time_ms;
        let topic = self.catalog.edit(envelope.topic)?;
        if topic.ordered_queues != topic.queues.len() as u16 && topic.messages() == 0 {
            topic.ordered_queues = topic.queues.len() as u16;
        }
        let number = topic.queue_for(envelope);
        let queue = &mut topic.queues[usize::from(number)];
        let offset = queue.end;

        let key = page_key(envelope.topic, number, offset);
        let mut entry = [0; ENTRY_BYTES];
        entry[..8].copy_from_slice(&locator.0.to_le_bytes());
        entry[8..16].copy_from_slice(&now_ms.to_le_bytes());
        entry[16..20].copy_from_slice(&envelope.tag_hash.to_le_bytes());
        entry[20..24].copy_from_slice(&envelope.bytes.to_le_bytes());
        entry[24..32].copy_from_slice(&envelope.order.to_le_bytes());
        entry[32..].copy_from_slice(&envelope.marks.0.to_le_bytes());
        let earlier = (offset % PAGE_ENTRIES) as usize;
        if earlier == 0 {
            self.kv.put(key, entry.to_vec());
        } else if self.kv.append(key, &entry)? != (earlier + 1) * ENTRY_BYTES {
            return Err(inconsistent("a queue page has the wrong length").into());
        }

        if queue.start == queue.end {
            queue.oldest_ms = now_ms;
        }
        queue.end += 1;
        let event = Event::Arrived(envelope.topic);
        if self.events.last() != Some(&event) {
            self.events.push(event);
        }
        Ok(Applied::Sent { locator, offset })
    }
}
