//! Admin requests: what they refuse, and what they must leave alone. The real mqadmin is in e2e/classic.

use super::support::*;

fn about_topic(code: i32, topic: &str) -> Frame {
    Frame::request(code).with("topic", topic)
}

fn about_group(code: i32) -> Frame {
    Frame::request(code).with("consumerGroup", GROUP)
}

fn update_topic(topic: &str, queues: i32) -> Frame {
    about_topic(code::UPDATE_TOPIC, topic)
        .with("readQueueNums", queues)
        .with("writeQueueNums", queues)
        .with("perm", 6)
}

fn update_group(mut settings: Value) -> Frame {
    settings["groupName"] = json!(GROUP);
    Frame::request(code::UPDATE_GROUP).with_body(settings.to_string())
}

fn group_config() -> Frame {
    Frame::request(code::GROUP_CONFIG).with("group", GROUP)
}

fn delete_group() -> Frame {
    Frame::request(code::DELETE_GROUP).with("groupName", GROUP)
}

fn reset(timestamp: i64) -> Frame {
    about_topic(code::RESET_OFFSETS, TOPIC)
        .with("group", GROUP)
        .with("timestamp", timestamp)
        .with("isForce", true)
        .with("queueId", -1)
        .with("offset", -1)
}

fn text_of(frame: &Frame) -> &str {
    str::from_utf8(&frame.body).unwrap()
}

async fn topic_list(node: &Node) -> Value {
    let mut nameserver = Classic::to_nameserver(node).await;
    json_of(&nameserver.persist(Frame::request(code::TOPIC_LIST)).await)["topicList"].take()
}

#[tokio::test]
async fn a_topic_that_cannot_be_is_refused_and_nothing_changes() {
    let (node, mut client) = standalone(json!({})).await;
    let config = || about_topic(code::TOPIC_CONFIG, TOPIC);
    let (before, listed) = (client.ok(config()).await, topic_list(&node).await);
    let grown = || update_topic(TOPIC, 8);
    for (request, cure) in [
        (grown().with("readQueueNums", 4), "the same number"),
        (grown().with("perm", 4), "perm 6"),
        (grown().with("perm", 2), "perm 6"),
        (grown().with("perm", 7), "perm 6"),
        (grown().with("topicSysFlag", 1), "leave -u and -s out"),
        (grown().with("attributes", "+message.type=LITE"), "MIXED"),
        (grown().with("attributes", "+reserve.time=1"), "`retention`"),
        (grown().with("attributes", "\u{1b}[2J"), "+message.type"),
        (update_topic(TOPIC, 3), "-r 4 -w 4"),
        (update_topic("new", 0), "1 to 256"),
        (update_topic("new", 257), "1 to 256"),
        (update_topic("new", -1), "writeQueueNums"),
        (update_topic("a\nb", 1), "A-Z a-z"),
        (update_topic("TBW102", 8), "another name"),
        (update_topic(DEAD_LETTERS, 8), "one queue"),
    ] {
        let refused = client.expect(INVALID_PARAMETER, request).await;
        assert_mentions(&refused.remark, &[cure]);
        assert!(!refused.remark.contains(char::is_control), "{refused:?}");
    }
    assert_eq!(client.ok(config()).await.body, before.body);
    assert_eq!(topic_list(&node).await, listed);
}

