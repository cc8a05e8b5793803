//! A gRPC producer's message, on its way to the shard that should have it.

use std::time::Duration;

use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Failure, Fault, SendRequest, Sent};
use tokio::time::Instant;

use super::{LIVENESS_TICK, Placement, Shards};

/// The engine takes a half for a re-send for this long.
const RESEND_WINDOW: Duration = Duration::from_secs(60);
/// With less, a last attempt could end without saying whether the message was stored.
const MIN_PATIENCE: Duration = Duration::from_millis(500);

impl Shards {
    /// `hash` is of the message's id.
    pub(crate) async fn send(
        &self,
        send: Box<SendRequest>,
        hash: u64,
        patience: Duration,
    ) -> Result<Sent, Failure> {
        let (placement, deadline) = (self.placement(), Instant::now() + patience);
        let left = || deadline.saturating_duration_since(Instant::now());
        let group = send.message.as_ref().map_or("", |it| &it.message_group);
        let shard = if !group.is_empty() {
            match placement.settled_home_of_group(group) {
                Some(home) => home,
                None => return Box::pin(self.send_in_order(&send, group, deadline)).await,
            }
        } else if send.half {
            // A client's retry must not open a second transaction on another shard.
            if let Some(other) = self.other_home(placement, hash)
                && let Some(sent) = Box::pin(self.resend(other, &send, left())).await?
            {
                return Ok(sent);
            }
            placement.home_of(hash)
        } else {
            self.home_or_live(placement, hash)
        };
        self.call_supplied(shard, Kind::Send(send), left()).await
    }

    /// Waits out a move, which the shards and this node do not all see end at one moment.
    async fn send_in_order(
        &self,
        send: &SendRequest,
        group: &str,
        deadline: Instant,
    ) -> Result<Sent, Failure> {
        loop {
            if let Some(home) = self.placement().home_of_group(group) {
                let patience = deadline.saturating_duration_since(Instant::now());
                let sent = self.call_supplied(home, Kind::Send(Box::new(send.clone())), patience);
                match sent.await {
                    Err(failure) if failure == Failure::group_moves() => {}
                    done => return done,
                }
            }
            if Instant::now() + MIN_PATIENCE >= deadline {
                return Err(Failure::group_moves());
            }
            tokio::time::sleep(LIVENESS_TICK).await;
        }
    }

    /// Where an earlier attempt may have gone, because the number of shards is changing or just has.
    fn other_home(&self, placement: Placement, hash: u64) -> Option<u32> {
        let other = placement.other_home_of(hash)?;
        let (seen, since) = &mut *self.noticed.lock();
        if std::mem::replace(seen, placement) != placement {
            *since = Some(Instant::now());
        }
        let is_recent = since.is_some_and(|since| since.elapsed() < RESEND_WINDOW);
        // One that is not up yet, or is gone, must not fail the sends that belong elsewhere.
        ((placement.is_changing() || is_recent) && self.live().contains(&other)).then_some(other)
    }

    async fn resend(
        &self,
        shard: u32,
        half: &SendRequest,
        patience: Duration,
    ) -> Result<Option<Sent>, Failure> {
        let again = Kind::Send(Box::new(SendRequest {
            only_as_resend: true,
            ..half.clone()
        }));
        let sent = tokio::select! {
            biased;
            sent = self.call(shard, again, patience) => sent,
            () = self.left_behind(shard) => return Ok(None),
        };
        match sent {
            Err(no) if matches!(no.fault(), Fault::UnknownTransaction | Fault::UnknownTopic) => {
                Ok(None)
            }
            sent => sent.map(Some),
        }
    }

    /// For a message that may go elsewhere while its home is down.
    fn home_or_live(&self, placement: Placement, hash: u64) -> u32 {
        let home = placement.home_of(hash);
        if placement.open() == 1 {
            return home;
        }
        let mut live = self.live();
        live.retain(|shard| *shard < placement.open());
        if live.is_empty() || live.contains(&home) {
            return home;
        }
        live[hash as usize % live.len()]
    }
}
