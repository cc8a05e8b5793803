//! Receives that name only `shard-0`, as a client with an old route makes them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use halfmq::client::Delivery;
use halfmq_protocol::rocketmq::messaging_service_client::MessagingServiceClient;
use halfmq_protocol::rocketmq::receive_message_response::Content;
use halfmq_protocol::rocketmq::{Broker, Code, MessageQueue, ReceiveMessageRequest, Resource};

use super::{Cluster, assert_held};
use crate::support::proxy::Proxy;
use crate::support::*;

/// One poll, whose messages stay invisible for longer than any test runs.
pub(super) async fn poll(
    node: &Node,
    group: &str,
    batch_size: i32,
    wait: Duration,
) -> Result<Vec<Delivery>, Code> {
    let named = |name: &str| Resource {
        name: name.to_owned(),
        ..Default::default()
    };
    let mut request = tonic::Request::new(ReceiveMessageRequest {
        group: Some(named(group)),
        message_queue: Some(MessageQueue {
            topic: Some(named(TOPIC)),
            broker: Some(Broker {
                name: "shard-0".into(),
                ..Default::default()
            }),
            ..Default::default()
        }),
        batch_size,
        invisible_duration: Some((60 * DEADLINE).try_into().unwrap()),
        long_polling_timeout: Some(wait.try_into().unwrap()),
        ..Default::default()
    });
    let id = "raw-client".parse().unwrap();
    request.metadata_mut().insert("x-mq-client-id", id);
    let address = format!("http://{}", node.address("grpc"));
    let mut api = MessagingServiceClient::connect(address).await.unwrap();
    let mut parts = api.receive_message(request).await.unwrap().into_inner();
    let mut batch = Vec::new();
    while let Some(part) = parts.message().await.unwrap() {
        match part.content {
            Some(Content::Status(status)) if status.code() != Code::Ok => {
                return Err(status.code());
            }
            Some(Content::Message(message)) => batch.push(message.into()),
            _ => {}
        }
    }
    Ok(batch)
}

/// A group is not created on first use while a shard is out of reach.
async fn with_group() -> Cluster {
    let cluster = Cluster::with_topic(2).await;
    cluster.nameserver.table(&["group", "create", "g"]).await;
    cluster
}

async fn next_batch(node: &Node, batch_size: i32) -> Vec<Delivery> {
    poll(node, "g", batch_size, DEADLINE).await.unwrap()
}

#[tokio::test]
async fn no_backlog_waits_for_another_and_no_lease_is_dropped() {
    const EACH: usize = 40;
    let cluster = Cluster::with_topic(2).await;
    cluster.fill(0, EACH).await;
    cluster.fill(1, EACH).await;
    // A broker's own shard always answers first.
    let node = &cluster.brokers[0];
    let direct = node.client().await;
    let linked = async || admin::node(&direct).await.live_shards == [0, 1];
    eventually("the brokers to be linked", linked).await;

    let mut received = Vec::new();
    for _ in 0..2 * EACH {
        let batch = next_batch(node, 1).await;
        assert_eq!(batch.len(), 1);
        received.extend(batch);
    }
    let early = BTreeSet::from_iter(bodies(&received[..EACH]));
    assert_eq!(Vec::from_iter(early), ["0", "1"]);
    promises::nothing_is_doubled(&received);
    assert!(poll(node, "g", 1, QUIET).await.unwrap().is_empty());
}

#[tokio::test]
async fn each_arrival_on_either_shard_ends_one_waiting_poll() {
    const EACH: usize = 4;
    let cluster = Cluster::with_topic(2).await;
    let polls = (0..2 * EACH).map(|_| next_batch(&cluster.nameserver, 1));
    let mut polls = Box::pin(join_all(polls));
    assert_held(&mut polls).await;
    let (batches, (), ()) = tokio::join!(polls, cluster.fill(0, EACH), cluster.fill(1, EACH));
    assert!(batches.iter().all(|batch| batch.len() == 1), "{batches:?}");
    assert_eq!(
        bodies(&batches.concat()),
        [["0"; EACH], ["1"; EACH]].concat()
    );
}

#[tokio::test]
async fn a_dead_shard_holds_up_no_poll_and_its_return_ends_one() {
    let mut cluster = with_group().await;
    cluster.fill(0, 1).await;
    cluster.fill(1, 1).await;
    cluster.brokers[0].kill();
    cluster.await_live(&[1]).await;
    let node = &cluster.nameserver;
    assert_eq!(bodies(&next_batch(node, 32).await), ["1"]);
    let empty = within("an empty result", poll(node, "g", 32, QUIET)).await;
    assert!(empty.unwrap().is_empty());

    let mut waiting = Box::pin(next_batch(node, 32));
    assert_held(&mut waiting).await;
    cluster.brokers[0].start().await;
    assert_eq!(bodies(&waiting.await), ["0"]);
}

#[tokio::test]
async fn a_silent_shard_holds_up_no_poll_and_leases_nothing() {
    const BACKLOG: usize = 8;
    let mut cluster = with_group().await;
    cluster.fill(0, 1).await;
    cluster.fill(1, BACKLOG).await;
    let proxy = Proxy::listen().await;
    let mut settings = cluster.settings.clone();
    settings["cluster"]["advertise"] = serde_json::json!(proxy.address);
    cluster.brokers[0].kill();
    cluster.await_live(&[1]).await;
    cluster.brokers[0].configure(settings);
    cluster.brokers[0].start().await;
    proxy.forward_to(cluster.brokers[0].address("cluster"));
    cluster.await_live(&[0, 1]).await;

    proxy.lose_replies();
    for _ in 0..BACKLOG {
        assert_eq!(bodies(&next_batch(&cluster.nameserver, 1).await), ["1"]);
    }
    proxy.cut();
    let last = next_batch(&cluster.nameserver, 1).await;
    assert_eq!(bodies(&last), ["0"]);
}

#[tokio::test]
async fn a_poll_waits_while_every_shard_is_away() {
    let mut cluster = with_group().await;
    cluster.fill(1, 1).await;
    cluster.brokers.iter_mut().for_each(Node::kill);
    cluster.await_live(&[]).await;
    let mut waiting = Box::pin(poll(&cluster.nameserver, "g", 1, Duration::ZERO));
    assert_held(&mut waiting).await;
    cluster.brokers[1].start().await;
    assert_eq!(bodies(&waiting.await.unwrap()), ["1"]);
}