#[tokio::test]
async fn a_group_that_cannot_be_is_refused_and_not_created() {
    let (_node, mut client) = standalone(json!({})).await;
    let steps = |next| json!({"groupRetryPolicy": {"customizedRetryPolicy": {"next": next}}});
    for (settings, cure) in [
        (json!({"consumeEnable": false}), "stop its consumers"),
        (json!({"retryQueueNums": 0}), "retryQueueNums at 1"),
        (json!({"brokerId": 1}), "brokerId at 0"),
        (json!({"notifyConsumerIdsChangedEnable": false}), "leave"),
        (json!({"consumeTimeoutMinute": 1}), "at 15"),
        (json!({"attributes": {"+priority.factor": "1"}}), "leave"),
        (json!({"retryMaxTimes": -1}), "0 to 999"),
        (json!({"retryMaxTimes": 1000}), "0 to 999"),
        (json!({"retryMaxTimes": "many"}), "JSON"),
        (steps(json!([1])), "100ms to 12h"),
        (steps(json!([(1_u64 << 32) + 1000])), "100ms to 12h"),
    ] {
        let refused = client.expect(INVALID_PARAMETER, update_group(settings));
        assert_mentions(&refused.await.remark, &[cure]);
    }
    client.expect(GROUP_NOT_EXIST, group_config()).await;
    client.expect(GROUP_NOT_EXIST, reset(0)).await;
    let connections = about_group(code::CONSUMER_CONNECTIONS);
    client.expect(CONSUMER_NOT_ONLINE, connections).await;
    client.ok(about_group(code::CONSUMER_PROGRESS)).await;
    let all = client.ok(Frame::request(code::ALL_GROUP_CONFIGS)).await;
    assert_eq!(json_of(&all), json!({"subscriptionGroupTable": {}}));
}

#[tokio::test]
async fn an_update_keeps_what_it_does_not_name() {
    let (node, mut client) = standalone(json!({})).await;
    node.table(&words("topic create paid --type transaction"))
        .await;
    for (attributes, expected) in [
        ("", "TRANSACTION"),
        ("+queue.type=SimpleCQ,-reserve.time", "TRANSACTION"),
        ("+message.type=DELAY", "DELAY"),
        ("-message.type", "MIXED"),
    ] {
        let update = update_topic("paid", 6).with("attributes", attributes);
        client.ok(update).await;
        let config = json_of(&client.ok(about_topic(code::TOPIC_CONFIG, "paid")).await);
        assert_eq!(config["attributes"]["message.type"], expected);
        assert_eq!(config["writeQueueNums"], 6);
    }

    let doubling = json!({"initial": 1000, "max": 5000, "multiplier": 2});
    let policy = json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": doubling});
    for settings in [
        json!({"consumeMessageOrderly": true, "groupRetryPolicy": policy}),
        json!({"retryMaxTimes": 0, "groupRetryPolicy": {"type": "CUSTOMIZED"}}),
        json!({}),
    ] {
        client.ok(update_group(settings)).await;
    }
    let config = json_of(&client.ok(group_config()).await);
    assert_eq!(config["consumeMessageOrderly"], true);
    assert_eq!(config["retryMaxTimes"], 0);
    let steps = &config["groupRetryPolicy"]["customizedRetryPolicy"]["next"];
    assert_eq!(*steps, json!([1000, 2000, 4000, 5000]));
    // The usual recipe for reading dead letters.
    client.ok(update_topic(DEAD_LETTERS, 1)).await;
}

#[tokio::test]
async fn a_deletion_spares_undecided_transactions_and_names_a_wrong_cluster() {
    let (node, mut client) = standalone(json!({})).await;
    let delete = || about_topic(code::DELETE_TOPIC, TOPIC);
    let sent = client.ok(half(TOPIC, 0, "undecided")).await;
    let refused = client.expect(SYSTEM_ERROR, delete()).await;
    assert_mentions(&refused.remark, &["1 pending", "settle them"]);
    client.ok(decide(&sent, sys_flag::ROLLBACK)).await;
    client.ok(delete()).await;
    let status = about_topic(code::TOPIC_STATUS, TOPIC);
    client.expect(TOPIC_NOT_EXIST, status).await;

    let mut nameserver = Classic::to_nameserver(&node).await;
    let elsewhere = about_topic(code::DELETE_ROUTE, TOPIC).with("clusterName", "Default");
    let refused = nameserver.expect(INVALID_PARAMETER, elsewhere).await;
    assert_mentions(&refused.remark, &["-c DefaultCluster"]);
}

