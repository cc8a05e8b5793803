//! Push consumers: their Settings, their leases, and what happens when they fail or go.

use std::time::{Duration, Instant};

use halfmq_protocol::rocketmq::retry_policy::Strategy;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::{Code, Language, Settings};
use serde_json::json;

use crate::support::wire::*;
use crate::support::*;

/// Less than a push consumer's first lease, so that a message which comes in it was given back.
const BEFORE_EXPIRY: Duration = Duration::from_secs(8);

pub fn is_fifo(settings: &Settings) -> bool {
    match &settings.pub_sub {
        Some(PubSub::Subscription(subscription)) => subscription.fifo.unwrap(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn settings_are_the_groups_and_are_repeated_for_node() {
    let (node, client) = Node::standalone(json!({})).await;
    groups::create(&client, groups::settings(true, 3, &[200, 4000]))
        .await
        .unwrap();
    let wire = Wire::connect(&node).await;

    let (settings, _) = wire.session(Language::Java).await;
    assert!(is_fifo(&settings));
    let policy = settings.backoff_policy.unwrap();
    let Some(Strategy::CustomizedBackoff(steps)) = policy.strategy else {
        panic!("{policy:?}");
    };
    let steps_ms = steps
        .next
        .into_iter()
        .map(|it| Duration::try_from(it).unwrap().as_millis());
    assert_eq!(
        (policy.max_attempts, Vec::from_iter(steps_ms)),
        (3, vec![200, 4000])
    );

    let (settings, mut stream) = wire.session(Language::NodeJs).await;
    assert_eq!(stream.next_settings().await, settings);
    let strategy = settings.backoff_policy.unwrap().strategy;
    assert!(matches!(strategy, Some(Strategy::ExponentialBackoff(_))));
}

#[tokio::test]
async fn a_consumer_of_an_unknown_group_starts_and_is_then_told_why_it_gets_nothing() {
    let (node, _client) = Node::standalone(json!({"autoCreate": {"groups": false}})).await;
    let wire = Wire::connect(&node).await;
    let (settings, _stream) = wire.session(Language::Golang).await;
    assert_eq!(settings.backoff_policy.unwrap().max_attempts, 17);
    assert_eq!(wire.assignment().await, Err(Code::ConsumerGroupNotFound));
    let start = Instant::now();
    let refusal = wire.receive(wire.poll(QUIET)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ConsumerGroupNotFound);
    assert!(
        start.elapsed() >= Duration::from_secs(1),
        "Go would ask again at once"
    );
}

#[tokio::test]
async fn a_lease_outlasts_its_first_term_and_ends_when_the_client_says_that_it_leaves() {
    let (node, client) = Node::standalone(json!({})).await;
    let (holder, other) = (Wire::connect(&node).await, Wire::connect(&node).await);
    let _session = holder.session(Language::Java).await;
    send_normal(&client, "slow").await;
    assert_eq!(attempts(&holder.pushed(DEADLINE).await), ["slow#1"]);
    assert_eq!(other.pushed(Duration::from_secs(12)).await, []);

    let leave = async {
        tokio::time::sleep(QUIET).await;
        holder.leave().await;
    };
    // The holder's own poll, which is the older, must neither take the message nor wait on.
    let (own, ()) = tokio::join!(holder.pushed(2 * DEADLINE), leave);
    assert_eq!(own, []);
    assert_eq!(holder.pushed(QUIET).await, []);
    assert_eq!(attempts(&other.pushed(BEFORE_EXPIRY).await), ["slow#2"]);
}

#[tokio::test]
async fn messages_return_when_the_stream_of_their_client_closes() {
    let (node, client) = Node::standalone(json!({})).await;
    let (holder, other) = (Wire::connect(&node).await, Wire::connect(&node).await);
    let session = holder.session(Language::Java).await;
    send_normal(&client, "done").await;
    holder.ack(&holder.pushed(DEADLINE).await).await;
    send_normal(&client, "dropped").await;
    assert_eq!(attempts(&holder.pushed(DEADLINE).await), ["dropped#1"]);
    drop(session);
    assert_eq!(attempts(&other.pushed(BEFORE_EXPIRY).await), ["dropped#2"]);
}

#[tokio::test]
async fn a_nack_waits_for_the_groups_back_off_and_a_suspension_costs_no_attempt() {
    let (node, client) = Node::standalone(json!({})).await;
    groups::create(&client, groups::settings(false, 2, &[700]))
        .await
        .unwrap();
    let wire = Wire::connect(&node).await;
    send_normal(&client, "bad").await;
    let first = wire.pushed(DEADLINE).await;
    assert_eq!(wire.hide(&first[0], Duration::ZERO, true).await, Code::Ok);
    let resumed = wire.pushed(DEADLINE).await;
    assert_eq!(attempts(&resumed), ["bad#1"]);

    let start = Instant::now();
    assert_eq!(
        wire.hide(&resumed[0], Duration::ZERO, false).await,
        Code::Ok
    );
    let last = wire.pushed(DEADLINE).await;
    assert!(start.elapsed() >= Duration::from_millis(699));
    assert_eq!(attempts(&last), ["bad#2"]);
    assert_eq!(wire.hide(&first[0], Duration::ZERO, false).await, Code::Ok);
    assert_eq!(wire.hide(&last[0], 60 * DEADLINE, false).await, Code::Ok);
    eventually("a dead letter", async || {
        assert_eq!(wire.pushed(QUIET).await, []);
        groups::describe(&client).await.unwrap().dead_letters == 1
    })
    .await;
}

#[tokio::test]
async fn a_lost_reply_is_made_good_and_a_message_that_never_arrives_fails_alone() {
    let (node, client) = Node::standalone(json!({})).await;
    groups::create(&client, groups::settings(false, 2, &[]))
        .await
        .unwrap();
    let wire = Wire::connect(&node).await;
    wire.send(vec![
        in_group("one queue", "huge"),
        in_group("one queue", "small"),
    ])
    .await;

    // As a client that fails on every reply with "huge" in it, and then repeats its attempt id.
    let (mut poll, mut replies) = (wire.poll(BEFORE_EXPIRY), Vec::new());
    let mut arrived = false;
    eventually("the huge message to be given up", async || {
        let batch = wire.receive(poll.clone()).await.unwrap();
        replies.extend((!batch.is_empty()).then(|| attempts(&batch)));
        if batch.iter().all(|it| text(it) != "huge") {
            arrived |= !batch.is_empty();
            poll = wire.poll(QUIET);
        }
        arrived && groups::describe(&client).await.unwrap().dead_letters == 1
    })
    .await;
    assert_eq!(replies[0], ["huge#1", "small#1"]);
    let mut rest = replies[1..].concat();
    rest.sort();
    rest.dedup();
    assert_eq!(rest, ["huge#1", "huge#2", "small#1"], "{replies:?}");
}

#[tokio::test]
async fn a_reply_is_delivered_again_after_a_reconnection_but_not_for_a_proxys_other_connection() {
    let (node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    let _session = wire.session(Language::Java).await;
    send_normal(&client, "arrived").await;
    assert_eq!(attempts(&wire.pushed(DEADLINE).await), ["arrived#1"]);
    assert_eq!(wire.reconnect(&node).await.pushed(QUIET).await, []);

    send_normal(&client, "unsure").await;
    assert_eq!(attempts(&wire.pushed(DEADLINE).await), ["unsure#1"]);
    let wire = wire.reconnect(&node).await;
    let _session = wire.session(Language::Java).await;
    assert_eq!(attempts(&wire.pushed(BEFORE_EXPIRY).await), ["unsure#2"]);
}

#[tokio::test]
async fn a_call_that_can_never_succeed_gets_the_answer_that_ends_its_repeats() {
    let (node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    send_normal(&client, "orphan").await;
    let held = wire.pushed(DEADLINE).await;
    groups::delete(&client).await.unwrap();
    assert_eq!(wire.try_ack(&held).await, Code::InvalidReceiptHandle);
    let mut foreign = held[0].clone();
    foreign.system_properties.as_mut().unwrap().receipt_handle = Some("upstream's".into());
    for message in [&held[0], &foreign] {
        assert_eq!(wire.hide(message, QUIET, false).await, Code::Ok);
        assert_eq!(
            wire.dead_letter(system(message).receipt_handle()).await,
            Code::Ok
        );
    }
    let simple = Wire::connect(&node).await;
    assert_eq!(
        simple.hide(&foreign, QUIET, false).await,
        Code::InvalidReceiptHandle
    );
}
