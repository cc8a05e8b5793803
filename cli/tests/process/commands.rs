//! Each command, as a user runs it.

mod messaging;

use std::fs;

use futures::future::join_all;
use halfmq::client::Draft;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::support::*;

#[tokio::test]
async fn the_demo_tells_three_stories_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let mut demo = cli::command(&["demo"]);
    demo.current_dir(&dir).env("TMPDIR", dir.path());
    let story = cli::succeeds(demo).await;
    assert_mentions(&story, &["committed", "rolled back", "check"]);
    let received: Vec<_> = story
        .lines()
        .filter_map(|it| it.split_once("gets \""))
        .collect();
    let received: Vec<_> = received.into_iter().map(|(_, event)| event).collect();
    assert_eq!(received, ["order 1 paid\"", "order 3 paid\""]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[tokio::test]
async fn topics_are_created_changed_and_deleted() {
    let (node, _) = Node::standalone(json!({})).await;
    let create = [
        "topic",
        "create",
        "paid",
        "--type=transaction",
        "--queues=2",
    ];
    node.table(&create).await;
    node.table(&create).await;
    let grow = [
        "topic",
        "create",
        "paid",
        "--type=transaction",
        "--queues=3",
    ];
    assert_mentions(&node.error(&grow).await, &["paid", "exists"]);
    node.table(&[&grow[..], &["--update"]].concat()).await;
    assert_mentions(&node.error(&["topic", "create", "a b"]).await, &["a b"]);

    let sent = node
        .json(&["send", "paid", "x", "--transaction=undecided"])
        .await;
    let topic = node.json(&["topic", "describe", "paid"]).await;
    let shown = ["type", "queues", "pending"].map(|key| &topic[key]);
    assert_eq!(json!(shown), json!(["transaction", 3, 1]));
    assert!(topic["oldestPendingAt"].is_string());
    let listing = node.table(&["topic", "list"]).await;
    assert_mentions(&listing, &["PENDING", TOPIC, "paid"]);

    let error = node.error(&["topic", "delete", "paid"]).await;
    assert_mentions(&error, &["pending"]);
    let id = sent["transactionId"].as_str().unwrap();
    node.table(&["tx", "rollback", id, "--reason=test"]).await;
    node.table(&["topic", "delete", "paid"]).await;
    assert_eq!(
        column(&node.json(&["topic", "list"]).await, "name"),
        [TOPIC]
    );
    assert_mentions(&node.error(&["topic", "describe", "paid"]).await, &["paid"]);
}

#[tokio::test]
async fn groups_are_created_and_listed() {
    let (node, _) = Node::standalone(json!({"autoCreate": {"groups": false}})).await;
    let receive = ["receive", TOPIC, "--group=billing", "--wait=0s"];
    assert_mentions(&node.error(&receive).await, &["CONSUMER_GROUP_NOT_FOUND"]);
    node.table(&["group", "create", "billing"]).await;
    node.table(&["group", "create", "billing"]).await;
    let groups = node.json(&["group", "list"]).await;
    assert_eq!(column(&groups, "name"), ["billing"]);
    assert_eq!(node.json(&receive).await, json!([]));
}

#[tokio::test]
async fn what_is_sent_is_received() {
    let (node, _) = Node::standalone(json!({})).await;
    let send = "send new héllo --tag=text --key=a --key=b --property=sum=1+1=2";
    let sent = node.json(&send.split(' ').collect::<Vec<_>>()).await;
    assert_eq!(sent["transactionId"], Value::Null);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, [0xff, 0, 0xfe]).unwrap();
    let path = file.path().to_str().unwrap();
    for decision in ["--transaction=commit", "--transaction=rollback"] {
        node.table(&["send", "new", "--tag=binary", "--file", path, decision])
            .await;
    }
    let mut piped = node.command(&["send", "new", "--tag=binary"]);
    piped.stdin(file.reopen().unwrap());
    cli::succeeds(piped).await;

    let receive = ["receive", "new", "--group=text", "--tag=text", "--count=1"];
    let peeked = node
        .json(&[&receive[..], &["--no-ack", "--invisible=1s"]].concat())
        .await;
    let keys = ["messageId", "body", "keys", "properties", "attempt"];
    assert_eq!(
        json!(keys.map(|key| &peeked[0][key])),
        json!([sent["messageId"], "héllo", ["a", "b"], {"sum": "1+1=2"}, 1])
    );
    let wait = ["--wait=30s", "--invisible=2s"];
    let taken = node.json(&[&receive[..], &wait].concat()).await;
    assert_eq!(column(&taken, "attempt"), [2]);
    let after_ack = node.json(&[&receive[..], &["--wait=3s"]].concat()).await;
    assert_eq!(after_ack, json!([]));

    let binary = node
        .json(&["receive", "new", "--group=binary", "--tag=binary"])
        .await;
    assert_eq!(column(&binary, "bodyBase64"), ["/wD+", "/wD+"]);
}

