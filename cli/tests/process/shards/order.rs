//! Order within message groups.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use halfmq_protocol::admin::CreateTopicRequest;
use halfmq_protocol::rocketmq::{Code, Message, SendMessageRequest};
use serde_json::json;

use super::Cluster;
use crate::support::wire::*;
use crate::support::*;

/// Their hashes put some on each of two shards.
const GROUPS: usize = 8;

fn batch(numbers: Range<usize>) -> Vec<Message> {
    let all_groups =
        |n: usize| (0..GROUPS).map(move |g| in_group(&format!("组-{g}"), &n.to_string()));
    numbers.flat_map(all_groups).collect()
}

fn shard_of(message: &Message) -> &str {
    system(message).receipt_handle().split_once('-').unwrap().0
}

impl Cluster {
    async fn with_fifo_group() -> (Self, Wire) {
        let cluster = Self::start(2, json!({})).await;
        cluster.set_queues(1).await;
        groups::create(&cluster.client, groups::settings(true, 0, &[]))
            .await
            .unwrap();
        let wire = Wire::connect(&cluster.nameserver).await;
        (cluster, wire)
    }

    async fn set_queues(&self, queues: u32) {
        let create = CreateTopicRequest {
            name: TOPIC.into(),
            queues,
            update: true,
            ..Default::default()
        };
        let created = self
            .client
            .admin(create, async |api, r| api.create_topic(r).await);
        created.await.unwrap();
    }
}

#[tokio::test]
async fn groups_keep_their_order_when_queues_are_added_and_a_stuck_one_holds_up_no_other() {
    let (cluster, wire) = Cluster::with_fifo_group().await;
    let first = batch(0..4);
    let entries = wire.send(first.clone()).await;
    let ids = first.iter().map(|it| &system(it).message_id);
    assert!(entries.iter().map(|it| &it.message_id).eq(ids));
    cluster.set_queues(7).await;
    wire.send(batch(4..8)).await;

    let mut seen = BTreeMap::<String, String>::new();
    let mut note = |messages: &[Message]| {
        for message in messages {
            *seen
                .entry(system(message).message_group().into())
                .or_default() += text(message);
        }
    };
    let mut heads = wire.take(GROUPS).await;
    assert!(heads.iter().any(|it| shard_of(it) != shard_of(&heads[0])));
    note(&heads);
    let stuck = heads.pop().unwrap();
    for _ in 1..8 {
        wire.ack(&heads).await;
        heads = wire.take(GROUPS - 1).await;
        note(&heads);
    }
    wire.ack(&heads).await;
    wire.assert_nothing_comes().await;

    assert_eq!(wire.hide(&stuck, Duration::ZERO, false).await, Code::Ok);
    let mut head = wire.take(1).await;
    assert_eq!(attempts(&head), ["0#2"]);
    assert_eq!(wire.try_ack(&[stuck]).await, Code::InvalidReceiptHandle);
    for _ in 1..8 {
        wire.ack(&head).await;
        head = wire.take(1).await;
        note(&head);
    }
    assert_eq!(Vec::from_iter(seen.into_values()), ["01234567"; GROUPS]);
}

#[tokio::test]
async fn a_group_never_moves_to_another_shard_and_nothing_follows_its_failed_message() {
    let (mut cluster, wire) = Cluster::with_fifo_group().await;
    wire.send(batch(0..1)).await;
    let heads = wire.take(GROUPS).await;
    let group_on =
        |shard| system(heads.iter().find(|it| shard_of(it) == shard).unwrap()).message_group();
    cluster.brokers[1].kill();
    cluster.await_live(&[0]).await;

    let messages = ["1", "0", "1"]
        .map(|shard| in_group(group_on(shard), "later"))
        .into();
    let reply = wire.call(SendMessageRequest { messages }, async |api, mut request| {
        request.set_timeout(Duration::from_secs(3));
        api.send_message(request).await
    });
    let reply = reply.await;
    assert_eq!(code(reply.status), Code::HaNotAvailable);
    let statuses = Vec::from_iter(reply.entries.into_iter().flat_map(|it| it.status));
    let codes = Vec::from_iter(statuses.iter().map(|it| it.code()));
    assert_eq!(
        codes,
        [Code::HaNotAvailable, Code::Ok, Code::HaNotAvailable]
    );
    assert_mentions(&statuses[2].message, &["not stored"]);
    cluster.brokers[1].start().await;
    cluster.await_live(&[0, 1]).await;
    assert_eq!(cluster.topic().await.messages, GROUPS as u64 + 1);
}

#[tokio::test]
async fn a_push_consumer_moves_a_group_on_by_giving_up_its_message() {
    let (_cluster, wire) = Cluster::with_fifo_group().await;
    wire.send(batch(0..2)).await;
    let head = wire.pushed(DEADLINE).await;
    assert_eq!(attempts(&head), ["0#1"]);
    wire.take(GROUPS - 1).await;
    for _repeated in 0..2 {
        assert_eq!(
            wire.dead_letter(system(&head[0]).receipt_handle()).await,
            Code::Ok
        );
    }
    let next = wire.pushed(DEADLINE).await;
    assert_eq!(attempts(&next), ["1#1"]);
    assert_eq!(
        system(&next[0]).message_group,
        system(&head[0]).message_group
    );
    let reader = wire.reading("%DLQ%billing", "undertakers");
    assert_eq!(
        system(&reader.take(1).await[0]).message_id,
        system(&head[0]).message_id
    );
    reader.assert_nothing_comes().await;
}
