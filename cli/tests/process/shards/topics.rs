//! A shard that lacks a topic or group of the cluster.

use std::cell::Cell;

use futures::future::join_all;
use halfmq::client::Draft;
use halfmq_protocol::rocketmq::{Code, MessageType};
use serde_json::json;

use super::receiving::poll;
use super::{Cluster, SPREAD, assert_held};
use crate::support::*;

const CREATE: [&str; 7] = [
    "topic",
    "create",
    TOPIC,
    "--type",
    "transaction",
    "--queues",
    "3",
];
const DELETE: [&str; 3] = ["topic", "delete", TOPIC];

impl Cluster {
    /// Shard 0 has the topic, with settings that are not the defaults, and shard 1 is new.
    async fn grown(settings: serde_json::Value) -> Self {
        let mut cluster = Self::start(1, settings).await;
        cluster.nameserver.table(&CREATE).await;
        cluster.nameserver.table(&["group", "create", "g"]).await;
        cluster.grow().await;
        cluster
    }

    async fn assert_both_shards_take_halves(&self) {
        for number in 0..SPREAD {
            send_half(&self.client, &number.to_string()).await;
        }
        for broker in &self.brokers {
            assert!(broker.topic_metric("halfmq_half_messages_pending").await > 0);
        }
        let route = self.client.route(TOPIC).await.unwrap();
        assert_eq!(route.len(), 2 * 3);
        for queue in route {
            let accepted = Vec::from_iter(queue.accept_message_types());
            assert_eq!(accepted, [MessageType::Transaction]);
        }
    }

    async fn assert_no_shard_has_the_topic(&self) {
        for _ in 0..SPREAD {
            let sent = self.client.send(Draft::half(TOPIC, "late")).await;
            assert_mentions(&assert_refused(sent, Code::TopicNotFound), &[TOPIC]);
        }
        assert_refused(self.client.route(TOPIC).await, Code::TopicNotFound);
        let error = self.nameserver.error(&["topic", "describe", TOPIC]).await;
        assert_mentions(&error, &["does not exist"]);
    }
}

#[tokio::test]
async fn a_new_shard_takes_halves_with_the_settings_of_the_others() {
    for on_first_use in [false, true] {
        let cluster = Cluster::grown(json!({"autoCreate": {"topics": on_first_use}})).await;
        cluster.assert_both_shards_take_halves().await;
    }
}

#[tokio::test]
async fn a_new_shard_serves_a_group_that_only_the_others_have() {
    let cluster = Cluster::grown(json!({"autoCreate": {"groups": false}})).await;
    let node = &cluster.nameserver;
    let mut waiting = Box::pin(poll(node, "g", 1, DEADLINE));
    assert_held(&mut waiting).await;
    cluster.fill(1, 1).await;
    assert_eq!(bodies(&waiting.await.unwrap()), ["1"]);
    let refused = poll(node, "strangers", 1, DEADLINE).await;
    assert_eq!(refused.unwrap_err(), Code::ConsumerGroupNotFound);
}

#[tokio::test]
async fn admin_calls_cope_with_a_shard_that_lacks_the_topic() {
    let cluster = Cluster::grown(json!({})).await;
    let node = &cluster.nameserver;
    assert_eq!(cluster.topic().await.queues, 3);
    assert_mentions(&node.table(&["topic", "list"]).await, &[TOPIC]);
    node.table(&["tx", "list", "--topic", TOPIC]).await;
    let error = node.error(&["tx", "list", "--topic", "nowhere"]).await;
    assert_mentions(&error, &["does not exist"]);
    let error = node.error(&["topic", "create", TOPIC]).await;
    assert_mentions(&error, &["3 queues"]);
    cluster.assert_both_shards_take_halves().await;
}

#[tokio::test]
async fn a_half_waits_for_the_only_shard_that_knows_its_topic() {
    let mut cluster = Cluster::grown(json!({})).await;
    let draft = Cluster::with_topic(2).await.draft_for(1).await;
    cluster.brokers[0].kill();
    cluster.await_live(&[1]).await;
    let mut send = Box::pin(cluster.client.send(draft));
    assert_held(&mut send).await;
    cluster.brokers[0].start().await;
    assert!(send.await.unwrap().transaction_id.starts_with("1-"));
}

#[tokio::test]
async fn a_topic_is_created_on_first_use_while_a_shard_is_away() {
    let mut cluster = Cluster::start(2, json!({"autoCreate": {"topics": true}})).await;
    cluster.brokers[1].kill();
    cluster.await_live(&[0]).await;
    assert_eq!(cluster.client.route(TOPIC).await.unwrap().len(), 4);
}

#[tokio::test]
async fn a_shard_that_missed_a_second_life_of_the_topic_adopts_it() {
    let mut cluster = Cluster::with_topic(2).await;
    cluster.nameserver.table(&DELETE).await;
    cluster.assert_no_shard_has_the_topic().await;
    cluster.brokers[1].kill();
    cluster.await_live(&[0]).await;
    assert_mentions(&cluster.nameserver.error(&CREATE).await, &["shard-1"]);
    cluster.brokers[1].start().await;
    cluster.await_live(&[0, 1]).await;
    cluster.assert_both_shards_take_halves().await;
}

#[tokio::test]
async fn a_topic_deleted_under_traffic_stays_deleted() {
    let cluster = Cluster::start(3, json!({})).await;
    // A name for each round, as the gateway remembers for a moment that one is absent.
    for round in 0..10 {
        let name = &format!("round-{round}");
        admin::create_topic(&cluster.client, name).await;
        let deleted = Cell::new(false);
        let send = async || {
            while !deleted.get() {
                let _ = cluster.client.send(Draft::normal(name, "body")).await;
            }
        };
        let delete = async {
            cluster.nameserver.table(&["topic", "delete", name]).await;
            deleted.set(true);
        };
        tokio::join!(join_all((0..16).map(|_| send())), delete);
        let error = cluster.nameserver.error(&["topic", "describe", name]).await;
        assert_mentions(&error, &["does not exist"]);
    }
}
