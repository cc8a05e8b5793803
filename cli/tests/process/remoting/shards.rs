//! Each broker's ports serve its own shard, and clients treat all shards alike.

use halfmq_remoting::code::CHECK_TRANSACTION as CHECK;
use halfmq_remoting::sys_flag::COMMIT;

use super::support::*;
use crate::support::column;

async fn two_shards(settings: Value) -> (Cluster, Classic, Classic) {
    let cluster = Cluster::start(2, 1, settings).await;
    let first = Classic::to_broker(&cluster.brokers[0]).await;
    let second = Classic::to_broker(&cluster.brokers[1]).await;
    (cluster, first, second)
}

#[tokio::test]
async fn a_topic_that_only_another_shard_has_is_served_as_empty_and_then_with_the_same_queues() {
    let (cluster, mut first, mut second) =
        two_shards(json!({"autoCreate": {"topics": true}})).await;
    let topics = ["pulled", "asked", "sent"];
    for topic in topics {
        first
            .ok(send(topic, 0, "first").with("defaultTopicQueueNums", 6))
            .await;
    }
    let both = [0, 1].map(|shard| cluster.brokers[shard].address("remoting_broker"));
    assert_eq!(cluster.routed("pulled").await, both);

    second
        .expect(QUERY_NOT_FOUND, query_key("pulled", "k"))
        .await;
    assert_eq!(
        number(
            &second.ok(query_queue(code::MAX_OFFSET, "pulled", 5)).await,
            "offset"
        ),
        0
    );
    assert_eq!(second.read("pulled", 5).await, []);
    assert_eq!(
        number(&second.ok(query_offset("asked", 5)).await, "offset"),
        0
    );
    for topic in topics {
        second.ok(send(topic, 5, "second")).await;
        assert_eq!(texts(&second.read(topic, 5).await), ["second"]);
        assert_eq!(first.read(topic, 5).await, []);
    }
}

#[tokio::test]
async fn a_half_is_checked_and_decided_only_through_its_own_shard() {
    let (cluster, mut first, mut second) = two_shards(eager_checks()).await;
    second.ok(producer_heartbeat("b", PRODUCERS)).await;
    let sent = first.ok(half(TOPIC, 0, "orphan")).await;
    drop(first);
    second.assert_no_request(CHECK).await;
    second.expect(SYSTEM_ERROR, decide(&sent, COMMIT)).await;

    let mut first = Classic::to_broker(&cluster.brokers[0]).await;
    first.ok(producer_heartbeat("b", PRODUCERS)).await;
    let check = first.next_request(CHECK).await;
    assert_eq!(&check.fields["bname"], "shard-0");
    first.ok(answer_check(&check, COMMIT)).await;
    assert_eq!(texts(&first.read(TOPIC, 0).await), ["orphan"]);

    second.ok(half(TOPIC, 0, "own")).await;
    let check = second.next_request(CHECK).await;
    assert_eq!(
        (&check.fields["bname"], texts(&records(&check))),
        ("shard-1", vec!["own"])
    );
}

#[tokio::test]
async fn a_shard_that_is_away_stays_in_the_route_and_the_other_serves_on() {
    let (mut cluster, mut first, _second) = two_shards(json!({})).await;
    let before = cluster.routed(TOPIC).await;
    let mut names = Classic::to_nameserver(&cluster.nameserver).await;
    names.expect(TOPIC_NOT_EXIST, route("TBW102")).await;
    first.join("a").await;
    cluster.brokers[1].kill();
    let client = cluster.nameserver.client().await;
    let noticed = async || crate::support::admin::node(&client).await.live_shards == [0];
    eventually("the nameserver to miss the shard", noticed).await;

    assert_eq!(before.len(), 2);
    assert_eq!(cluster.routed(TOPIC).await, before);
    first.join("a").await;
    first.send_tagged(&["still"]).await;
    assert_eq!(
        texts(&records(&first.ok(pull_as_member(0)).await)),
        ["still"]
    );
}

#[tokio::test]
async fn a_shard_that_is_to_go_leaves_the_routes_for_sending_before_it_refuses_sends() {
    let mut cluster = crate::shards::Cluster::with_topic(2).await;
    let mut names = Classic::to_nameserver(&cluster.nameserver).await;
    let mut perms = async || {
        let route = json_of(&names.persist(route(TOPIC)).await);
        json!(column(&route["queueDatas"], "perm"))
    };
    let mut leaving = Classic::to_broker(&cluster.brokers[1]).await;
    assert_eq!(perms().await, json!([6, 6]));

    cluster.reshard(2, 1, "Drain").await;
    assert_eq!(perms().await, json!([6, 4]));
    let sent = leaving.ok(half(TOPIC, 0, "by an old route")).await;

    cluster.reshard(2, 1, "Seal").await;
    let batch = send_batch(TOPIC, 0, &[entry("late", &[])]);
    for late in [send(TOPIC, 0, "late"), half(TOPIC, 0, "late"), batch] {
        leaving.expect(SERVICE_NOT_AVAILABLE, late).await;
    }
    let own_copy = send(RETRIES, 0, "failed on another shard");
    leaving.expect(SERVICE_NOT_AVAILABLE, own_copy).await;
    leaving.ok(decide(&sent, COMMIT)).await;
    assert_eq!(texts(&leaving.read(TOPIC, 0).await), ["by an old route"]);

    cluster.reshard(2, 1, "Done").await;
    assert_eq!(perms().await, json!([6]));
}
