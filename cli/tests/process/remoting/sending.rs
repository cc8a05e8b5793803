//! Sends, and the records that they become.

use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use halfmq_remoting::batch;

use super::support::*;

const DAY_MS: u64 = 86_400_000;

fn now_ms() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_millis() as u64
}

async fn end_of(client: &mut Classic, queue: u32) -> i64 {
    let end = client.persist(query_queue(code::MAX_OFFSET, TOPIC, queue));
    number(&end.await, "offset")
}

#[tokio::test]
async fn a_message_comes_back_whole_by_pull_key_and_id_under_either_spelling() {
    let (_node, mut client) = standalone(json!({})).await;
    for (offset, spell) in [(0, in_letters as fn(_) -> _), (1, |long| long)] {
        let (key, started_ms) = (format!("key-{offset}"), now_ms());
        let keys = format!("shared {key}");
        let own = [("TAGS", "paid"), ("KEYS", &keys), ("城市", "杭州 \"🚀\"")];
        let request = having(send(TOPIC, 2, b"\xff\x00body").with("flag", -7), &own);
        let sent = client.ok(spell(request)).await;
        let told = ["queueId", "MSG_REGION", "TRACE_ON"].map(|name| &sent.fields[name]);
        assert_eq!(told, ["2", "DefaultRegion", "true"]);
        assert_eq!(number(&sent, "queueOffset"), offset);

        let record = records(&client.ok(pull(TOPIC, 2, offset)).await).remove(0);
        let expected = Record {
            topic: TOPIC.into(),
            queue: 2,
            queue_offset: offset as u64,
            id: id_of(&sent),
            flag: -7,
            sys_flag: 0,
            born_ms: BORN_MS,
            born_host: client.local.to_string().parse().unwrap(),
            reconsume_times: 0,
            half_offset: 0,
            body: b"\xff\x00body"[..].into(),
            ..record.clone()
        };
        assert_eq!(record, expected);
        assert!((started_ms..=now_ms()).contains(&record.stored_ms));
        let unique_key = &sent.fields["transactionId"];
        let added = [("UNIQ_KEY", unique_key), ("CLUSTER", "DefaultCluster")];
        for (name, value) in own.into_iter().chain(added) {
            assert_eq!(properties(&record)[name], value);
        }

        // 4.4.0 guesses a time from the key's bytes.
        let by_unique_key = query_key(TOPIC, unique_key)
            .with("_UNIQUE_KEY_QUERY", true)
            .with("beginTimestamp", now_ms() + DAY_MS);
        for query in [
            view(record.id.offset),
            query_key(TOPIC, &key),
            by_unique_key,
        ] {
            let found = records(&client.ok(query).await);
            let found = Vec::from_iter(found.iter().map(|it| (it.id, it.queue, it.queue_offset)));
            assert_eq!(found, [(record.id, 2, record.queue_offset)]);
        }
    }
    assert_eq!(
        records(&client.ok(query_key(TOPIC, "shared")).await).len(),
        2
    );
    let too_early = query_key(TOPIC, "shared").with("endTimestamp", BORN_MS);
    for query in [query_key(TOPIC, "share"), too_early] {
        client.expect(QUERY_NOT_FOUND, query).await;
    }
}

#[tokio::test]
async fn pipelined_sends_keep_their_order_and_pass_a_waiting_pull() {
    let (_node, mut client) = standalone(json!({})).await;
    let held = client.start(waiting(pull(TOPIC, 0, 0), DEADLINE)).await;
    let bodies = Vec::from_iter((0..300).map(|n| n.to_string()));
    // The first has to create the topic, and some take longer to check or to store than others.
    let sends = bodies.iter().enumerate().map(|(n, body)| match n % 5 {
        1 => send_batch("new", 0, &[entry(body, &[])]),
        2 => compressed(send("new", 0, lz4(body.as_bytes())), sys_flag::LZ4),
        3 => send("new", 0, body).one_way(),
        _ => send("new", 0, body),
    });
    for (n, opaque) in client.start_all(sends).await.into_iter().enumerate() {
        if n % 5 != 3 {
            assert_eq!(
                number(&client.answer(opaque).await, "queueOffset"),
                n as i64
            );
        }
    }
    client.dialect = GO;
    assert_eq!(texts(&client.read("new", 0).await), bodies);
    assert_eq!(Vec::from_iter(client.answers.keys()), [&0; 0]);

    client.ok(send(TOPIC, 0, "at last")).await;
    assert_eq!(texts(&records(&client.answer(held).await)), ["at last"]);
}

