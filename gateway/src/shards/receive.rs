//! One receive, served from whichever shard has messages.
//!
//! Many shards are *looked* at, which leases nothing, and one at a time is *taken* from. So no
//! answer that holds messages is ever thrown away for another.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{FuturesOrdered, FuturesUnordered};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Failure, Fault, ReceiveRequest, Received};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Shards;

/// How long a shard may be silent before it loses its turn to one that has messages.
const TURN: Duration = Duration::from_millis(250);
/// How long an empty result waits for a silent shard, once another has answered.
const STRAGGLER_GRACE: Duration = Duration::from_secs(1);
/// The pause before a shard is asked again after it broke off a look, as a deposed leader does.
const RETRY: Duration = Duration::from_millis(100);

impl Shards {
    pub(crate) async fn receive(
        &self,
        request: ReceiveRequest,
        patience: Duration,
    ) -> Result<Received, Failure> {
        if self.count() == 1 {
            return self
                .call_supplied(0, Kind::Receive(request), patience)
                .await;
        }
        let now = Instant::now();
        let poll = Poll {
            shards: self,
            end: now + Duration::from_millis(request.wait_ms.into()),
            deadline: now + patience,
            request,
        };
        Box::pin(async {
            match poll.take_in_turn().await {
                Some(received) => Ok(received),
                None => poll.take_first_arrival().await,
            }
        })
        .await
    }
}

struct Poll<'a> {
    shards: &'a Shards,
    request: ReceiveRequest,
    /// When the poll time is over.
    end: Instant,
    /// When the caller must have its answer.
    deadline: Instant,
}

impl Poll<'_> {
    /// Serves a backlog. The order is drawn by lot, as the fastest shard would otherwise always win.
    async fn take_in_turn(&self) -> Option<Received> {
        let mut order = self.shards.live();
        fastrand::shuffle(&mut order);
        let limit = self.deadline.min(Instant::now() + TURN);
        let look = async |shard| (shard, self.ask(shard, 0, Duration::ZERO, limit).await);
        let mut looks = FuturesOrdered::from_iter(order.into_iter().map(&look));
        while let Some((shard, look)) = looks.next().await {
            if look.is_ok_and(|look| look.available)
                && let Ok(Some(received)) = self.take(shard).await
            {
                return Some(received);
            }
        }
        None
    }

    /// Also watches the shards that are away, whose links hold the look until they are back.
    /// With nothing to deliver, it fails if a shard refused, or if all were away.
    async fn take_first_arrival(&self) -> Result<Received, Failure> {
        let watch = |shard| self.watch(shard);
        let mut watches = FuturesUnordered::from_iter((0..self.shards.count()).map(watch));
        let (mut served, mut failures) = (false, Vec::new());
        let mut limit = self.deadline + STRAGGLER_GRACE;
        while let Ok(Some((shard, seen))) = timeout_at(limit, watches.next()).await {
            match seen {
                Some(Ok(true)) => match self.take(shard).await {
                    Ok(Some(received)) => return Ok(received),
                    // Another consumer was faster.
                    Ok(None) if Instant::now() < self.end => watches.push(watch(shard)),
                    Ok(None) => served = true,
                    Err(why) => failures.push(why),
                },
                Some(Ok(false)) => served = true,
                Some(Err(why)) => failures.push(why),
                None => {}
            }
            if served {
                limit = limit.min(Instant::now() + STRAGGLER_GRACE);
            }
        }
        failures.retain(|failure| !served || failure.fault() != Fault::Unavailable);
        failures.pop().map_or_else(|| Ok(Received::default()), Err)
    }

    /// Whether the shard has messages within the poll time. None if it is away at the end.
    async fn watch(&self, shard: u32) -> (u32, Option<Result<bool, Failure>>) {
        let look = async {
            loop {
                let wait = self.end.saturating_duration_since(Instant::now());
                let look = self.ask(shard, 0, wait, self.deadline).await;
                let look = look.map(|look| look.available);
                let is_final = match &look {
                    Ok(available) => *available,
                    Err(failure) => failure.fault() != Fault::Unavailable,
                };
                if is_final || Instant::now() + RETRY >= self.end {
                    return look;
                }
                sleep(RETRY).await;
            }
        };
        let away = async {
            sleep_until(self.end).await;
            self.shards.left_behind(shard).await;
        };
        tokio::select! {
            biased;
            look = look => (shard, Some(look)),
            () = away => (shard, None),
        }
    }

    /// Gives up only on a shard that has gone, whose answer can no longer come.
    async fn take(&self, shard: u32) -> Result<Option<Received>, Failure> {
        let most = self.request.max_messages;
        tokio::select! {
            biased;
            taken = self.ask(shard, most, Duration::ZERO, self.deadline) => {
                Ok(Some(taken?).filter(|taken| !taken.deliveries.is_empty()))
            }
            () = self.shards.left_behind(shard) => Ok(None),
        }
    }

    async fn ask(
        &self,
        shard: u32,
        max_messages: u32,
        wait: Duration,
        deadline: Instant,
    ) -> Result<Received, Failure> {
        let request = Kind::Receive(ReceiveRequest {
            max_messages,
            wait_ms: wait.as_millis() as u32,
            ..self.request.clone()
        });
        let patience = deadline.saturating_duration_since(Instant::now());
        self.shards.call_supplied(shard, request, patience).await
    }
}
