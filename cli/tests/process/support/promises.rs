//! The broker's promises, as checkers that the fault tests share.

use std::collections::{BTreeMap, HashSet};

use halfmq::client::{Client, Delivery};
use halfmq_protocol::admin::TransactionState;

use super::{Node, admin};

/// Every message in `owed` is delivered.
#[track_caller]
pub fn nothing_is_lost<'a>(deliveries: &[Delivery], owed: impl IntoIterator<Item = &'a String>) {
    let delivered: HashSet<_> = deliveries.iter().map(|it| &it.message_id).collect();
    let lost: Vec<_> = owed
        .into_iter()
        .filter(|id| !delivered.contains(id))
        .collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
}

/// Only messages that `may_be_seen` are delivered.
#[track_caller]
pub fn nothing_is_leaked(deliveries: &[Delivery], may_be_seen: impl Fn(&str) -> bool) {
    let ids = deliveries.iter().map(|it| &it.message_id);
    let leaked: Vec<_> = ids.filter(|id| !may_be_seen(id)).collect();
    assert!(leaked.is_empty(), "leaked: {leaked:?}");
}

/// A new group, which acknowledges everything, gets each message once.
#[track_caller]
pub fn nothing_is_doubled(deliveries: &[Delivery]) {
    let mut seen = HashSet::new();
    let ids = deliveries.iter().map(|it| &it.message_id);
    let doubled: Vec<_> = ids.filter(|id| !seen.insert(*id)).collect();
    assert!(doubled.is_empty(), "doubled: {doubled:?}");
}

/// The offsets in each queue of one shard count up from 0.
#[track_caller]
pub fn offsets_are_dense(deliveries: &[Delivery]) {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for delivery in deliveries {
        queues
            .entry(delivery.queue)
            .or_default()
            .push(delivery.offset);
    }
    for (queue, mut offsets) in queues {
        offsets.sort_unstable();
        for (expected, offset) in (0..).zip(offsets) {
            assert_eq!(offset, expected, "a gap or a repeat in queue {queue}");
        }
    }
}

/// The gauges summed over `brokers`, the topic's counts and the listing agree. Returns how many
/// transactions are pending, parked and conflicted.
pub async fn gauges_match_the_listing(brokers: &[&Node], client: &Client) -> [u64; 3] {
    let listing = admin::transactions(client).await;
    let listed = [
        TransactionState::Pending,
        TransactionState::Parked,
        TransactionState::Conflicted,
    ]
    .map(|state| listing.iter().filter(|it| it.state() == state).count() as u64);

    let mut gauges = [0; 3];
    for (sum, state) in gauges.iter_mut().zip(["pending", "parked", "conflicted"]) {
        for broker in brokers {
            let name = format!("halfmq_half_messages_{state}");
            *sum += broker.topic_metric(&name).await;
        }
    }
    assert_eq!(gauges, listed, "the gauges differ from the listing");

    let topic = admin::topic(client).await;
    let counts = [topic.pending, topic.parked, topic.conflicted];
    assert_eq!(counts, listed, "the topic's counts differ from the listing");
    listed
}
