use futures::future::join_all;
use serde_json::json;

use super::Scrape;
use crate::remoting::support::{Classic, half, pull, send, update_offset};
use crate::support::wire::Wire;
use crate::support::*;

#[tokio::test]
async fn groups_beyond_a_topics_64_share_one_series() {
    let (node, _) = Node::standalone(json!({"transactionCheck": {"timeout": "1h"}})).await;
    let mut classic = Classic::to_broker(&node).await;
    classic.ok(send(TOPIC, 0, "x")).await;
    let groups = Vec::from_iter((0..70).map(|number| format!("g{number:02}")));
    for group in &groups {
        classic
            .ok(half(TOPIC, 0, "x").with("producerGroup", group))
            .await;
        classic
            .ok(update_offset(TOPIC, 0, 0).with("consumerGroup", group))
            .await;
        classic
            .ok(pull(TOPIC, 0, 0).with("consumerGroup", group))
            .await;
    }
    classic
        .ok(half(TOPIC, 0, "x").with("producerGroup", "g69"))
        .await;

    let scrape = Scrape::of(&node).await;
    let counts = "
        producer_group_half_messages state=pending producer_group=g69 2
        producer_group_half_messages state=pending producer_group=(others) 6
        consumer_lag_messages group=g63 1
        consumer_lag_messages group=(others) 6
        messages_out_total group=(others) 6";
    scrape.assert("halfmq_", "topic=orders", counts);
    // What the reference promises.
    let of_topic = scrape
        .0
        .lines()
        .filter(|it| it.contains("topic=\"orders\""));
    assert_eq!(of_topic.count(), 43 + 65 * 8 + 65 * 4);
    let of_node =
        |it: &&str| !it.starts_with('#') && !it.contains("topic=") && !it.contains("group=");
    assert!(scrape.0.lines().filter(of_node).count() < 500);
}

#[tokio::test]
async fn topics_beyond_4096_share_one_series() {
    let settings = json!({"transactionCheck": {"timeout": "1h"}});
    let (node, client) = Node::standalone(settings).await;
    let names = Vec::from_iter((0..4096).map(|number| format!("t{number}")));
    for names in names.chunks(128) {
        join_all(names.iter().map(|name| admin::create_topic(&client, name))).await;
    }
    let mut classic = Classic::to_broker(&node).await;
    for topic in ["t0", "late", "later", "later"] {
        classic.ok(half(topic, 0, "x")).await;
    }

    let scrape = Scrape::of(&node).await;
    let counts = "
        half_messages_pending topic=t0 1
        half_messages_pending topic=(others) 3
        messages_in_total topic=(others) type=transaction 3
        producer_group_half_messages topic=(others) producer_group=(others) state=pending 3";
    scrape.assert("halfmq_", "", counts);
    assert_eq!(scrape.all("halfmq_half_messages_pending", "").len(), 4097);
}

#[tokio::test]
async fn series_go_with_their_group_or_topic_and_a_new_one_starts_at_0() {
    let (node, client) = Node::standalone(json!({"metrics": {"upstreamNames": true}})).await;
    client
        .decide(&send_half(&client, "paid").await, Commit)
        .await
        .unwrap();
    let wire = Wire::connect(&node).await;
    wire.take(1).await;
    wire.reading(TOPIC, "shipping").take(1).await;
    assert_eq!(
        Scrape::of(&node).await.all("halfmq_messages_out_total", ""),
        [1.0; 2]
    );

    groups::delete(&client).await.unwrap();
    let scrape = Scrape::of(&node).await;
    assert!(!scrape.0.contains("\"billing\""), "{}", scrape.0);
    assert_eq!(scrape.all("halfmq_messages_out_total", ""), [1.0]);

    node.table(&["topic", "delete", TOPIC]).await;
    let scrape = Scrape::of(&node).await;
    assert!(!scrape.0.contains("topic="), "{}", scrape.0);

    admin::create_topic(&client, TOPIC).await;
    let scrape = Scrape::of(&node).await;
    assert_eq!(scrape.all("halfmq_messages_in_total", ""), [0.0; 4]);
    assert_eq!(scrape.all("halfmq_messages_out_total", ""), [0.0; 0]);
}
