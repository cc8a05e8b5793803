//! A group's members, their subscriptions, and their locks.

use halfmq_remoting::code::CONSUMERS_CHANGED as CHANGED;

use super::support::*;

fn by_sql(text: &str) -> Value {
    let mut consumer = consumer(text);
    consumer["subscriptionDataSet"][0]["expressionType"] = json!("SQL92");
    consumer
}

#[tokio::test]
async fn members_are_told_when_one_joins_unregisters_or_disconnects_but_not_when_it_renews() {
    let (node, mut first) = standalone(json!({})).await;
    first.expect(SYSTEM_ERROR, consumer_list()).await;
    first.join("a").await;
    let (mut second, mut third) = (
        Classic::to_broker(&node).await,
        Classic::to_broker(&node).await,
    );
    third.join("c").await;
    first.await_quiet(CHANGED).await;

    second.join("b").await;
    let notice = first.next_request(CHANGED).await;
    assert!(notice.is_one_way() && &notice.fields["consumerGroup"] == GROUP);
    assert_eq!(first.members().await, ["a", "b", "c"]);
    second.join("b").await;
    second
        .ok(unregister("b").with("producerGroup", GROUP))
        .await;
    first.assert_no_request(CHANGED).await;

    second
        .ok(unregister("b").with("consumerGroup", GROUP))
        .await;
    first.next_request(CHANGED).await;
    assert_eq!(first.members().await, ["a", "c"]);
    // Its pull must not keep it in the group.
    third.start(waiting(pull_as_member(0), DEADLINE)).await;
    drop(third);
    first.next_request(CHANGED).await;
    assert_eq!(first.members().await, ["a"]);
}

#[tokio::test]
async fn a_client_id_is_listed_once_and_stays_when_its_earlier_connection_closes() {
    let (node, mut old) = standalone(json!({})).await;
    let mut new = Classic::to_broker(&node).await;
    old.join("same").await;
    new.join("same").await;
    assert_eq!(new.members().await, ["same"]);
    drop(old);
    new.await_quiet(CHANGED).await;
    assert_eq!(new.members().await, ["same"]);
}

#[tokio::test]
async fn members_that_disagree_each_pull_by_their_own_subscription() {
    let (node, mut first) = standalone(json!({})).await;
    first.send_tagged(&["a", "b", "c"]).await;
    let (mut second, mut third) = (
        Classic::to_broker(&node).await,
        Classic::to_broker(&node).await,
    );
    first.ok(heartbeat("first", consumer("a"))).await;
    second.ok(heartbeat("second", consumer("b || c"))).await;
    third.ok(heartbeat("third", by_sql("TAGS <> 'b'"))).await;
    let sql = pull_as_member(0).with("expressionType", "SQL92");
    assert_eq!(texts(&records(&first.ok(pull_as_member(0)).await)), ["a"]);
    assert_eq!(
        texts(&records(&second.ok(pull_as_member(0)).await)),
        ["b", "c"]
    );
    assert_eq!(texts(&records(&third.ok(sql).await)), ["a", "c"]);

    // Neither a stale subscription nor another member's may hide messages.
    third
        .ok(unregister("third").with("consumerGroup", GROUP))
        .await;
    let mut unknown = Classic::to_broker(&node).await;
    let newer = first.ok(pull_as_member(0).with("subVersion", 2)).await;
    for pulled in [newer, unknown.ok(pull_as_member(0)).await] {
        assert_eq!(texts(&records(&pulled)), ["a", "b", "c"]);
    }
}

#[tokio::test]
async fn two_clients_with_one_id_do_not_filter_for_each_other() {
    let (node, mut first) = standalone(json!({})).await;
    first.send_tagged(&["a", "b"]).await;
    let mut second = Classic::to_broker(&node).await;
    let mut later = consumer("b");
    later["subscriptionDataSet"][0]["subVersion"] = json!(2);
    first.ok(heartbeat("same", consumer("a"))).await;
    second.ok(heartbeat("same", later)).await;
    let pulled = records(&first.ok(pull_as_member(0)).await);
    assert!(texts(&pulled).contains(&"a"), "{:?}", texts(&pulled));
}

