//! A consumer group is one, though each shard keeps a part of it.

use std::time::{Duration, SystemTime};

use halfmq_protocol::admin::CreateGroupRequest;
use halfmq_protocol::rocketmq::{Code, Language};
use serde_json::json;
use tonic::Code::{AlreadyExists, InvalidArgument, NotFound};

use super::{Cluster, assert_held};
use crate::push::is_fifo;
use crate::support::groups::{self, assert_fails};
use crate::support::wire::*;
use crate::support::*;

const DEAD_LETTERS: &str = "%DLQ%billing";

impl Cluster {
    /// Only shard 0 has the group.
    async fn grown_with(group: CreateGroupRequest) -> (Self, Wire) {
        let mut cluster = Self::with_topic(1).await;
        groups::create(&cluster.client, group).await.unwrap();
        cluster.grow().await;
        let wire = Wire::connect(&cluster.nameserver).await;
        (cluster, wire)
    }

    /// Fails this many messages, for a group that allows one attempt.
    async fn bury(&self, wire: &Wire, count: usize) {
        for message in wire.take(count).await {
            assert_eq!(wire.hide(&message, Duration::ZERO, false).await, Code::Ok);
        }
        eventually("the dead letters", async || {
            wire.assert_nothing_comes().await;
            groups::describe(&self.client).await.unwrap().dead_letters == count as u64
        })
        .await;
    }
}

#[tokio::test]
async fn assignments_and_settings_stay_the_same_while_shards_are_away() {
    let mut cluster = Cluster::with_topic(2).await;
    groups::create(&cluster.client, groups::settings(true, 0, &[]))
        .await
        .unwrap();
    let fifo = Wire::connect(&cluster.nameserver).await;
    let plain = fifo.reading(TOPIC, "made-on-first-use");
    let queues = Vec::from_iter((0..8).map(|n| format!("shard-{}/{}", n / 4, n % 4)));
    for live in [&[0, 1][..], &[0], &[]] {
        if let Some(broker) = cluster.brokers.get_mut(live.len()) {
            broker.kill();
        }
        cluster.await_live(live).await;
        let (of_plain, of_fifo, (settings, _)) = tokio::join!(
            plain.assignment(),
            fifo.assignment(),
            fifo.session(Language::Java)
        );
        assert_eq!(of_plain.unwrap(), ["shard-0/-1", "shard-1/-1"]);
        assert_eq!(of_fifo.unwrap(), queues);
        assert!(is_fifo(&settings));
    }
    let unheard_of = fifo.reading(TOPIC, "new");
    let (assignment, (settings, _)) = tokio::join!(
        unheard_of.assignment(),
        unheard_of.session(Language::Golang)
    );
    assert_eq!(
        (assignment, is_fifo(&settings)),
        (Err(Code::HaNotAvailable), false)
    );
}

#[tokio::test]
async fn a_push_receive_serves_the_named_shard_alone() {
    let cluster = Cluster::with_topic(2).await;
    let wire = Wire::connect(&cluster.nameserver).await;
    cluster.fill(1, 1).await;
    assert_eq!(wire.pushed(QUIET).await, []);
    let mut poll = wire.poll(DEADLINE);
    let broker = poll.message_queue.as_mut().unwrap().broker.as_mut();
    broker.unwrap().name = "shard-1".into();
    assert_eq!(attempts(&wire.receive(poll).await.unwrap()), ["1#1"]);
    wire.leave().await;
    let other = Wire::connect(&cluster.brokers[0]).await;
    assert_eq!(attempts(&other.take(1).await), ["1#2"]);
}

#[tokio::test]
async fn a_shard_that_lacks_a_group_gets_its_settings_and_no_others() {
    let (cluster, wire) = Cluster::grown_with(groups::settings(false, 1, &[500])).await;
    let client = &cluster.client;
    assert_fails(
        groups::create(client, groups::settings(true, 9, &[])).await,
        AlreadyExists,
    );
    assert_fails(
        groups::create(client, groups::settings(false, 1, &[1])).await,
        InvalidArgument,
    );
    assert_eq!(client.route(DEAD_LETTERS).await.unwrap().len(), 2);
    assert_refused(client.route("%DLQ%nobody").await, Code::TopicNotFound);
    cluster.fill(1, 1).await;
    cluster.bury(&wire, 1).await;

    let update = CreateGroupRequest {
        update: true,
        ..groups::settings(false, 9, &[])
    };
    let updated = groups::create(client, update).await.unwrap();
    assert_eq!((updated.max_attempts, updated.backoff_ms.len()), (9, 18));
    assert_eq!(groups::describe(client).await.unwrap().group, Some(updated));
}

