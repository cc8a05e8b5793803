//! A nameserver and brokers as separate processes.

use std::collections::BTreeSet;

use halfmq::client::{Client, Delivery, MAX_BATCH, Receipt};
use halfmq_protocol::admin::{SettleAction, TransactionState};
use halfmq_protocol::rocketmq::messaging_service_client::MessagingServiceClient;
use halfmq_protocol::rocketmq::{
    ChangeInvisibleDurationRequest, ClientType, Code, HeartbeatRequest,
    NotifyClientTerminationRequest, Resource,
};
use serde_json::{Value, json};
use tonic::Request;

use crate::support::proxy::Proxy;
use crate::support::*;

/// Enough messages that, with random ids, each of two shards gets some.
const SPREAD: usize = 32;

struct Cluster {
    settings: Value,
    nameserver: Node,
    brokers: Vec<Node>,
}

impl Cluster {
    async fn without_brokers(shards: u32, checks: Value) -> Self {
        // A name of its own, as another test's node may take over a port that this one frees.
        let name = format!("test-{}", fastrand::u64(..));
        let mut settings =
            json!({"cluster": {"name": name, "shards": shards}, "transactionCheck": checks});
        let mut nameserver = Node::new(&["nameserver"], settings.clone());
        nameserver.start().await;
        settings["cluster"]["nameservers"] = json!([nameserver.address("cluster")]);
        Self {
            settings,
            nameserver,
            brokers: Vec::new(),
        }
    }

    async fn of_two_shards(checks: Value) -> Self {
        let mut cluster = Self::without_brokers(2, checks).await;
        cluster.add_broker(&["broker", "--shard", "0"]).await;
        cluster.add_broker(&["broker", "--shard", "1"]).await;
        cluster.await_shards(&[0, 1]).await;
        admin::create_topic(&cluster.nameserver.client().await, TOPIC).await;
        cluster
    }

    async fn add_broker(&mut self, args: &[&str]) {
        let mut broker = Node::new(args, self.settings.clone());
        broker.start().await;
        self.brokers.push(broker);
    }

    fn nodes(&self) -> Vec<&Node> {
        [&self.nameserver]
            .into_iter()
            .chain(&self.brokers)
            .collect()
    }

    async fn await_shards(&self, shards: &[u32]) {
        for node in self.nodes() {
            let client = node.client().await;
            let reaches_all = async || admin::node(&client).await.live_shards == shards;
            eventually("every node to reach every shard", reaches_all).await;
        }
    }

    async fn send_halves_to_both_shards(&self, client: &Client) -> Vec<Receipt> {
        let mut halves = Vec::new();
        for number in 0..SPREAD {
            halves.push(send_half(client, &number.to_string()).await);
        }
        for broker in &self.brokers {
            assert!(broker.topic_metric("halfmq_half_messages_pending").await > 0);
        }
        halves
    }
}

async fn routed_shards(client: &Client) -> Vec<String> {
    let route = client.route(TOPIC).await.unwrap();
    let names: BTreeSet<_> = route
        .into_iter()
        .map(|it| it.broker.unwrap().name)
        .collect();
    names.into_iter().collect()
}

fn ids(halves: &[Receipt]) -> impl Iterator<Item = &String> {
    halves.iter().map(|it| &it.message_id)
}