#[tokio::test]
async fn receive_does_not_wait_for_its_own_messages_to_return() {
    let (node, _) = Node::standalone(json!({})).await;
    node.json(&["send", TOPIC, "once"]).await;
    let flags = ["--group=g", "--no-ack", "--invisible=4s", "--wait=20s"];
    let got = node.json(&[&["receive", TOPIC][..], &flags].concat()).await;
    assert_eq!(column(&got, "attempt"), [1]);
}

#[tokio::test]
async fn transactions_are_listed_shown_and_settled() {
    let (node, client) = Node::standalone(json!({})).await;
    let mut ids = Vec::new();
    for (topic, key) in [(TOPIC, "a"), (TOPIC, "b"), ("other", "a")] {
        let send = ["send", topic, key, "--key", key, "--transaction=undecided"];
        let sent = node.json(&send).await;
        ids.push(sent["transactionId"].as_str().unwrap().to_owned());
    }
    let listed = node
        .json(&["tx", "list", "--topic", TOPIC, "--key=a", "--state=pending"])
        .await;
    assert_eq!(column(&listed, "id"), [&ids[0]]);
    let mut told = node.json(&["tx", "show", &ids[0]]).await;
    for key in ["story", "forgottenSteps"] {
        told.as_object_mut().unwrap().remove(key).unwrap();
    }
    assert_eq!(listed[0], told);
    let shown = ["topic", "state", "checks", "maxChecks", "decidedBy"].map(|key| &listed[0][key]);
    assert_eq!(json!(shown), json!([TOPIC, "pending", 0, 15, null]));
    assert_eq!(
        node.json(&["tx", "list", "--state=parked"]).await,
        json!([])
    );
    assert_mentions(&node.table(&["tx", "list"]).await, &[&ids[0], &ids[2]]);

    assert_mentions(
        &node
            .table(&["tx", "commit", &ids[0], "--reason=test"])
            .await,
        &["committed"],
    );
    let rolled_back = node
        .json(&["tx", "rollback", &ids[1], "--reason=test"])
        .await;
    assert_eq!(rolled_back["state"], "rolled_back");
    let shown = node.table(&["tx", "show", &ids[0]]).await;
    assert_mentions(&shown, &["committed", "operator"]);
    assert_mentions(
        &node
            .error(&["tx", "rollback", &ids[0], "--reason=test"])
            .await,
        &["committed"],
    );
    assert_mentions(
        &node
            .error(&["tx", "resume", &ids[2], "--reason=test"])
            .await,
        &["parked"],
    );
    assert_eq!(visible(&client).await, ["a"]);
}

#[tokio::test]
async fn a_listing_follows_pages_up_to_its_limit() {
    let (node, _) = Node::standalone(json!({})).await;
    let backlog = node
        .json(&[
            "bench",
            "--workload=half",
            "--count=1050",
            "--body-size=8",
            "--key-prefix=k",
        ])
        .await;
    assert_eq!(backlog["completed"], 1050);
    let keyed = node.tx("list --key=k1049").await;
    assert_eq!(column(&keyed, "keys"), [&json!(["k1049"])]);
    for (limit, expected, has_more) in [(1020, 1020, true), (1050, 1050, false)] {
        let limit = format!("--limit={limit}");
        let output = cli::run(node.command(&["tx", "list", &limit, "-o", "json"])).await;
        let rows: Value = serde_json::from_slice(&output.stdout).unwrap();
        let ids: std::collections::HashSet<_> = column(&rows, "id").into_iter().collect();
        assert_eq!(ids.len(), expected);
        assert_eq!(!output.stderr.is_empty(), has_more, "{:?}", output.stderr);
    }
}

