//! Identifiers and the hashes that stand in for text. The hashes are part of the disk format.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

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
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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

/// 0 for no message group. It is seeded, so as not to follow the hash that chose the shard.
pub fn order_hash(message_group: &str) -> u64 {
    match message_group {
        "" => 0,
        group => xxh3_64_with_seed(group.as_bytes(), 1).max(1),
    }
}

/// A Bloom filter of a message's id and keys, which lets a lookup skip most messages unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(#[serde(with = "postcard::fixint::le")] pub u64);

impl Marks {
    const BITS_PER_TEXT: u64 = 6;

    pub fn of(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let hashes = texts.into_iter().map(|it| xxh3_64(it.as_ref().as_bytes()));
        let bits = |hash: u64| (0..Self::BITS_PER_TEXT).map(move |n| 1 << (hash >> (6 * n) & 63));
        Self(hashes.flat_map(bits).fold(0, |marks, bit| marks | bit))
    }

    pub fn may_hold(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}