#[tokio::test]
async fn an_sql_filter_must_parse_and_a_pull_is_never_served_without_it() {
    let (_node, mut client) = standalone(json!({})).await;
    client.send_tagged(&["a", "b"]).await;
    let sql = |pull: Frame| pull.with("expressionType", "SQL92");
    let own = |text| sql(pull(TOPIC, 0, 0)).with("subscription", text);
    client.ok(check_sql("TAGS = 'b'")).await;
    for request in [check_sql("TAGS = "), own("TAGS = ")] {
        client.expect(SUBSCRIPTION_PARSE_FAILED, request).await;
    }
    assert_eq!(texts(&records(&client.ok(own("TAGS = 'b'")).await)), ["b"]);
    client
        .expect(SUBSCRIPTION_NOT_EXIST, sql(pull_as_member(0)))
        .await;
}

#[tokio::test]
async fn a_heartbeat_as_go_writes_it_is_understood() {
    let (_node, client) = standalone(json!({})).await;
    let mut client = client.speaking(GO);
    client.send_tagged(&["a", "b"]).await;
    let nanoseconds = 1_700_000_000_000_000_000_i64;
    let mut consumer = consumer("b");
    consumer["subscriptionDataSet"] = json!([{
        "classFilterMode": false, "topic": TOPIC, "subString": "b", "tagsSet": ["b"],
        "codeSet": ["98"], "subVersion": nanoseconds, "expressionType": "",
    }]);
    let answer = client.ok(heartbeat("10.0.0.1@1", consumer)).await;
    assert!(
        answer.fields.is_empty(),
        "it would make clients leave out subscriptions"
    );
    let pulled = client
        .ok(pull_as_member(0).with("subVersion", nanoseconds))
        .await;
    assert_eq!(texts(&records(&pulled)), ["b"]);
}

#[tokio::test]
async fn a_lock_is_one_clients_until_that_one_unlocks_even_if_it_disconnects() {
    let (node, mut holder) = standalone(json!({})).await;
    let mut rival = Classic::to_broker(&node).await;
    holder.join("a").await;
    assert_eq!(holder.lock("a", &[0, 1]).await, [0, 1]);
    assert_eq!(holder.lock("a", &[1]).await, [1]);
    rival
        .persist(locking(code::UNLOCK, "b", "shard-0", &[0, 1]))
        .await;
    assert_eq!(rival.lock("b", &[0, 1, 2]).await, [2]);
    let elsewhere = rival
        .persist(locking(code::LOCK, "b", "shard-1", &[3]))
        .await;
    assert_eq!(elsewhere.body, r#"{"lockOKMQSet":[]}"#);

    holder
        .start(locking(code::UNLOCK, "a", "shard-0", &[1]).one_way())
        .await;
    drop(holder);
    eventually("the holder to leave", async || {
        rival.members().await.is_empty()
    })
    .await;
    assert_eq!(rival.lock("b", &[0, 1]).await, [1]);
}

#[tokio::test]
async fn of_clients_that_ask_for_a_queue_at_once_only_one_gets_it() {
    let (_node, mut client) = standalone(json!({})).await;
    client.join("a").await;
    let asking = |n: u32| locking(code::LOCK, &n.to_string(), "shard-0", &[0]);
    let mut granted = Vec::new();
    for (n, opaque) in (0..).zip(client.start_all((0..20).map(asking)).await) {
        let mut answer = client.answer(opaque).await;
        if answer.code == SERVICE_NOT_AVAILABLE {
            answer = client.persist(asking(n)).await;
        }
        granted.extend(json_of(&answer)["lockOKMQSet"].as_array().unwrap().clone());
    }
    assert_eq!(
        granted,
        [json!({"brokerName": "shard-0", "queueId": 0, "topic": TOPIC})]
    );
}

#[tokio::test]
async fn a_go_consumers_sql_filter_applies_though_its_pulls_say_tag_on_any_connection() {
    let (node, mut client) = standalone(json!({})).await;
    client.send_tagged(&["a", "b"]).await;
    client.ok(heartbeat("go", by_sql("TAGS = 'b'"))).await;
    let mut pull = pull_as_member(0);
    pull.fields.remove("subVersion");
    for client in [&mut client, &mut Classic::to_broker(&node).await] {
        client.dialect = GO;
        let pulled = client.ok(pull.clone()).await;
        assert_eq!(texts(&records(&pulled)), ["b"]);
    }

    // With no member left, nothing says that the pull may go unfiltered.
    let leave = Frame::request(code::UNREGISTER).with("clientID", "go");
    client
        .ok(leave.with("consumerGroup", &pull.fields["consumerGroup"]))
        .await;
    client.expect(SUBSCRIPTION_NOT_EXIST, pull).await;
}
