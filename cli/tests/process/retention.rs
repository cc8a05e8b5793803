//! What retention deletes, and what it says about that.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

const UNREAD: &str = "halfmq_messages_expired_unread_total";

async fn unread(node: &Node, group: &str) -> u64 {
    let labels = [("topic", TOPIC), ("group", group)];
    node.metric(UNREAD, &labels).await
}

/// A receive that finds nothing.
async fn subscribe(node: &Node, group: &str) {
    let mut reader = consumer(&node.client().await, group).await;
    assert!(reader.receive(1, Duration::ZERO).await.unwrap().is_empty());
}

#[tokio::test]
async fn messages_that_expire_unread_are_counted_and_logged() {
    let (mut node, client) = Node::standalone(json!({})).await;
    node.table(&["group", "create", "elsewhere"]).await;
    subscribe(&node, "idle").await;
    for number in 0..10 {
        send_normal(&client, &number.to_string()).await;
    }
    assert_eq!(drain(&mut consumer(&client, "busy").await).await.len(), 10);
    let mut slow = consumer(&client, "slow").await;
    let held = slow.receive(5, DEADLINE).await.unwrap();
    slow.ack(&held[..3]).await.unwrap();
    assert_eq!(unread(&node, "idle").await, 0);

    node.configure(json!({"retention": "1s"}));
    let logged = |group: &str| -> u64 {
        let mut lines = node.logged("expired unread");
        lines.retain(|line| line["topic"] == TOPIC && line["group"] == group);
        let counts = lines.iter().map(|line| line["messages"].as_u64().unwrap());
        counts.sum()
    };
    let reported = async || ["idle", "busy", "slow"].map(logged) == [10, 0, 7];
    eventually("the warnings", reported).await;

    node.crash().await;
    for (group, count) in [("idle", 10), ("busy", 0), ("slow", 7)] {
        assert_eq!(unread(&node, group).await, count, "{group}");
    }
    assert!(!node.http("/metrics").await.1.contains("elsewhere"));
}

#[tokio::test]
async fn groups_beyond_the_first_64_share_one_series() {
    let (node, client) = Node::standalone(json!({"retention": "1s"})).await;
    for number in 0..67 {
        subscribe(&node, &format!("group-{number}")).await;
    }
    send_normal(&client, "for nobody").await;
    let counted = async || unread(&node, "(others)").await == 3;
    eventually("the message to expire", counted).await;
    let (_, text) = node.http("/metrics").await;
    let series = text.lines().filter(|line| line.starts_with(UNREAD));
    assert_eq!(series.count(), 65);
}
