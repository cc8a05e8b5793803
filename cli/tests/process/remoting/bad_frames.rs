//! Clients that send nonsense, send slowly or do not read. Each harms only itself.

use halfmq_remoting::{MAX_FIELDS, MAX_FRAME_BYTES};

use super::support::*;

fn framed(encoding: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    let start = [length + 4, u32::from(encoding) << 24 | length].map(u32::to_be_bytes);
    [start.as_flattened(), header].concat()
}

async fn assert_serves(node: &Node) {
    Classic::to_nameserver(node).await.ok(route(TOPIC)).await;
    let mut client = Classic::to_broker(node).await;
    let sent = client.ok(send(TOPIC, 3, "still served")).await;
    let pulled = client
        .ok(pull(TOPIC, 3, number(&sent, "queueOffset")))
        .await;
    assert_eq!(texts(&records(&pulled)), ["still served"]);
    assert!(!node.log().contains("panicked"));
}

#[tokio::test]
async fn a_frame_that_cannot_be_parsed_closes_its_connection_after_the_earlier_ones_are_answered() {
    let (node, _) = standalone(json!({})).await;
    let crowded = (0..=MAX_FIELDS).fold(route(TOPIC), |it, n| it.with(&n.to_string(), n));
    let deep = format!(
        r#"{{"code":105,"extFields":{{"a":{}}}}}"#,
        "[".repeat(100_000)
    );
    let cases = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("gRPC", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec()),
        ("no length", vec![0; 4]),
        ("a negative length", vec![0xFF; 4]),
        ("over 16 MiB", (MAX_FRAME_BYTES as u32).to_be_bytes().into()),
        ("a header past its frame", vec![0, 0, 0, 8, 0, 0, 0, 5]),
        ("a header of 1 MiB", vec![0, 0x20, 0, 0, 0, 0x10, 0, 0]),
        ("an unknown encoding", framed(2, b"{}")),
        ("no header", framed(0, b"")),
        ("cut JSON", framed(0, br#"{"code":105,"#)),
        ("no UTF-8", framed(0, b"{\"remark\":\"\xff\"}")),
        ("deep JSON", framed(0, deep.as_bytes())),
        ("a cut binary header", framed(1, &[0; 14])),
        ("a remark of 2 GiB", framed(1, &[0x7F; 21])),
        ("too many fields", crowded.encode()),
    ];
    let node = &node;
    for port in ["remoting_broker", "remoting_nameserver"] {
        let each = cases.iter().map(async |(what, bytes)| {
            let mut client = Classic::connect(node.address(port), false).await;
            let (earlier, good) = client.encode(Frame::request(324));
            client.write(&[&good[..], bytes].concat()).await.unwrap();
            client.closed().await;
            assert_eq!(
                Vec::from_iter(client.answers.into_keys()),
                [earlier],
                "{what}"
            );
        });
        futures::future::join_all(each).await;
    }
    assert_eq!(node.logged("closed a classic client's connection").len(), 1);

    let mut client = Classic::to_broker(node).await;
    client
        .write(b"\x16 is how TLS starts, and this is not TLS")
        .await
        .unwrap();
    assert!(client.rest().await.len() < 100);
    assert_serves(node).await;
}

#[tokio::test]
async fn a_frame_that_is_cut_short_does_nothing_and_a_slow_one_holds_up_nobody() {
    let (node, mut slow) = standalone(json!({})).await;
    let (opaque, bytes) = slow.encode(send(TOPIC, 0, "byte by byte"));
    for length in [0, 1, 4, 7, 8, 30, bytes.len() - 12, bytes.len() - 1] {
        Classic::to_broker(&node)
            .await
            .write(&bytes[..length])
            .await
            .unwrap();
    }
    for (place, byte) in bytes.iter().enumerate() {
        if [2, 6, 30, bytes.len() - 1].contains(&place) {
            assert_serves(&node).await;
        }
        slow.write(&[*byte]).await.unwrap();
    }
    assert_eq!(slow.answer(opaque).await.code, SUCCESS);
    assert_eq!(texts(&slow.read(TOPIC, 0).await), ["byte by byte"]);
}

#[tokio::test]
async fn an_oversized_body_or_a_stray_answer_is_skipped_and_its_connection_goes_on() {
    let (node, mut client) = standalone(json!({})).await;
    let largest = send(TOPIC, 0, vec![0; MAX_FRAME_BYTES - 1000]);
    client.expect(MESSAGE_ILLEGAL, largest).await;
    let heartbeat = Frame::request(code::HEARTBEAT).with_body(vec![b' '; 2 << 20]);
    assert_mentions(
        &client.expect(INVALID_PARAMETER, heartbeat).await.remark,
        &["1 MiB"],
    );
    let stray = client
        .start(Frame::response(SUCCESS).with_body("unasked"))
        .await;
    client.ok(send(TOPIC, 0, "x")).await;
    assert!(!client.answers.contains_key(&stray));
    assert_serves(&node).await;
}

/// One of each request that has fields, with the names of those that it cannot do without.
async fn requests(client: &mut Classic) -> Vec<(Frame, &'static str)> {
    let sent = client.ok(half(TOPIC, 0, "x")).await;
    let visible = id_of(&client.ok(send(TOPIC, 0, "x")).await).offset;
    let search = query_queue(code::SEARCH_OFFSET, TOPIC, 0).with("timestamp", 1);
    let place = "consumerGroup topic queueId";
    vec![
        (send(TOPIC, 0, "x"), "producerGroup topic queueId"),
        (half(TOPIC, 0, "x"), "producerGroup topic queueId"),
        (send(RETRIES, 0, "x"), "producerGroup topic"),
        (
            send_batch(TOPIC, 0, &[entry("x", &[])]),
            "producerGroup topic queueId",
        ),
        (
            decide(&sent, sys_flag::ROLLBACK),
            "producerGroup commitLogOffset commitOrRollback",
        ),
        (
            committing(pull(TOPIC, 0, 0), 0),
            "consumerGroup topic queueId queueOffset maxMsgNums",
        ),
        (
            waiting(pull(TOPIC, 0, 0), QUIET / 10).with("maxMsgBytes", 1),
            place,
        ),
        (
            query_offset(TOPIC, 0).with("setZeroIfNotFound", true),
            place,
        ),
        (
            update_offset(TOPIC, 1, 0),
            "consumerGroup topic queueId commitOffset",
        ),
        (
            search.with("boundaryType", "UPPER"),
            "topic queueId timestamp",
        ),
        (query_queue(code::EARLIEST_TIME, TOPIC, 0), "topic queueId"),
        (query_key(TOPIC, "k"), "topic key maxNum"),
        (view(visible), "offset"),
        (send_back(visible, 0), "group offset"),
        (consumer_list(), "consumerGroup"),
        (
            unregister("a")
                .with("consumerGroup", GROUP)
                .with("producerGroup", PRODUCERS),
            "clientID",
        ),
    ]
}

#[tokio::test]
async fn a_request_that_lacks_a_field_is_told_which() {
    let (node, mut client) = standalone(json!({})).await;
    for (request, needed) in requests(&mut client).await {
        for name in words(needed) {
            let mut lacking = request.clone();
            lacking.fields.remove(name).unwrap();
            assert_mentions(
                &client.expect(INVALID_PARAMETER, lacking).await.remark,
                &[name],
            );
        }
    }
    let mut names = Classic::to_nameserver(&node).await;
    let refusal = names
        .expect(INVALID_PARAMETER, Frame::request(code::ROUTE))
        .await;
    assert_mentions(&refusal.remark, &["topic"]);
}

#[tokio::test]
async fn any_value_in_any_field_gets_an_answer_and_leaves_the_node_whole() {
    let (mut node, mut client) = standalone(json!({})).await;
    let (long, limits) = (
        "é".repeat(20_000),
        [i32::MAX.into(), i64::MIN, i64::MAX].map(|it| it.to_string()),
    );
    let absurd = [
        "-1",
        "65536",
        "18446744073709551615",
        "1e9",
        "%RETRY%",
        "\0\n\u{1b}[31m",
        &long,
    ];
    let values = Vec::from_iter(limits.iter().map(String::as_str).chain(absurd));
    let mut rounds = Vec::new();
    for (request, _) in requests(&mut client).await {
        for (name, _) in request.fields.iter() {
            rounds.push(Vec::from_iter(
                values.iter().map(|it| request.clone().with(name, it)),
            ));
        }
    }
    for name in words(
        "DELAY TIMER_DELAY_SEC TIMER_DELAY_MS TIMER_DELIVER_MS CHECK_IMMUNITY_TIME_IN_SECONDS \
         UNIQ_KEY TAGS KEYS __SHARDINGKEY RETRY_TOPIC",
    ) {
        for send in [
            send(TOPIC, 2, "x"),
            half(TOPIC, 2, "x"),
            send(RETRIES, 0, "x"),
        ] {
            rounds.push(Vec::from_iter(
                values.iter().map(|it| having(send.clone(), &[(name, it)])),
            ));
        }
    }
    for round in rounds {
        for (request, opaque) in round.iter().zip(client.start_all(round.clone()).await) {
            let asked = format!("{} {:?}", request.code, request.fields);
            let answer = client.try_answer(opaque).await;
            let answer = answer.unwrap_or_else(|error| panic!("{error}: {asked:.600}"));
            let needs_no_cause =
                matches!(answer.code, SUCCESS | PULL_NOT_FOUND..=PULL_OFFSET_MOVED);
            let is_plain = answer.remark.len() < 1000 && !answer.remark.contains(char::is_control);
            assert!(
                is_plain && needs_no_cause == answer.remark.is_empty(),
                "{asked:.600}: {:.600}",
                answer.remark
            );
        }
    }

    node.crash().await;
    assert_serves(&node).await;
    let mut client = Classic::to_broker(&node).await;
    for queue in 0..4 {
        let end = client.read(TOPIC, queue).await.len() as i64;
        assert!((0..=end).contains(&client.offset(queue).await));
    }
    node.table(&["group", "describe", GROUP]).await;
    assert!(
        !crate::support::visible(&node.client().await)
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_body_that_is_not_what_a_client_writes_is_refused() {
    let (node, mut client) = standalone(json!({})).await;
    let deep = "[".repeat(100_000);
    for code in [
        code::HEARTBEAT,
        code::LOCK,
        code::UNLOCK,
        code::CHECK_FILTER,
    ] {
        for body in ["", "{", "null", "7", &deep] {
            client
                .expect(
                    INVALID_PARAMETER,
                    Frame::request(code).with_body(body.to_owned()),
                )
                .await;
        }
    }
    let mut misnamed = consumer("*");
    misnamed["groupName"] = json!("no spaces");
    for (request, word) in [
        (heartbeat("", consumer("*")), "client id"),
        (heartbeat("a\nb", consumer("*")), "client id"),
        (heartbeat("a", misnamed), "group name"),
        (
            locking(code::LOCK, &"a".repeat(257), "shard-0", &[0]),
            "client id",
        ),
        (locking(code::LOCK, "a", "shard-0", &[u32::MAX]), "queues"),
        (locking(code::LOCK, "a", "shard-0", &[0; 4097]), "4096"),
    ] {
        assert_mentions(
            &client.expect(INVALID_PARAMETER, request).await.remark,
            &[word],
        );
    }
    assert_eq!(client.members().await, NOTHING);
    assert_serves(&node).await;
}

#[tokio::test]
async fn clients_that_stop_reading_or_sending_lose_their_memory_to_those_that_need_it() {
    const SIZE: usize = 4_000_000;
    let (node, mut client) = standalone(json!({})).await;
    let large = send(TOPIC, 0, vec![7; SIZE]);
    client.persist(large.clone()).await;
    let used = async |budget| {
        node.metric("halfmq_budget_used_bytes", &[("budget", budget)])
            .await
    };

    let mut stalled = Vec::new();
    for _ in 0..30 {
        let mut sender = Classic::to_broker(&node).await;
        sender.write(&large.encode_head()).await.unwrap();
        stalled.push(sender);
    }
    let mut deaf = Classic::to_broker(&node).await;
    deaf.start_all(vec![pull(TOPIC, 0, 0); 30]).await;
    let are_spent = async || used("send").await > 90 << 20 && used("reply").await >= 96 << 20;
    eventually("the budgets to be spent", are_spent).await;

    client.ok(send(TOPIC, 1, "small")).await;
    client.join("a").await;
    let requests = [large, pull(TOPIC, 0, 0)];
    for request in &requests {
        client.expect(SYSTEM_BUSY, request.clone()).await;
    }
    for request in requests {
        eventually("room", async || {
            tokio::time::sleep(QUIET / 2).await;
            client.call(request.clone()).await.code == SUCCESS
        })
        .await;
    }
    let evictions = node.logged("closed stalled connections");
    let is_named = |it: &Value| it["peer"] == deaf.local.to_string();
    assert!(evictions.iter().any(is_named), "{evictions:?}");
    deaf.rest().await;
    assert_serves(&node).await;
}
