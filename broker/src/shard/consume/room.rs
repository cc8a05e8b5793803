//! The budget for messages that have been read for a receive, and have not left the shard yet.

use std::sync::Arc;

use bytes::Bytes;
use halfmq_protocol::record::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const READ_BYTES: usize = 64 << 20;
/// The largest body with its properties.
const MESSAGE_BYTES: u32 = (4 << 20) + (64 << 10);

pub(super) struct ReadBudget(Arc<Semaphore>);

impl Default for ReadBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(READ_BYTES)))
    }
}

impl ReadBudget {
    pub fn try_reserve(&self, bytes: u32) -> Option<Room> {
        let permit = self
            .0
            .clone()
            .try_acquire_many_owned(bytes.min(MESSAGE_BYTES));
        permit.ok().map(|_permit| Room { _permit })
    }

    /// Resolves once any message would fit. Meanwhile smaller ones cannot take the room away.
    pub async fn room(&self) {
        drop(self.0.acquire_many(MESSAGE_BYTES).await);
    }
}

pub(super) struct Room {
    _permit: OwnedSemaphorePermit,
}

impl Room {
    /// The room is free again once the body is dropped: when it has been encoded.
    pub fn tie_to(self, message: &mut Message) {
        let body = std::mem::take(&mut message.body);
        message.body = Bytes::from_owner(Tied { body, _room: self });
    }
}

struct Tied {
    body: Bytes,
    _room: Room,
}

impl AsRef<[u8]> for Tied {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn messages_hold_their_size_until_they_are_dropped() {
        let (budget, mut messages) = (ReadBudget::default(), Vec::new());
        while let Some(room) = budget.try_reserve(1 << 20) {
            room.tie_to(messages.push_mut(Message::default()));
            assert!(messages.len() <= 64);
        }
        assert_eq!(messages.len(), 64);
        messages.truncate(60);
        assert!(budget.room().now_or_never().is_none());
        messages.pop();
        assert!(budget.room().now_or_never().is_some());
    }
}
