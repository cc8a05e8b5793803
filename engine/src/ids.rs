//! Identifiers and the hashes that stand in for text. The hashes are part of the disk format.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// Where a record is in the log: 47 bits of entry index and 16 of position within the entry.
/// It is the same on every replica and never changes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Locator(pub u64);

impl Locator {
    pub fn new(index: u64, ordinal: u16) -> Self {
        Self(index << 16 | u64::from(ordinal))
    }

    pub fn index(self) -> u64 {
        self.0 >> 16
    }

    pub fn ordinal(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index(), self.ordinal())
    }
}

/// Never reused, so a topic created again under an old name inherits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u32);

pub fn id_hash(message_id: &str) -> u64 {
    xxh3_64(message_id.as_bytes())
}

pub fn body_hash(body: &[u8]) -> u128 {
    xxh3_128(body)
}

/// Lets a filter skip most messages unread. A match must still be confirmed on the tag itself.
pub fn tag_hash(tag: &str) -> u32 {
    xxh3_64(tag.as_bytes()) as u32
}