#[tokio::test]
async fn config_check_prints_the_settings_in_force() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "transactionCheck:\n  policies: [{name: a, topics: [b], maxChecks: 3}]\n";
    fs::write(&file, text).unwrap();
    let check = ["config", "check", file.path().to_str().unwrap()];
    let table = cli::succeeds(cli::command(&check)).await;
    let table = table.split_whitespace().collect::<Vec<_>>().join(" ");
    let settings = ["timeout: 6s", "transactionCheck.policies[0].maxChecks: 3"];
    assert_mentions(&table, &settings);

    let as_json = cli::command(&[&check[..], &["-o", "json"]].concat());
    let printed = halfmq_config::Config::parse(cli::succeeds(as_json).await.as_bytes());
    assert_eq!(printed, halfmq_config::Config::parse(text.as_bytes()));
}

#[tokio::test]
async fn an_unreachable_endpoint_is_one_line_with_a_cure() {
    // Bound but not listening: the port is ours, and refuses.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = socket.local_addr().unwrap().to_string();
    let commands = [
        "topic list",
        "group list",
        "tx list",
        "send a b",
        "receive a --group=b",
        "bench",
    ];
    let errors = commands.map(|command| {
        let args: Vec<_> = command
            .split(' ')
            .chain(["--endpoint", &endpoint])
            .collect();
        cli::fails(cli::command(&args))
    });
    for error in join_all(errors).await {
        assert_mentions(&error, &[&endpoint, "refused", "halfmq standalone"]);
    }
}

#[tokio::test]
async fn users_text_cannot_drive_the_terminal() {
    let (node, client) = Node::standalone(json!({})).await;
    let body = "\u{1b}[2J\r\n\u{9b}31m\u{202e}\u{7f}end";
    client.send(Draft::normal(TOPIC, body)).await.unwrap();
    let is_inert = |text: &str| text.chars().all(|c| c == '\n' || matches!(c, ' '..='~'));

    let table = node
        .table(&["receive", TOPIC, "--group=a", "--count=1"])
        .await;
    assert!(is_inert(&table) && table.lines().count() == 2, "{table:?}");
    assert_mentions(&table, &[r"\u{1b}[2J\r\n", "end"]);
    let json = node
        .table(&["receive", TOPIC, "--group=b", "--count=1", "-o", "json"])
        .await;
    assert!(is_inert(&json), "{json:?}");
    assert_eq!(
        serde_json::from_str::<Value>(&json).unwrap()[0]["body"],
        body
    );
    let error = node.error(&["tx", "show", body]).await;
    assert!(is_inert(&error) && error.contains("end"), "{error:?}");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly_and_acknowledges_nothing() {
    let (node, client) = Node::standalone(json!({})).await;
    send_normal(&client, "unseen").await;
    // Unlike a closed pipe, this stays closed while another test's fork holds a copy of it.
    let (_other_end, closed) = std::os::unix::net::UnixStream::pair().unwrap();
    closed.shutdown(std::net::Shutdown::Write).unwrap();
    let mut receive = node.command(&["receive", TOPIC, "--group=g", "--count=1", "--invisible=1s"]);
    receive.stdout(std::os::fd::OwnedFd::from(closed));
    let output = cli::run(receive).await;
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );

    let again = consumer(&client, "g").await.receive(1, DEADLINE).await;
    assert_eq!(again.unwrap()[0].attempt, 2);
}

#[tokio::test]
async fn updating_a_topic_keeps_the_settings_that_are_not_given() {
    let (node, _) = Node::standalone(json!({})).await;
    let update = async |flag| {
        let topic = node.json(&["topic", "create", "t", "--update", flag]).await;
        (topic["type"].clone(), topic["queues"].clone())
    };
    assert_eq!(
        update("--type=transaction").await,
        (json!("transaction"), json!(4))
    );
    assert_eq!(update("--queues=8").await, (json!("transaction"), json!(8)));
    assert_eq!(update("--type=normal").await, (json!("normal"), json!(8)));
}