#[tokio::test]
async fn a_queue_past_the_count_is_refused_and_a_negative_one_is_the_brokers_choice() {
    let (node, mut client) = standalone(json!({})).await;
    for queue in [4, 65_536, i32::MAX] {
        let batch = send_batch(TOPIC, queue, &[entry("x", &[])]);
        for request in [send(TOPIC, queue, "x"), half(TOPIC, queue, "x"), batch] {
            client.expect(INVALID_PARAMETER, request).await;
        }
    }
    let chosen = number(&client.ok(send(TOPIC, -1, "anywhere")).await, "queueId");
    assert_eq!(
        texts(&client.read(TOPIC, chosen as u32).await),
        ["anywhere"]
    );

    node.table(&["topic", "create", TOPIC, "--update", "--queues=5"])
        .await;
    client.ok(send(TOPIC, 4, "x")).await;
}

#[tokio::test]
async fn a_topic_of_any_type_takes_every_kind_of_message_in_the_queue_that_was_named() {
    let (node, mut client) = standalone(json!({})).await;
    for topic in ["normal", "fifo", "delay", "transaction"] {
        node.table(&["topic", "create", topic, "--type", topic])
            .await;
        client.ok(send(topic, 0, "plain")).await;
        for group in ["a", "b", "c"] {
            let keyed = having(send(topic, 0, group), &[("__SHARDINGKEY", group)]);
            client.ok(keyed).await;
        }
        let sent = client.ok(half(topic, 0, "half")).await;
        client.ok(decide(&sent, sys_flag::COMMIT)).await;
        let delayed = having(send(topic, 0, "delayed"), &[("TIMER_DELAY_MS", "20")]);
        client.ok(delayed).await;
        client.await_record(topic, 5).await;
        let all = ["plain", "a", "b", "c", "half", "delayed"];
        assert_eq!(texts(&client.read(topic, 0).await), all, "{topic}");
    }
}

#[tokio::test]
async fn a_delayed_message_takes_its_offset_when_it_is_due() {
    let (_node, mut client) = standalone(json!({})).await;
    let started_ms = now_ms();
    let (soon, far) = (started_ms + 300, started_ms + 366 * DAY_MS);
    for (body, name, value) in [
        ("past", "TIMER_DELIVER_MS", 5),
        ("far", "TIMER_DELIVER_MS", far),
        ("soon", "TIMER_DELIVER_MS", soon),
        ("level", "DELAY", 1),
    ] {
        let request = having(send(TOPIC, 0, body), &[(name, &value.to_string())]);
        client.ok(request).await;
    }
    client.await_record(TOPIC, 2).await;
    let all = client.read(TOPIC, 0).await;
    assert_eq!(texts(&all), ["past", "soon", "level"]);
    assert!(all[1].stored_ms >= soon && all[2].stored_ms >= started_ms + 1000);
}

#[tokio::test]
async fn a_batch_takes_consecutive_offsets_and_its_entries_keep_their_own_keys() {
    let (_node, mut client) = standalone(json!({})).await;
    client.ok(send(TOPIC, 1, "before")).await;
    let mut entries = [
        entry("a", &[("UNIQ_KEY", "OWN")]),
        entry("b", &[]),
        entry("c", &[]),
    ];
    entries[1].flag = 9;
    let mut request = in_letters(send_batch(TOPIC, 1, &entries));
    request.code = code::SEND_BATCH;
    let sent = client.ok(request).await;
    assert_eq!(number(&sent, "queueOffset"), 1);
    assert!(sent.fields.get("batchUniqId").is_none());

    let stored = records(&client.ok(pull(TOPIC, 1, 1)).await);
    assert_eq!(texts(&stored), ["a", "b", "c"]);
    let ids = Vec::from_iter(stored.iter().map(|it| it.id.to_string()));
    assert_eq!(&sent.fields["msgId"], ids.join(","));
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.flag)), [0, 9, 0]);
    let keys = HashSet::<_>::from_iter(stored.iter().map(|it| properties(it)["UNIQ_KEY"]));
    assert!(keys.len() == 3 && keys.contains("OWN"), "{keys:?}");
}

