//! Delayed messages, and recalling them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use halfmq_protocol::rocketmq::{Code, Message, MessageType, SystemProperties};

use super::{Cluster, SPREAD};
use crate::support::wire::*;
use crate::support::*;

fn due_at(time: SystemTime) -> Message {
    let system = SystemProperties {
        delivery_timestamp: Some(time.into()),
        ..Default::default()
    };
    message("delayed", system)
}

#[tokio::test]
async fn delayed_messages_come_once_and_not_early_though_their_shard_crashes() {
    let mut cluster = Cluster::with_topic(2).await;
    let wire = Wire::connect(&cluster.nameserver).await;
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let time = |n| SystemTime::UNIX_EPOCH + Duration::from_millis(now_ms + 1500 + 37 * n as u64);
    let entries = wire.send((0..SPREAD).map(time).map(due_at).collect()).await;
    let mut due = BTreeMap::from_iter(
        entries
            .iter()
            .map(|it| it.message_id.clone())
            .zip((0..).map(time)),
    );
    cluster.brokers[1].kill();
    cluster.brokers[1].start().await;

    while !due.is_empty() {
        let batch = wire.lease(60 * DEADLINE, DEADLINE / 2).await;
        let now = SystemTime::now();
        assert!(!batch.is_empty(), "{due:?} did not come");
        for system in batch.iter().map(system) {
            let time = due.remove(&system.message_id).expect("it comes once");
            assert!(now >= time);
            assert_eq!(system.delivery_timestamp, Some(time.into()));
            assert_eq!(system.message_type(), MessageType::Delay);
        }
    }
    wire.assert_nothing_comes().await;
    let late = cluster
        .client
        .recall(TOPIC, &entries[0].recall_handle)
        .await;
    assert_refused(late, Code::PreconditionFailed);
}

#[tokio::test]
async fn any_node_recalls_a_message_of_any_shard() {
    let cluster = Cluster::with_topic(2).await;
    let wire = Wire::connect(&cluster.nameserver).await;
    let later = SystemTime::now() + 60 * DEADLINE;
    let entries = wire
        .send((0..SPREAD).map(|_| due_at(later)).collect())
        .await;
    assert_eq!(cluster.topic().await.delayed, SPREAD as u64);

    let client = cluster.brokers[0].client().await;
    admin::create_topic(&client, "other").await;
    let handle = &entries[0].recall_handle;
    for (topic, handle) in [
        (TOPIC, ""),
        (TOPIC, "9-1"),
        (TOPIC, "0-nonsense"),
        ("other", handle),
    ] {
        assert_mentions(
            &assert_refused(client.recall(topic, handle).await, Code::BadRequest),
            &["handle"],
        );
    }
    for entry in entries.iter().chain(&entries[..1]) {
        let recalled = client.recall(TOPIC, &entry.recall_handle).await;
        assert_eq!(recalled.unwrap(), entry.message_id);
    }
    let topic = cluster.topic().await;
    assert_eq!((topic.delayed, topic.messages), (0, 0));
}
