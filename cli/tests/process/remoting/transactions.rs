//! Halves, decisions and checks.

use halfmq_remoting::code::CHECK_TRANSACTION as CHECK;
use halfmq_remoting::sys_flag::{COMMIT, ROLLBACK};

use super::support::*;

const UNKNOWN: i32 = 0;

fn unchecked() -> Value {
    json!({"transactionCheck": {"timeout": "1h"}})
}

#[tokio::test]
async fn a_half_has_an_offset_id_and_takes_its_place_in_the_queue_at_its_commit() {
    let (_node, mut client) = standalone(unchecked()).await;
    let sent = client
        .ok(having(half(TOPIC, 1, "paid"), &[("KEYS", "k")]))
        .await;
    assert_eq!(
        sent.fields["msgId"],
        id_of(&sent).to_string().to_uppercase()
    );
    client.ok(decide(&sent, UNKNOWN)).await;
    client.ok(send(TOPIC, 1, "plain")).await;
    assert_eq!(texts(&client.read(TOPIC, 1).await), ["plain"]);
    client.expect(QUERY_NOT_FOUND, query_key(TOPIC, "k")).await;

    for _ in 0..2 {
        client.ok(decide(&sent, COMMIT)).await;
    }
    let all = client.read(TOPIC, 1).await;
    assert_eq!(texts(&all), ["plain", "paid"]);
    assert_eq!(
        (all[1].sys_flag, all[1].half_offset),
        (COMMIT, id_of(&sent).offset)
    );
    assert_eq!(
        properties(&all[1])["UNIQ_KEY"],
        &sent.fields["transactionId"]
    );
    assert_eq!(properties(&all[1]).get("TRAN_MSG"), None);
    let viewed = records(&client.ok(view(id_of(&sent).offset)).await);
    assert_eq!((texts(&viewed), viewed[0].queue_offset), (vec!["paid"], 1));
}

#[tokio::test]
async fn decisions_and_offsets_count_though_their_client_closes_at_once() {
    let (node, mut reader) = standalone(unchecked()).await;
    // Go's are not one-way, so it closes on unread answers, which resets the connection.
    for (queue, is_go, tls) in [(0, false, false), (1, true, false), (2, false, true)] {
        let mut client = Classic::connect(node.address("remoting_broker"), tls).await;
        let mut last = Vec::new();
        for opaque in client
            .start_all((0..50).map(|_| half(TOPIC, queue, "x")))
            .await
        {
            last.push(decide(&client.answer(opaque).await, COMMIT));
        }
        last.push(update_offset(TOPIC, queue as u32, 7));
        client
            .start_all(
                last.into_iter()
                    .map(|it| if is_go { it } else { it.one_way() }),
            )
            .await;
        drop(client);
        let all_count = async || {
            let queue = queue as u32;
            reader.read(TOPIC, queue).await.len() == 50 && reader.offset(queue).await == 7
        };
        eventually("the last frames to count", all_count).await;
    }
}