/// Makes the calls that the command line's client has no use for, or whose result it ignores.
async fn extend_invisibility(node: &Node, group: &str, deliveries: &mut [Delivery]) {
    fn request<T>(message: T) -> Request<T> {
        let mut request = Request::new(message);
        let id = "raw-client".parse().unwrap();
        request.metadata_mut().insert("x-mq-client-id", id);
        request
    }
    let named = |name: &str| {
        Some(Resource {
            name: name.to_owned(),
            ..Default::default()
        })
    };
    let address = format!("http://{}", node.address("grpc"));
    let mut api = MessagingServiceClient::connect(address).await.unwrap();

    let heartbeat = api.heartbeat(request(HeartbeatRequest {
        group: named(group),
        client_type: ClientType::SimpleConsumer.into(),
    }));
    let status = heartbeat.await.unwrap().into_inner().status;
    assert_eq!(status.unwrap().code(), Code::Ok);
    for delivery in deliveries {
        let change = api.change_invisible_duration(request(ChangeInvisibleDurationRequest {
            group: named(group),
            topic: named(TOPIC),
            receipt_handle: delivery.receipt_handle.clone(),
            invisible_duration: Some((2 * DEADLINE).try_into().unwrap()),
            message_id: delivery.message_id.clone(),
            ..Default::default()
        }));
        let reply = change.await.unwrap().into_inner();
        assert_eq!(reply.status.unwrap().code(), Code::Ok);
        delivery.receipt_handle = reply.receipt_handle;
    }
    let group = named(group);
    let leave = api.notify_client_termination(request(NotifyClientTerminationRequest { group }));
    let status = leave.await.unwrap().into_inner().status;
    assert_eq!(status.unwrap().code(), Code::Ok);
}

#[tokio::test]
async fn every_node_serves_every_request_for_every_shard() {
    let cluster = Cluster::of_two_shards(json!({"timeout": "1h"})).await;
    let brokers: Vec<_> = cluster.brokers.iter().collect();
    let mut nodes = cluster.nodes();
    // Each node plays each part once.
    for _ in 0..nodes.len() {
        nodes.rotate_left(1);
        let a = nodes[0].client().await;
        let b = nodes[1].client().await;
        let c = nodes[2].client().await;

        assert_eq!(routed_shards(&a).await, ["shard-0", "shard-1"]);
        for queue in a.route(TOPIC).await.unwrap() {
            let address = queue.broker.unwrap().endpoints.unwrap().addresses.remove(0);
            let dialled = nodes[0].address("grpc").to_string();
            assert_eq!(format!("{}:{}", address.host, address.port), dialled);
        }

        let mut sent = cluster.send_halves_to_both_shards(&a).await;
        let counts = promises::gauges_match_the_listing(&brokers, &c).await;
        assert_eq!(counts, [SPREAD as u64, 0, 0]);
        let dropped = sent.split_off(SPREAD / 2);
        for half in &sent {
            b.decide(half, Commit).await.unwrap();
        }
        for half in &dropped {
            let settled = admin::settle(&c, half, SettleAction::Rollback).await;
            assert_eq!(settled.unwrap().state(), TransactionState::RolledBack);
        }
        sent.push(send_normal(&a, "normal").await);

        let mut receiver = consumer(&a, "shared").await;
        let mut received = Vec::new();
        within("every committed message", async {
            while received.len() < sent.len() {
                received.extend(receiver.receive(MAX_BATCH, QUIET).await.unwrap());
            }
        })
        .await;
        extend_invisibility(nodes[1], "shared", &mut received).await;
        consumer(&c, "shared").await.ack(&received).await.unwrap();
        received.extend(drain(&mut receiver).await);
        promises::nothing_is_lost(&received, ids(&sent));
        promises::nothing_is_leaked(&received, |id| ids(&sent).any(|it| it == id));
        promises::nothing_is_doubled(&received);
    }
}

#[tokio::test]
async fn every_node_relays_the_checks_of_every_shard() {
    let cluster = Cluster::of_two_shards(json!({"timeout": "100ms", "interval": "1h"})).await;
    for node in cluster.nodes() {
        let client = node.client().await;
        let mut unchecked = cluster.send_halves_to_both_shards(&client).await;
        let mut session = producer(&client).await;
        while !unchecked.is_empty() {
            let check = next_check(&mut session).await;
            let position = unchecked.iter().position(|half| *half == check.half);
            unchecked.remove(position.expect("a half is checked once an interval"));
            client.answer(&check, Commit).await.unwrap();
        }
        session.close().await;
    }
    let client = cluster.nameserver.client().await;
    assert_eq!(visible(&client).await.len(), 3 * SPREAD);
}

