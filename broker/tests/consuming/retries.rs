//! Push consumers' leases, dead letters and their way back.

use halfmq_protocol::admin::{RedriveGroupRequest, RedriveGroupResponse};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{
    Delivery, Done, Fault, ReceiveRequest, ReleaseRequest, RenewRequest, Renewed,
};

use crate::node::*;

fn push() -> ReceiveRequest {
    ReceiveRequest {
        push: true,
        ..poll("g")
    }
}

async fn with_one_held(fifo: bool) -> (Node, Delivery) {
    let node = Node::new(1).await;
    node.set_group("g", fifo, 4).await;
    node.send(message("m", "line")).await;
    let held = node.receive(push()).await.remove(0);
    (node, held)
}

async fn is_renewed(node: &Node, held: &Delivery, invisible_ms: u32) -> bool {
    let renew = RenewRequest {
        topic: TOPIC.into(),
        group: "g".into(),
        receipts: vec![held.receipt.clone()],
        invisible_ms,
    };
    node.call::<Renewed>(Kind::Renew(renew))
        .await
        .ended
        .is_empty()
}

async fn release(node: &Node, held: &Delivery, undelivered: bool) {
    let release = ReleaseRequest {
        topic: TOPIC.into(),
        group: "g".into(),
        receipts: vec![held.receipt.clone()],
        undelivered,
    };
    node.call::<Done>(Kind::Release(release)).await;
}

/// The message, which must return after exactly this long.
async fn returned_after(node: &Node, ms: u32) -> Delivery {
    node.pass(ms - 1).await;
    assert_eq!(node.drain(push()).await, []);
    node.pass(1_u32).await;
    node.receive(push()).await.remove(0)
}

#[tokio::test]
async fn a_nack_waits_for_the_groups_backoff_whatever_the_client_and_its_gateway_say() {
    let (mut node, mut held) = with_one_held(false).await;
    for (attempt, ms) in (2..).zip([BACKOFF_MS[0], BACKOFF_MS[1], BACKOFF_MS[1]]) {
        node.hide("g", &held, 0).await.unwrap();
        assert!(!is_renewed(&node, &held, 60_000).await);
        release(&node, &held, true).await;
        node.lose_power().await;
        let stale = std::mem::replace(&mut held, returned_after(&node, ms).await);
        assert_eq!(held.attempt, attempt);
        assert_eq!(node.hide("g", &stale, 0).await, Ok(Done {}));
    }
}

#[tokio::test]
async fn a_lease_is_renewed_or_released_and_only_a_delivery_counts_as_an_attempt() {
    let (node, first) = with_one_held(true).await;
    assert!(is_renewed(&node, &first, 3 * LEASE_MS).await);
    let second = returned_after(&node, 3 * LEASE_MS).await;
    assert!(!is_renewed(&node, &first, LEASE_MS).await);

    release(&node, &second, true).await;
    let third = node.receive(push()).await.remove(0);
    release(&node, &second, true).await;
    assert_eq!(node.drain(push()).await, []);
    release(&node, &third, false).await;
    let fourth = node.receive(push()).await.remove(0);
    assert_eq!([second, third, fourth].map(|it| it.attempt), [2, 2, 3]);
}

#[tokio::test]
async fn a_made_up_receipt_finishes_nothing() {
    let (node, held) = with_one_held(true).await;
    node.send(message("behind", "line")).await;
    assert_eq!(node.drain(push()).await, []);
    let stem = held.receipt.strip_suffix("-0-1-1").unwrap();
    for rest in ["-1-0-0", "-1-1-0", "-2-1-0", "-0-2-0", "-0-0-0"] {
        let made_up = Delivery {
            receipt: format!("{stem}{rest}"),
            ..Delivery::default()
        };
        assert_eq!(node.ack("g", &made_up).await, Err(Fault::BadReceipt));
        assert_eq!(node.hide("g", &made_up, 0).await, Err(Fault::BadReceipt));
    }
    assert_eq!(node.describe("g").await.topics[0].lag, 2);
}

#[tokio::test]
async fn a_dead_letter_is_made_once_and_redriven_once_to_its_own_group() {
    let (mut node, held) = with_one_held(true).await;
    node.send(message("next", "line")).await;
    node.pass(RETENTION_MS - 1).await;
    for _ in 0..2 {
        node.call::<Done>(Kind::DeadLetter(by_receipt("g", &held)))
            .await;
    }
    assert_eq!(ids(&node.drain(push()).await), ["next"]);
    // The originals expire, and the copy has a retention of its own.
    node.pass(1000_u32).await;
    node.reclaim().await;
    let dead_letters = ReceiveRequest {
        topic: "%DLQ%g".into(),
        ..poll("auditors")
    };
    let buried = node.drain(dead_letters).await;
    assert_eq!(ids(&buried), ["m"]);
    let copy = buried[0].message.as_ref().unwrap();
    assert_eq!((&*copy.origin_topic, copy.reconsume_times), (TOPIC, 1));
    assert_eq!(node.describe("g").await.dead_letters, 1);

    for expected in [1, 0] {
        let redrive = RedriveGroupRequest {
            name: "g".into(),
            ..RedriveGroupRequest::default()
        };
        let done: RedriveGroupResponse = node.call(Kind::RedriveGroup(redrive)).await;
        assert_eq!((done.redriven, done.remaining), (expected, 0));
        node.lose_power().await;
    }
    assert_eq!(node.describe("g").await.dead_letters, 0);
    assert_eq!(node.drain(poll("others")).await, []);
    let again = node.drain(push()).await;
    assert_eq!((ids(&again), again[0].attempt), (vec!["m"], 1));
}

#[tokio::test]
async fn on_a_full_disk_receives_go_on_and_a_dead_letter_waits_without_filling_the_log() {
    let (node, _) = with_one_held(false).await;
    node.set_group("g", false, 1).await;
    node.send(message("next", "")).await;
    node.set_disk_low(true).await;
    node.pass(LEASE_MS).await;
    let got = node.drain(push()).await;
    assert_eq!(ids(&got), ["next"]);
    node.ack("g", &got[0]).await.unwrap();

    let log_end = || node.replica.leader().unwrap().log().range().end;
    let before = log_end();
    for _ in 0..128 {
        node.pass(5000_u32).await;
        assert_eq!(node.drain(push()).await, []);
    }
    assert_eq!(
        log_end() - before,
        8,
        "each wait is as long as all before it"
    );
    assert_eq!(node.describe("g").await.topics[0].lag, 1);

    node.set_disk_low(false).await;
    node.pass(128 * 5000_u32).await;
    assert_eq!(node.drain(push()).await, []);
    assert_eq!(node.describe("g").await.dead_letters, 1);
}
