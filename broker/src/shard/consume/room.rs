//! The budget for messages that have been read for a receive, and have not left the shard yet.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use halfmq_protocol::cluster::Delivery;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

const READ_BYTES: usize = 64 << 20;
/// The largest body with its properties, which is also the largest batch.
const BATCH_BYTES: u32 = (4 << 20) + (64 << 10);
/// Even a receive that would not wait for a message waits this long for room.
const MIN_WAIT: Duration = Duration::from_millis(250);

pub(super) struct ReadBudget(Arc<Semaphore>);

impl Default for ReadBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(READ_BYTES)))
    }
}

impl ReadBudget {
    /// Room for any batch. It comes before the leases, which would run out during the wait.
    pub async fn reserve(&self, deadline: Instant) -> Option<Room> {
        let deadline = deadline.max(Instant::now() + MIN_WAIT);
        let permit = self.0.clone().acquire_many_owned(BATCH_BYTES);
        Some(Room(
            tokio::time::timeout_at(deadline, permit).await.ok()?.ok()?,
        ))
    }
}

pub(super) struct Room(OwnedSemaphorePermit);

impl Room {
    pub fn shrink_to(&mut self, bytes: u64) {
        drop(
            self.0
                .split(self.0.num_permits().saturating_sub(bytes as usize)),
        );
    }

    /// The room is free again once the last body is dropped: when the batch has been encoded.
    pub fn tie_to(self, deliveries: &mut [Delivery]) {
        if let Some(message) = deliveries.last_mut().and_then(|it| it.message.as_mut()) {
            let body = std::mem::take(&mut message.body);
            message.body = Bytes::from_owner(Tied { body, _room: self });
        }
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

    #[tokio::test]
    async fn batches_hold_their_size_until_they_are_dropped() {
        let (budget, mut batches) = (ReadBudget::default(), Vec::new());
        while let Some(mut room) = budget.reserve(Instant::now()).await {
            let mut batch = [Delivery::default()];
            batch[0].message.get_or_insert_default();
            room.shrink_to(1 << 20);
            room.tie_to(&mut batch);
            batches.push(batch);
            assert!(batches.len() <= 60);
        }
        assert_eq!(batches.len(), 60);
        batches.pop();
        let room = tokio::task::unconstrained(budget.reserve(Instant::now()));
        assert!(room.now_or_never().flatten().is_some());
    }
}