#[tokio::test]
async fn a_batch_may_have_32768_messages_and_is_stored_whole() {
    let (_node, mut client) = standalone(json!({})).await;
    let entries = vec![entry("x", &[]); batch::MAX_ENTRIES + 1];
    let refusal = client.expect(MESSAGE_ILLEGAL, send_batch(TOPIC, 0, &entries));
    assert_mentions(&refusal.await.remark, &["32768"]);
    assert_eq!(end_of(&mut client, 0).await, 0);

    // An unoptimised broker may take longer over it than a send is held.
    eventually("the batch to be stored", async || {
        let sent = client.call(send_batch(TOPIC, 0, &entries[1..])).await;
        match sent.code {
            SUCCESS => assert_eq!(sent.fields["msgId"].split(',').count(), 32_768),
            status => assert_eq!(status, SERVICE_NOT_AVAILABLE, "{}", sent.remark),
        }
        client.persist(send(TOPIC, 1, "behind it")).await;
        let end = end_of(&mut client, 0).await;
        assert_eq!(end % 32_768, 0);
        end > 0
    })
    .await;
}

#[tokio::test]
async fn a_send_that_cannot_be_kept_is_refused_whole_with_upstreams_code_and_the_cause() {
    let (node, mut client) = standalone(json!({})).await;
    let with = |name, value: &str| having(send(TOPIC, 0, "x"), &[(name, value)]);
    let second = |pair| send_batch(TOPIC, 0, &[entry("good", &[]), entry("bad", &[pair])]);
    let mut cut = send_batch(TOPIC, 0, &[entry("good", &[]), entry("cut", &[])]);
    cut.body.truncate(cut.body.len() - 1);
    let (large, too_far) = ("x".repeat(32_000), now_ms() + 367 * DAY_MS);
    for (request, word) in [
        (send(TOPIC, 0, vec![0; (4 << 20) + 1]), "4 MiB"),
        (with("note", &large), "properties"),
        (with("TIMER_DELIVER_MS", &too_far.to_string()), "366"),
        (with("TIMER_DELAY_SEC", "soon"), "TIMER_DELAY_SEC"),
        (having(half(TOPIC, 0, "x"), &[("DELAY", "1")]), "delay"),
        (second(("DELAY", "1")), "delayed"),
        (second(("TRAN_MSG", "true")), "transactional"),
        (second(("note", &large)), "properties"),
        (send_batch(TOPIC, 0, &[]), "one or more"),
        (cut, "length"),
        (
            send_batch(
                TOPIC,
                0,
                &vec![entry("x", &[("KEYS", &"k ".repeat(15_000))]); 18],
            ),
            "too many",
        ),
    ] {
        let refusal = client.expect(MESSAGE_ILLEGAL, request).await;
        assert_mentions(&refusal.remark, &[word]);
    }
    node.table(&["group", "create", GROUP]).await;
    for topic in [
        DEAD_LETTERS,
        "TBW102",
        "SCHEDULE_TOPIC_XXXX",
        "RMQ_SYS_TRANS_HALF_TOPIC",
    ] {
        client.expect(NO_PERMISSION, send(topic, 0, "x")).await;
    }
    assert_eq!(end_of(&mut client, 0).await, 0);
    assert_eq!(node.topic_metric("halfmq_half_messages_pending").await, 0);
}

#[tokio::test]
async fn the_longest_names_and_properties_stay_readable_with_all_that_the_broker_adds() {
    let mut settings = eager_checks();
    settings["cluster"] = json!({"name": "c".repeat(127)});
    let (_node, mut client) = standalone(settings).await;
    let (topic, group) = ("t".repeat(127), "g".repeat(120));
    let refusal = client.expect(NO_PERMISSION, send(&"t".repeat(128), 0, "x"));
    assert_mentions(&refusal.await.remark, &["127"]);

    let mut filler = "x".repeat(31 << 10);
    loop {
        let request = having(half(&topic, 0, "x"), &[("filler", &filler)]);
        match client
            .call(request.with("producerGroup", &group))
            .await
            .code
        {
            SUCCESS => break,
            status => assert_eq!(status, MESSAGE_ILLEGAL),
        }
        filler.pop();
    }
    assert!(filler.len() > 31_600);
    let check = client.next_request(code::CHECK_TRANSACTION).await;
    let commit = answer_check(&check, sys_flag::COMMIT);
    client.ok(commit.with("producerGroup", &group)).await;
    let first = client.await_record(&topic, 0).await;
    client
        .ok(send_back(first.id.offset, -1).with("group", &group))
        .await;
    let dead = client.await_record(&format!("%DLQ%{group}"), 0).await;
    for record in [&records(&check)[0], &first, &dead] {
        assert!(properties(record)["filler"] == filler);
    }
}
