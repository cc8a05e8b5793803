//! Clients that together ask for far more memory than a node allows them.

use bytes::Bytes;
use futures::future::join_all;
use halfmq::client::{Client, Draft, Error, Receipt};
use halfmq_protocol::rocketmq::{
    Code, EndTransactionRequest, Message, ReceiveMessageRequest, Resource, SendMessageRequest,
    SystemProperties,
};
use serde_json::json;

use crate::support::raw::{Connection, framed};
use crate::support::*;

const MIB: u64 = 1 << 20;

fn largest_body() -> Bytes {
    vec![b'x'; 4 << 20].into()
}

fn named(name: &str) -> Option<Resource> {
    Some(Resource {
        name: name.to_owned(),
        ..Default::default()
    })
}

fn large_send() -> Bytes {
    let message = Message {
        topic: named(TOPIC),
        system_properties: Some(SystemProperties {
            message_id: "large".into(),
            ..Default::default()
        }),
        body: largest_body(),
        ..Default::default()
    };
    let messages = vec![message];
    framed(&SendMessageRequest { messages })
}

async fn commit_on(connection: &Connection, half: &Receipt) {
    let request = framed(&EndTransactionRequest {
        topic: named(TOPIC),
        message_id: half.message_id.clone(),
        transaction_id: half.transaction_id.clone(),
        resolution: Commit.into(),
        ..Default::default()
    });
    let mut call = connection.start("EndTransaction", request).await;
    call.finish(Bytes::new());
    assert_eq!(call.code().await, Code::Ok);
}

async fn used(node: &Node, budget: &str) -> u64 {
    node.metric("halfmq_budget_used_bytes", &[("budget", budget)])
        .await
}

async fn refusals(node: &Node, budget: &str) -> u64 {
    node.metric("halfmq_budget_refusals_total", &[("budget", budget)])
        .await
}

fn unless_overloaded<T>(result: Result<T, Error>) -> Option<T> {
    match result {
        Err(Error::Refused {
            code: Code::TooManyRequests,
            ..
        }) => None,
        other => Some(other.unwrap()),
    }
}

async fn standalone() -> (Node, Client) {
    Node::standalone(json!({"transactionCheck": {"timeout": "1h"}})).await
}

#[tokio::test]
async fn a_flood_of_large_sends_is_refused_in_bounded_memory_while_commits_go_on() {
    const SENDS: u64 = 192;
    let (node, client) = standalone().await;
    let half = send_half(&client, "before").await;
    let (mut start, mut connections, mut calls) = (large_send(), Vec::new(), Vec::new());
    // Without their last bytes, they are all in flight at once.
    let last_byte = start.split_off(start.len() - 1);
    for _ in 0..SENDS {
        connections.push(Connection::open(&node).await);
    }
    for connection in &connections {
        calls.push(connection.start("SendMessage", start.clone()).await);
    }
    let all_seen =
        async || used(&node, "send").await / (4 * MIB) + refusals(&node, "send").await == SENDS;
    eventually("every send to be admitted or refused", all_seen).await;

    commit_on(&connections[0], &half).await;
    let half = send_half(&client, "during").await;
    commit_on(connections.last().unwrap(), &half).await;
    assert_eq!(visible(&client).await, ["before", "during"]);

    calls.iter_mut().for_each(|it| it.finish(last_byte.clone()));
    let codes = join_all(calls.iter_mut().map(|it| it.code())).await;
    let count = |code| codes.iter().filter(|it| **it == code).count() as u64;
    let (stored, refused) = (count(Code::Ok), count(Code::TooManyRequests));
    assert!(stored > 0 && stored + refused == SENDS, "{codes:?}");
    assert_eq!(admin::topic(&client).await.messages, 2 + stored);
    let peak = node.peak_memory() / MIB;
    println!("{stored} stored, {refused} refused, at most {peak} MiB");
    assert!(peak < 400, "{peak} MiB, for {} MiB of sends", 4 * SENDS);
    assert_eq!(used(&node, "send").await, 0);
}

#[tokio::test]
async fn stalled_uploads_lose_their_room_to_those_who_need_it() {
    let (node, client) = standalone().await;
    let mut session = producer(&client).await;
    let (stalled, mut calls) = (Connection::open(&node).await, Vec::new());
    let start = large_send().slice(..100);
    for _ in 0..40 {
        calls.push(stalled.start("SendMessage", start.clone()).await);
    }
    let full = async || refusals(&node, "send").await > 0;
    eventually("the budget to be spent", full).await;
    send_normal(&client, "small ones still fit").await;

    eventually("room for a large send", async || {
        unless_overloaded(client.send(Draft::normal(TOPIC, largest_body())).await).is_some()
    })
    .await;
    eventually("the stalled client's end", async || stalled.is_closed()).await;
    assert_eq!(node.logged("closed stalled connections").len(), 1);
    // An idle stream is no stalled upload.
    assert_no_check(&mut session).await;
}

#[tokio::test]
async fn replies_that_nobody_reads_are_bounded_and_lose_their_room() {
    const READERS: u64 = 160;
    let (node, client) = standalone().await;
    let queue = client.route(TOPIC).await.unwrap().remove(0);
    let (mut connections, mut calls) = (Vec::new(), Vec::new());
    for group in 0..READERS {
        let request = framed(&ReceiveMessageRequest {
            group: named(&format!("group-{group}")),
            message_queue: Some(queue.clone()),
            batch_size: 1,
            invisible_duration: (60 * DEADLINE).try_into().ok(),
            long_polling_timeout: DEADLINE.try_into().ok(),
            ..Default::default()
        });
        let connection = connections.push_mut(Connection::open(&node).await);
        let call = calls.push_mut(connection.start("ReceiveMessage", request).await);
        call.finish(Bytes::new());
    }
    admin::await_groups(&client, READERS as usize).await;
    let half = send_half(&client, "pending").await;
    let large = Draft::normal(TOPIC, largest_body());
    let large = client.send(large).await.unwrap();

    let codes = join_all(calls.iter_mut().map(|it| it.code())).await;
    let is_expected = |code: &Code| matches!(code, Code::Ok | Code::TooManyRequests);
    assert!(codes.iter().all(is_expected), "{codes:?}");
    client.decide(&half, Rollback).await.unwrap();
    assert!((1..=128 * MIB).contains(&used(&node, "reply").await));
    let peak = node.peak_memory() / MIB;
    println!("at most {peak} MiB");
    assert!(peak < 400, "{peak} MiB, for {} MiB of replies", 4 * READERS);

    // A refused group has its message back, long before the invisible time ends.
    let refused = codes.iter().position(|it| *it != Code::Ok).unwrap();
    let mut consumer = consumer(&client, &format!("group-{refused}")).await;
    eventually("room for a reply", async || {
        let batch = unless_overloaded(consumer.receive(1, QUIET).await);
        batch
            .iter()
            .flatten()
            .any(|it| it.message_id == large.message_id)
    })
    .await;
    eventually("a stalled reader's end", async || {
        connections.iter().any(Connection::is_closed)
    })
    .await;
    drop((calls, connections));
    eventually("the room to return", async || {
        used(&node, "reply").await == 0
    })
    .await;
}