#[tokio::test]
async fn a_group_is_not_made_with_the_defaults_while_a_shard_that_may_have_it_is_away() {
    let (mut cluster, wire) = Cluster::grown_with(groups::settings(true, 0, &[])).await;
    cluster.fill(1, 1).await;
    cluster.brokers[0].kill();
    cluster.await_live(&[1]).await;
    assert_eq!(wire.assignment().await, Err(Code::HaNotAvailable));
    let mut waiting = Box::pin(wire.take(1));
    assert_held(&mut waiting).await;
    cluster.brokers[0].start().await;
    assert_eq!(attempts(&waiting.await), ["1#1"]);

    cluster.brokers[0].kill();
    cluster.await_live(&[1]).await;
    let broker = Wire::connect(&cluster.brokers[1]).await;
    assert!(is_fifo(&broker.session(Language::Java).await.0));
}

#[tokio::test]
async fn dead_letters_can_be_read_and_are_redriven_once_to_their_group_alone() {
    let cluster = Cluster::with_topic(2).await;
    let (client, wire) = (&cluster.client, Wire::connect(&cluster.nameserver).await);
    groups::create(client, groups::settings(false, 1, &[]))
        .await
        .unwrap();
    cluster.fill(0, 2).await;
    cluster.fill(1, 2).await;
    cluster.bury(&wire, 4).await;
    let all = ["0#1", "0#1", "1#1", "1#1"];

    let reader = wire.reading(DEAD_LETTERS, "undertakers");
    let letters = reader.take(4).await;
    reader.ack(&letters).await;
    assert_eq!(attempts(&letters), all);
    for system in letters.iter().map(system) {
        let origin = system.dead_letter_queue.as_ref().unwrap();
        assert_eq!(
            (&*origin.topic, &origin.message_id),
            (TOPIC, &system.message_id)
        );
    }

    assert_fails(groups::redrive(client, 1001, 0).await, InvalidArgument);
    let (mut until_ms, mut calls) = (0, Vec::new());
    for limit in [1, 2, 0, 0] {
        let call = groups::redrive(client, limit, until_ms).await.unwrap();
        calls.push((call.redriven, call.remaining));
        until_ms = call.until_ms;
    }
    assert_eq!(calls, [(1, 3), (2, 1), (1, 0), (0, 0)]);
    let redriven = wire.take(4).await;
    assert_eq!(attempts(&redriven), all);
    assert_eq!(system(&redriven[0]).dead_letter_queue, None);
    assert_eq!(visible(client).await, ["0", "0", "1", "1"]);
}

#[tokio::test]
async fn a_reset_moves_the_group_on_every_shard_also_one_that_lacked_it() {
    let (cluster, wire) = Cluster::grown_with(groups::settings(false, 0, &[])).await;
    let client = &cluster.client;
    let lag = async |to_ms| groups::reset(client, to_ms).await.unwrap().topics[0].lag;
    // Shard 1 lacks the topic too.
    assert_eq!(lag(0).await, 0);
    cluster.fill(0, 1).await;
    cluster.fill(1, 2).await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    let between_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    tokio::time::sleep(Duration::from_millis(20)).await;
    cluster.fill(1, 1).await;

    let held = wire.take(4).await;
    wire.ack(&held[..1]).await;
    let progress = groups::describe(client).await.unwrap().topics.remove(0);
    assert_eq!((progress.lag, progress.in_flight), (3, 3));
    assert_eq!(lag(between_ms).await, 1);
    assert_eq!(attempts(&wire.take(1).await), ["1#1"]);
    assert_eq!(lag(0).await, 4);
    assert_eq!(attempts(&wire.take(4).await), ["0#1", "1#1", "1#1", "1#1"]);
    assert_eq!(lag(u64::MAX).await, 0);
    wire.assert_nothing_comes().await;
    wire.reading(TOPIC, "other").take(4).await;
}

#[tokio::test]
async fn a_deleted_group_is_gone_from_every_shard_but_its_dead_letters_stay() {
    let mut cluster = Cluster::start(1, json!({"autoCreate": {"groups": false}})).await;
    admin::create_topic(&cluster.client, TOPIC).await;
    for name in [GROUP, "undertakers"] {
        let group = CreateGroupRequest {
            name: name.into(),
            ..groups::settings(false, 1, &[])
        };
        groups::create(&cluster.client, group).await.unwrap();
    }
    cluster.fill(0, 1).await;
    cluster
        .bury(&Wire::connect(&cluster.nameserver).await, 1)
        .await;
    cluster.grow().await;
    let (client, wire) = (&cluster.client, Wire::connect(&cluster.nameserver).await);

    groups::delete(client).await.unwrap();
    assert_fails(groups::delete(client).await, NotFound);
    assert_fails(groups::describe(client).await, NotFound);
    assert_fails(groups::reset(client, 0).await, NotFound);
    assert_fails(groups::redrive(client, 0, 0).await, NotFound);
    assert_eq!(wire.assignment().await, Err(Code::ConsumerGroupNotFound));
    let reader = wire.reading(DEAD_LETTERS, "undertakers");
    assert_eq!(attempts(&reader.take(1).await), ["0#1"]);
    reader.assert_nothing_comes().await;

    groups::create(client, groups::settings(false, 0, &[]))
        .await
        .unwrap();
    assert_eq!(attempts(&wire.take(1).await), ["0#1"]);
}