#[tokio::test]
async fn a_decision_or_an_offset_is_answered_unless_it_is_one_way() {
    let (_node, client) = standalone(unchecked()).await;
    let mut client = client.speaking(GO);
    let sent = client.ok(half(TOPIC, 0, "x")).await;
    let requests = [
        decide(&sent, COMMIT),
        update_offset(TOPIC, 0, 1),
        Frame::request(324),
    ];
    let one_way = client.start_all(requests.clone().map(Frame::one_way)).await;
    for (request, status) in requests.into_iter().zip([SUCCESS, SUCCESS, NOT_SUPPORTED]) {
        client.expect(status, request).await;
    }
    client.assert_unanswered(one_way[0]).await;
    assert!(client.answers.is_empty(), "{:?}", client.answers);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_connection_that_delivers_nothing_uses_up_no_further_checks() {
    let (node, mut deaf) = standalone(eager_checks()).await;
    // The first check fills its receive buffer, and none of the second arrives.
    deaf.ok(half(TOPIC, 0, &"x".repeat(256 << 10))).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let mut healthy = Classic::to_broker(&node).await;
    healthy.ok(producer_heartbeat("healthy", PRODUCERS)).await;
    let asked = records(&healthy.next_request(CHECK).await);
    let number = properties(&asked[0])["TRANSACTION_CHECK_TIMES"];
    assert!(["1", "2", "3"].contains(&number), "it got check {number}");
}

#[tokio::test]
async fn checks_go_on_through_unknown_answers_and_the_first_of_two_decisions_wins() {
    let (node, mut client) = standalone(eager_checks()).await;
    let sent = client.ok(half(TOPIC, 2, "slow")).await;
    let mut check = Frame::default();
    for times in ["1", "2", "3"] {
        check = client.next_request(CHECK).await;
        assert!(check.is_one_way());
        for (name, of_send) in [
            ("msgId", "transactionId"),
            ("transactionId", "transactionId"),
            ("offsetMsgId", "msgId"),
            ("tranStateTableOffset", "queueOffset"),
        ] {
            assert_eq!(check.fields[name], sent.fields[of_send], "{name}");
        }
        let half = records(&check).remove(0);
        assert_eq!(
            (&*half.topic, half.queue, &half.body[..]),
            (TOPIC, 2, &b"slow"[..])
        );
        let shown =
            ["PGROUP", "UNIQ_KEY", "TRANSACTION_CHECK_TIMES"].map(|it| properties(&half)[it]);
        assert_eq!(shown, [PRODUCERS, &sent.fields["transactionId"], times]);
        client.ok(answer_check(&check, UNKNOWN)).await;
    }
    let race = [
        decide(&sent, COMMIT),
        answer_check(&check, COMMIT),
        answer_check(&check, ROLLBACK),
    ];
    for (opaque, status) in
        client
            .start_all(race)
            .await
            .into_iter()
            .zip([SUCCESS, SUCCESS, SYSTEM_ERROR])
    {
        assert_eq!(client.answer(opaque).await.code, status);
    }
    assert_eq!(texts(&client.read(TOPIC, 2).await), ["slow"]);
    assert_eq!(
        (
            node.outcomes("committed").await,
            node.outcomes("rolled_back").await
        ),
        (1, 0)
    );
    client.await_quiet(CHECK).await;
}

#[tokio::test]
async fn a_decision_must_name_the_halfs_unique_key_and_producer_group() {
    let (node, mut client) = standalone(unchecked()).await;
    let (sent, other) = (
        client.ok(half(TOPIC, 0, "x")).await,
        client.ok(half(TOPIC, 0, "y")).await,
    );
    for verdict in [COMMIT, ROLLBACK] {
        let with_other_key = decide(&other, verdict).with("commitLogOffset", id_of(&sent).offset);
        for wrong in [
            with_other_key,
            decide(&sent, verdict).with("producerGroup", "others"),
        ] {
            client.expect(SYSTEM_ERROR, wrong).await;
        }
    }
    assert_eq!(node.topic_metric("halfmq_half_messages_pending").await, 2);
    assert_eq!(node.logged("a decision may be lost").len(), 1);

    let mut without_the_optional_id = decide(&sent, COMMIT);
    without_the_optional_id.fields.remove("transactionId");
    client.ok(without_the_optional_id).await;
    assert_eq!(texts(&client.read(TOPIC, 0).await), ["x"]);
}

#[tokio::test]
async fn a_message_that_is_sent_again_after_its_rollback_is_delivered_once_in_either_order() {
    let (_node, mut client) = standalone(unchecked()).await;
    for (queue, is_overtaken) in [(0, false), (1, true)] {
        let message = half(TOPIC, queue, "reused");
        let first = client.ok(message.clone()).await;
        if !is_overtaken {
            client.ok(decide(&first, ROLLBACK)).await;
        }
        let second = client.ok(message).await;
        assert_eq!(number(&second, "queueOffset"), i64::from(is_overtaken));
        client.ok(decide(&first, ROLLBACK)).await;
        client.ok(decide(&second, COMMIT)).await;
        assert_eq!(texts(&client.read(TOPIC, queue as u32).await), ["reused"]);
    }
}

#[tokio::test]
async fn a_half_that_is_retried_can_still_be_rolled_back() {
    let (node, mut client) = standalone(unchecked()).await;
    let message = half(TOPIC, 0, "retried");
    client.ok(message.clone()).await;
    let retried = client.ok(message).await;
    client.ok(decide(&retried, ROLLBACK)).await;
    assert_eq!(node.topic_metric("halfmq_half_messages_pending").await, 0);
    assert_eq!(client.read(TOPIC, 0).await, []);
}

#[tokio::test]
async fn a_check_goes_to_the_sender_and_then_to_its_group_and_never_to_another() {
    let (node, mut sender) = standalone(eager_checks()).await;
    let (mut colleague, mut stranger) = (
        Classic::to_broker(&node).await,
        Classic::to_broker(&node).await,
    );
    colleague.ok(producer_heartbeat("b", PRODUCERS)).await;
    stranger.ok(producer_heartbeat("c", "others")).await;
    stranger.ok(send(TOPIC, 1, "no half")).await;
    sender.ok(half(TOPIC, 0, "orphan")).await;
    for _ in 0..3 {
        let check = sender.next_request(CHECK).await;
        sender.ok(answer_check(&check, UNKNOWN)).await;
    }
    drop(sender);
    let check = colleague.next_request(CHECK).await;
    let times: u32 = properties(&records(&check)[0])["TRANSACTION_CHECK_TIMES"]
        .parse()
        .unwrap();
    assert!(times > 3, "check {times} passed the sender over");

    colleague
        .ok(unregister("b").with("producerGroup", PRODUCERS))
        .await;
    colleague.await_quiet(CHECK).await;
    stranger.assert_no_request(CHECK).await;
    colleague.ok(answer_check(&check, COMMIT)).await;
    assert_eq!(texts(&stranger.read(TOPIC, 0).await), ["orphan"]);
}

#[tokio::test]
async fn a_producer_groups_policy_and_a_messages_own_time_delay_its_first_check() {
    let mut settings = eager_checks();
    settings["transactionCheck"]["policies"] =
        json!([{"name": "slow", "producerGroups": ["patient"], "timeout": "1h"}]);
    let (_node, mut client) = standalone(settings).await;
    client
        .ok(half(TOPIC, 0, "by policy").with("producerGroup", "patient"))
        .await;
    let immune = [("CHECK_IMMUNITY_TIME_IN_SECONDS", "3600")];
    client
        .ok(having(half(TOPIC, 0, "by property"), &immune))
        .await;
    client.ok(half(TOPIC, 0, "at once")).await;
    for _ in 0..3 {
        let check = client.next_request(CHECK).await;
        assert_eq!(texts(&records(&check)), ["at once"]);
        client.ok(answer_check(&check, UNKNOWN)).await;
    }
}

#[tokio::test]
async fn each_use_of_a_message_object_is_a_transaction_and_each_retry_of_one_is_not() {
    let (_node, mut client) = standalone(unchecked()).await;
    let (message, mut answers) = (half(TOPIC, 0, "reused"), Vec::<Frame>::new());
    for tag in ["first", "second", "third"] {
        let previous = answers.last().map_or("", |it| &it.fields["transactionId"]);
        let next = having(
            message.clone(),
            &[("TAGS", tag), ("__transactionId__", previous)],
        );
        let (lost, retried) = (client.ok(next.clone()).await, client.ok(next).await);
        assert_eq!(id_of(&lost), id_of(&retried), "{tag}");
        answers.push(retried);
    }
    let unique_key = &answers[0].fields["transactionId"];
    // Two shards can give one locator, so the shard is named too.
    let second_use = format!("{unique_key}-0-{:X}", id_of(&answers[1]).offset);
    assert_eq!(answers[1].fields["transactionId"], second_use);
    for (sent, verdict) in answers.iter().zip([COMMIT, ROLLBACK, COMMIT]) {
        client
            .ok(decide(sent, verdict).with("msgId", unique_key))
            .await;
    }
    let all = client.read(TOPIC, 0).await;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| properties(it)["TAGS"])),
        ["first", "third"]
    );
    assert_eq!(properties(&all[1]).get("__transactionId__"), None);
}

#[tokio::test]
async fn a_half_without_a_unique_key_is_decided_by_the_ids_in_its_answer() {
    let (_node, mut client) = standalone(unchecked()).await;
    let bare = joined(&[("TRAN_MSG", "true"), ("PGROUP", PRODUCERS)]);
    let sent = client
        .ok(half(TOPIC, 0, "keyless").with("properties", bare))
        .await;
    client
        .ok(decide(&sent, COMMIT).with("msgId", id_of(&sent)))
        .await;
    assert_eq!(texts(&client.read(TOPIC, 0).await), ["keyless"]);
}
