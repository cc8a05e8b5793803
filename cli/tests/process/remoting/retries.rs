//! Messages that a consumer sends back. Upstream's long waits are tested on the shard's manual clock.

use super::support::*;

async fn with_quick_retries() -> (Node, Classic) {
    let (node, client) = standalone(json!({})).await;
    node.table(&[
        "group",
        "create",
        GROUP,
        "--backoff=100ms",
        "--max-attempts=3",
    ])
    .await;
    (node, client)
}

/// As Java sends when a send-back has failed, or an orderly consumer gives up.
fn own_copy(body: &str, reconsume_times: u32, limit: u32) -> Frame {
    let copy = send(RETRIES, 0, body)
        .with("producerGroup", "CLIENT_INNER_PRODUCER")
        .with("reconsumeTimes", reconsume_times)
        .with("maxReconsumeTimes", limit);
    in_letters(having(copy, &[("RETRY_TOPIC", TOPIC), ("DELAY", "1")]))
}

#[tokio::test]
async fn a_message_returns_as_the_same_one_until_it_is_a_dead_letter_that_can_be_redriven() {
    let (node, mut client) = with_quick_retries().await;
    let sent = client
        .ok(having(
            send(TOPIC, 0, "failing"),
            &[("TAGS", "a"), ("own", "1")],
        ))
        .await;
    let mut record = client.await_record(TOPIC, 0).await;
    for (times, topic, offset) in [(1, RETRIES, 0), (2, RETRIES, 1), (3, DEAD_LETTERS, 0)] {
        client.ok(send_back(record.id.offset, 0)).await;
        record = client.await_record(topic, offset).await;
        assert_eq!((&*record.topic, record.reconsume_times), (topic, times));
        let names = [
            "UNIQ_KEY",
            "ORIGIN_MESSAGE_ID",
            "RETRY_TOPIC",
            "TAGS",
            "own",
        ];
        let (key, id) = (&sent.fields["transactionId"], &sent.fields["msgId"]);
        assert_eq!(
            names.map(|it| properties(&record)[it]),
            [key, id, TOPIC, "a", "1"]
        );
    }

    client.ok(update_offset(TOPIC, 0, 1)).await;
    node.table(&["group", "redrive", GROUP]).await;
    let mut again = Vec::new();
    for queue in 0..4 {
        again.extend(client.read(TOPIC, queue).await);
        let other = pull(TOPIC, queue, (queue == 0).into()).with("consumerGroup", "others");
        assert_eq!(records(&client.call(other).await), []);
    }
    again.retain(|it| it.id != id_of(&sent));
    assert_eq!(
        (texts(&again), again[0].reconsume_times),
        (vec!["failing"], 0)
    );
}

#[tokio::test]
async fn a_negative_level_or_the_clients_own_limit_makes_a_dead_letter_at_once() {
    let (_node, mut client) = with_quick_retries().await;
    client.send_tagged(&["hopeless", "limited"]).await;
    let all = client.read(TOPIC, 0).await;
    client.ok(send_back(all[0].id.offset, -1)).await;
    client
        .ok(send_back(all[1].id.offset, 0).with("maxReconsumeTimes", 0))
        .await;
    assert_eq!(
        texts(&client.read(DEAD_LETTERS, 0).await),
        ["hopeless", "limited"]
    );
}

#[tokio::test]
async fn a_consumers_own_copy_is_retried_unless_it_is_over_its_limit_or_from_an_orderly_group() {
    let (_node, mut client) = with_quick_retries().await;
    client.ok(own_copy("again", 5, 5)).await;
    client.ok(own_copy("over", 6, 5)).await;
    client.lock("a", &[0]).await;
    client.ok(own_copy("orderly", 5, 5)).await;
    assert_eq!(
        texts(&client.read(DEAD_LETTERS, 0).await),
        ["over", "orderly"]
    );
    let retry = client.await_record(RETRIES, 0).await;
    assert_eq!((&retry.body[..], retry.reconsume_times), (&b"again"[..], 5));
    assert_eq!(properties(&retry)["RETRY_TOPIC"], TOPIC);
}

#[tokio::test]
async fn a_retry_of_a_committed_message_is_no_half() {
    let (node, mut client) = with_quick_retries().await;
    let sent = client.ok(half(TOPIC, 0, "sent back")).await;
    client.ok(decide(&sent, sys_flag::COMMIT)).await;
    client.ok(send_back(id_of(&sent).offset, 0)).await;
    client.await_record(RETRIES, 0).await;
    let mut copy = own_copy("copied by 4.4.0", 1, 16);
    let properties = copy.fields["i"].to_owned() + &joined(&[("TRAN_MSG", "true")]);
    copy.fields.insert("i", properties);
    client.ok(copy).await;
    assert_eq!(
        client.await_record(RETRIES, 1).await.body,
        "copied by 4.4.0"
    );
    assert_eq!(node.topic_metric("halfmq_half_messages_pending").await, 0);
}

#[tokio::test]
async fn on_a_full_disk_a_send_back_fails_and_go_hears_nothing_but_can_pull_on() {
    let (mut node, mut client) = standalone(json!({})).await;
    let offset = id_of(&client.ok(send(TOPIC, 0, "failing")).await).offset;
    node.configure(json!({"storage": {"minFree": "1000Ti"}}));
    node.crash().await;
    let mut java = Classic::to_broker(&node).await;
    let is_full = async || java.call(send(TOPIC, 1, "x")).await.remark.contains("disk");
    eventually("sends to be refused", is_full).await;
    java.expect(SERVICE_NOT_AVAILABLE, send_back(offset, 0))
        .await;

    let mut go = Classic::to_broker(&node).await.speaking(GO);
    let failing = go.start(send_back(offset, 0)).await;
    go.assert_unanswered(failing).await;
    assert_eq!(texts(&go.read(TOPIC, 0).await), ["failing"]);
}
