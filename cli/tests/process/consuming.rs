//! Receiving, acknowledging and retention.

use std::time::{Duration, Instant};

use halfmq::client::{Consumer, Draft, MAX_BATCH, Subscription};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_long_poll_wakes_for_a_commit_and_for_a_normal_message() {
    let (_node, client) = Node::standalone(json!({})).await;
    let mut consumer = consumer(&client, "waiting").await;
    let half = send_half(&client, "committed").await;
    // No longer than one poll, so that a second poll cannot be what finds the message.
    let poll = Duration::from_secs(20);
    for expected in ["committed", "normal"] {
        let start = Instant::now();
        let arrival = async {
            sleep(QUIET).await;
            match expected {
                "committed" => client.decide(&half, Commit).await.unwrap(),
                _ => drop(send_normal(&client, expected).await),
            }
        };
        let (batch, ()) = tokio::join!(consumer.receive(MAX_BATCH, poll), arrival);
        assert_eq!(bodies(&batch.unwrap()), [expected]);
        assert!(start.elapsed() < poll, "the poll ran to its end");
    }
}

#[tokio::test]
async fn an_unacknowledged_message_is_hidden_and_then_delivered_again() {
    let (_node, client) = Node::standalone(json!({})).await;
    let invisible = Duration::from_secs(2);
    let subscription = Subscription {
        invisible,
        ..Subscription::new(TOPIC, "slow")
    };
    let mut consumer = Consumer::open(&client, subscription).await.unwrap();
    let sent = send_normal(&client, "again").await;

    let start = Instant::now();
    let first = consumer.receive(MAX_BATCH, DEADLINE).await.unwrap();
    let second = consumer.receive(MAX_BATCH, DEADLINE).await.unwrap();
    assert!(start.elapsed() >= invisible - Duration::from_millis(1));
    consumer.ack(&second).await.unwrap();
    let seen = first.iter().chain(&second);
    let seen: Vec<_> = seen.map(|it| (&it.message_id, it.attempt)).collect();
    assert_eq!(seen, [(&sent.message_id, 1), (&sent.message_id, 2)]);

    let after_ack = consumer.receive(MAX_BATCH, invisible + QUIET).await;
    assert!(after_ack.unwrap().is_empty());
}

#[tokio::test]
async fn a_tag_filter_selects_whole_tags() {
    let (_node, client) = Node::standalone(json!({})).await;
    for tag in ["paid", "unpaid", "shipped", "Paid"] {
        let draft = Draft {
            tag: Some(tag.into()),
            ..Draft::half(TOPIC, tag)
        };
        let half = client.send(draft).await.unwrap();
        client.decide(&half, Commit).await.unwrap();
    }
    send_normal(&client, "untagged").await;

    let subscription = Subscription {
        tags: "paid || shipped".into(),
        ..Subscription::new(TOPIC, "choosy")
    };
    let mut choosy = Consumer::open(&client, subscription).await.unwrap();
    assert_eq!(bodies(&drain(&mut choosy).await), ["paid", "shipped"]);
    assert_eq!(visible(&client).await.len(), 5);
}

#[tokio::test]
async fn acks_survive_a_crash_and_the_rest_comes_again() {
    let (mut node, client) = Node::standalone(json!({})).await;
    for number in 0..24 {
        send_normal(&client, &number.to_string()).await;
    }
    let subscription = Subscription {
        invisible: Duration::from_secs(5),
        ..Subscription::new(TOPIC, "durable")
    };
    let mut before = Consumer::open(&client, subscription).await.unwrap();
    let mut received = Vec::new();
    while received.len() < 24 {
        received.extend(before.receive(MAX_BATCH, DEADLINE).await.unwrap());
    }
    // Every other offset, so that no cursor alone can describe the progress.
    let (acked, unacked): (Vec<_>, _) = received.into_iter().partition(|it| it.offset % 2 == 1);
    before.ack(&acked).await.unwrap();

    let mut after = consumer(&node.crash().await, "durable").await;
    let mut again = Vec::new();
    eventually("the unacknowledged messages", async || {
        again.extend(drain(&mut after).await);
        again.len() >= unacked.len()
    })
    .await;
    assert_eq!(bodies(&again), bodies(&unacked));
}

#[tokio::test]
async fn visible_messages_expire_but_a_pending_half_outlives_them() {
    let (mut node, client) = Node::standalone(json!({"retention": "2s"})).await;
    let first = send_half(&client, "committed before the crash").await;
    let second = send_half(&client, "committed after the crash").await;
    let before_send = Instant::now();
    send_normal(&client, "short-lived").await;
    let expired = async || admin::topic(&client).await.messages == 0;
    eventually("the message to expire", expired).await;
    assert!(before_send.elapsed() >= Duration::from_millis(1999));
    assert!(visible(&client).await.is_empty());
    assert_eq!(admin::topic(&client).await.pending, 2);

    // Its retention starts only now.
    let mut reader = consumer(&client, "first").await;
    let before_commit = Instant::now();
    let (batch, committed) = tokio::join!(
        reader.receive(MAX_BATCH, DEADLINE),
        client.decide(&first, Commit)
    );
    committed.unwrap();
    assert_eq!(bodies(&batch.unwrap()), ["committed before the crash"]);
    eventually("the committed message to expire", expired).await;
    assert!(before_commit.elapsed() >= Duration::from_millis(1999));

    let client = node.crash().await;
    let mut reader = consumer(&client, "second").await;
    let (batch, committed) = tokio::join!(
        reader.receive(MAX_BATCH, DEADLINE),
        client.decide(&second, Commit)
    );
    committed.unwrap();
    assert_eq!(bodies(&batch.unwrap()), ["committed after the crash"]);
}
