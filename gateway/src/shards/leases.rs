//! Renewing and releasing the leases on received messages.

use std::sync::Arc;
use std::time::Duration;

use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Delivery, Done, Failure, ReleaseRequest, RenewRequest, Renewed};

use super::Shards;

/// Where a consumer gets messages from.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub shard: u32,
    pub topic: String,
    pub group: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leased {
    pub source: Arc<Source>,
    pub receipts: Vec<String>,
}

pub(super) fn receipts(deliveries: &[Delivery]) -> Vec<String> {
    deliveries.iter().map(|it| it.receipt.clone()).collect()
}

impl Shards {
    /// For the deliveries of one receive, which all come from one shard. None if there are none.
    pub(crate) fn leased(
        &self,
        topic: &str,
        group: &str,
        deliveries: &[Delivery],
    ) -> Option<Leased> {
        let source = Source {
            shard: self.owner_of(&deliveries.first()?.receipt)?,
            topic: topic.to_owned(),
            group: group.to_owned(),
        };
        Some(Leased {
            source: Arc::new(source),
            receipts: receipts(deliveries),
        })
    }

    pub(crate) async fn renew(
        &self,
        leased: &Leased,
        lease: Duration,
        patience: Duration,
    ) -> Result<Renewed, Failure> {
        let renew = Kind::Renew(RenewRequest {
            topic: leased.source.topic.clone(),
            group: leased.source.group.clone(),
            receipts: leased.receipts.clone(),
            invisible_ms: lease.as_millis() as u32,
        });
        self.call(leased.source.shard, renew, patience).await
    }

    /// If this fails, the messages still return when their leases end.
    pub(crate) async fn release(&self, leased: Leased, undelivered: bool, patience: Duration) {
        let Source {
            shard,
            topic,
            group,
        } = &*leased.source;
        let release = Kind::Release(ReleaseRequest {
            topic: topic.clone(),
            group: group.clone(),
            receipts: leased.receipts,
            undelivered,
        });
        if let Err(failure) = self.call::<Done>(*shard, release, patience).await {
            tracing::debug!(
                shard,
                topic,
                group,
                error = failure.message,
                "cannot release messages"
            );
        }
    }
}