#[tokio::test]
async fn only_the_order_that_routes_have_can_be_pinned() {
    let (node, _) = standalone(json!({})).await;
    let mut nameserver = Classic::to_nameserver(&node).await;
    let setting = |code| {
        let request = Frame::request(code).with("key", TOPIC);
        request.with("namespace", "ORDER_TOPIC_CONFIG")
    };
    let put = |value| setting(code::PUT_SETTING).with("value", value);
    nameserver.ok(put("shard-0:4")).await;
    let refused = nameserver.expect(INVALID_PARAMETER, put("shard-0:2")).await;
    assert_mentions(&refused.remark, &["shard-0:4", "updateTopic"]);
    let pinned = nameserver.ok(setting(code::GET_SETTING)).await;
    assert_eq!(&pinned.fields["value"], "shard-0:4");
    let other = put("shard-0:4").with("namespace", "PROJECT_CONFIG");
    nameserver.expect(NOT_SUPPORTED, other).await;
}

#[tokio::test]
async fn a_reset_stands_until_a_consumer_pulls_from_there() {
    let (_node, mut client) = standalone(json!({})).await;
    for body in ["a", "b", "c"] {
        client.ok(send(TOPIC, 0, body)).await;
    }
    client.ok(update_offset(TOPIC, 0, 3)).await;
    let to = |queue, offset| reset(0).with("queueId", queue).with("offset", offset);
    let refused = client.expect(INVALID_PARAMETER, to(0, 4)).await;
    assert_mentions(&refused.remark, &["0 to 3"]);
    client.expect(INVALID_PARAMETER, to(4, 0)).await;
    let elsewhere = reset(0).with("topic", "absent");
    client.expect(TOPIC_NOT_EXIST, elsewhere).await;
    assert_eq!(client.offset(0).await, 3);

    client.ok(to(0, 1)).await;
    client.ok(update_offset(TOPIC, 0, 3)).await;
    let stale = committing(pull(TOPIC, 0, 3), 3);
    let moved = client.expect(PULL_OFFSET_MOVED, stale).await;
    assert_eq!(number(&moved, "nextBeginOffset"), 1);
    assert_eq!(client.offset(0).await, 1);
    let pulled = client.ok(pull(TOPIC, 0, 1)).await;
    assert_eq!(texts(&records(&pulled)), ["b", "c"]);
    client.ok(update_offset(TOPIC, 0, 2)).await;
    assert_eq!(client.offset(0).await, 2);

    client.ok(reset(-1).with("isForce", false)).await;
    assert_eq!(client.offset(0).await, 2);
    client.ok(reset(-1)).await;
    assert_eq!(client.offset(0).await, 3);
}

#[tokio::test]
async fn a_broadcasting_group_shows_no_lag() {
    let (_node, mut client) = standalone(json!({})).await;
    client.ok(send(TOPIC, 0, "a")).await;
    for (model, has_lag) in [("BROADCASTING", false), ("CLUSTERING", true)] {
        let mut member = consumer("*");
        member["messageModel"] = json!(model);
        client.ok(heartbeat("a", member)).await;
        let progress = client.ok(about_group(code::CONSUMER_PROGRESS)).await;
        assert_eq!(text_of(&progress).contains(r#""brokerOffset":1"#), has_lag);
    }
    let many = about_group(code::CONSUMER_PROGRESS).with("topicList", "a;".repeat(65));
    let refused = client.expect(INVALID_PARAMETER, many).await;
    assert_mentions(&refused.remark, &["64 topics"]);
}

#[tokio::test]
async fn a_change_needs_every_shard_and_a_listing_does_not() {
    let mut cluster = Cluster::start(2, 1, json!({})).await;
    let mut first = Classic::to_broker(&cluster.brokers[0]).await;
    let mut second = Classic::to_broker(&cluster.brokers[1]).await;
    first.persist(update_topic("paid", 2)).await;
    first.persist(update_group(json!({}))).await;
    let status = second.persist(about_topic(code::TOPIC_STATUS, "paid"));
    assert_eq!(text_of(&status.await).matches("shard-1").count(), 2);
    let listed = json!([RETRIES, "RMQ_SYS_TRACE_TOPIC", TOPIC, "paid"]);
    assert_eq!(topic_list(&cluster.nameserver).await, listed);

    cluster.brokers[1].kill();
    let refused = first.expect(SERVICE_NOT_AVAILABLE, delete_group()).await;
    assert_mentions(&refused.remark, &["shard-1", "retry"]);
    assert_eq!(topic_list(&cluster.nameserver).await, listed);
}