#[tokio::test]
async fn a_killed_broker_leaves_the_routes_and_returns_with_its_halves() {
    let mut cluster = Cluster::of_two_shards(json!({"timeout": "1h"})).await;
    let client = cluster.nameserver.client().await;
    let halves = cluster.send_halves_to_both_shards(&client).await;
    let mut session = producer(&client).await;

    cluster.brokers[1].kill();
    let left = async || routed_shards(&client).await == ["shard-0"];
    eventually("the dead broker to leave the route", left).await;
    for number in 0..SPREAD {
        send_normal(&client, &format!("while it is down {number}")).await;
    }

    // The producer's stream outlives the broker, which now has checks for it.
    cluster.settings["transactionCheck"] = json!({"timeout": "100ms", "interval": "1h"});
    for broker in &cluster.brokers {
        broker.configure(cluster.settings.clone());
    }
    cluster.brokers[1].start().await;
    let back = async || routed_shards(&client).await == ["shard-0", "shard-1"];
    eventually("the broker to return to the route", back).await;
    for _ in &halves {
        let check = next_check(&mut session).await;
        client.answer(&check, Commit).await.unwrap();
    }
    let deliveries = drain(&mut consumer(&client, "audit").await).await;
    promises::nothing_is_lost(&deliveries, ids(&halves));
    promises::nothing_is_doubled(&deliveries);
    assert_eq!(deliveries.len(), 2 * SPREAD);
}

#[tokio::test]
async fn a_forwarded_send_whose_reply_is_lost_takes_effect_once() {
    let mut cluster = Cluster::without_brokers(1, json!({})).await;
    let proxy = Proxy::listen().await;
    let advertised = proxy.address.to_string();
    cluster
        .add_broker(&["broker", "--advertise", &advertised])
        .await;
    proxy.forward_to(cluster.brokers[0].address("cluster"));
    cluster.await_shards(&[0]).await;
    let client = cluster.nameserver.client().await;
    let direct = cluster.brokers[0].client().await;
    admin::create_topic(&client, TOPIC).await;
    send_normal(&client, "first").await;

    proxy.lose_replies();
    let mut send = Box::pin(send_normal(&client, "second"));
    let stored = async || admin::topic(&direct).await.messages == 2;
    tokio::select! {
        _ = &mut send => panic!("the reply did not go through the proxy"),
        () = eventually("the broker to store the message", stored) => proxy.cut(),
    }
    // Only a retry can have brought this OK.
    send.await;
    assert_eq!(visible(&direct).await, ["first", "second"]);
}

#[tokio::test]
async fn a_broker_of_another_cluster_is_not_routed() {
    let mut cluster = Cluster::without_brokers(2, json!({})).await;
    let mut settings = cluster.settings.clone();
    settings["cluster"]["name"] = json!("strangers");
    let mut stranger = Node::new(&["broker", "--shard", "1"], settings);
    stranger.start().await;
    let ours = cluster.settings["cluster"]["name"].as_str().unwrap();
    let told = async || {
        let names_both = |line: &str| line.contains(ours) && line.contains("strangers");
        stranger.log().lines().any(names_both)
    };
    eventually("the stranger to log why it is refused", told).await;
    assert_eq!(cluster.nameserver.http("/healthz").await.0, 200);
    assert_eq!(cluster.nameserver.http("/readyz").await.0, 503);

    cluster.add_broker(&["broker", "--shard", "0"]).await;
    cluster.await_shards(&[0]).await;
    let ready = async || cluster.nameserver.http("/readyz").await.0 == 200;
    eventually("the nameserver to be ready", ready).await;
    let client = stranger.client().await;
    assert_eq!(admin::node(&client).await.live_shards, [1]);
}

#[tokio::test]
async fn a_second_broker_for_a_live_shard_exits() {
    let mut cluster = Cluster::without_brokers(2, json!({})).await;
    cluster.add_broker(&["broker", "--shard", "0"]).await;
    cluster.await_shards(&[0]).await;
    let mut second = Node::new(&["broker"], cluster.settings.clone());
    second.spawn();
    assert_eq!(second.exited().await.code(), Some(1));
    assert_mentions(&second.log(), &["other data", "cluster.shard"]);
    cluster.await_shards(&[0]).await;
}
