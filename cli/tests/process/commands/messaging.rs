//! The commands for consumer groups, and for FIFO and delayed messages.

use std::time::Duration;

use halfmq::client::{Consumer, Subscription};
use serde_json::{Value, json};

use crate::support::*;

async fn run(node: &Node, line: &str) -> Value {
    node.json(&words(line)).await
}

async fn assert_fails(node: &Node, line: &str, mentions: &[&str]) {
    assert_mentions(&node.error(&words(line)).await, mentions);
}

#[tokio::test]
async fn groups_are_created_changed_and_deleted() {
    let (node, _) = Node::standalone(json!({})).await;
    let settings = async |flags: &str| {
        let group = run(&node, &format!("group create g {flags}")).await;
        json!(["fifo", "maxAttempts", "backoff"].map(|key| &group[key]))
    };
    for _ in 0..2 {
        assert_eq!(
            settings("--fifo --backoff=1500ms,2m").await,
            json!([true, 17, ["1500ms", "2m"]])
        );
    }
    assert_fails(&node, "group create g", &["exists", "--update"]).await;
    assert_eq!(
        settings("--update --max-attempts=3").await,
        json!([true, 3, ["1500ms", "2m"]])
    );
    assert_eq!(
        settings("--update --fifo=false --backoff=5s").await,
        json!([false, 3, ["5s"]])
    );
    assert_eq!(
        run(&node, "group create new --update").await["backoff"][17],
        "2h"
    );
    assert_mentions(
        &node.table(&["group", "list"]).await,
        &["BACK-OFF", "1s,5s,10s"],
    );
    let too_many = format!("group create h --backoff={}", ["1s"; 33].join(","));
    assert_fails(&node, &too_many, &["32 steps"]).await;
    assert_fails(&node, "group create a/b", &["a/b"]).await;

    run(&node, "group delete g").await;
    assert_eq!(column(&run(&node, "group list").await, "name"), ["new"]);
    for command in [
        "describe g",
        "delete g",
        "redrive g",
        "reset g --topic=orders --to=latest",
    ] {
        assert_fails(
            &node,
            &format!("group {command}"),
            &["group g does not exist"],
        )
        .await;
    }
    assert_fails(
        &node,
        "group reset new --topic=gone --to=1h",
        &["topic gone"],
    )
    .await;
}

#[tokio::test]
async fn a_group_shows_its_lag_and_is_reset() {
    let (node, _) = Node::standalone(json!({})).await;
    for body in ["a", "b", "c"] {
        run(&node, &format!("send orders {body} --key={body}")).await;
    }
    run(&node, "receive orders --group=g --count=1").await;
    run(&node, "receive orders --group=g --count=1 --no-ack").await;
    let progress = &run(&node, "group describe g").await["topics"][0];
    assert_eq!(
        json!(["topic", "lag", "inFlight"].map(|key| &progress[key])),
        json!([TOPIC, 2, 1])
    );
    assert!(progress["oldestAt"].is_string());
    let table = node.table(&["group", "describe", "g"]).await;
    assert_mentions(&table, &["Dead letters:", "IN FLIGHT", TOPIC]);

    let second = &run(&node, "message find --key=b").await[0];
    let cases: [(&str, &[&str]); 4] = [
        ("earliest", &["a", "b", "c"]),
        (second["visibleAt"].as_str().unwrap(), &["b", "c"]),
        ("1h", &["a", "b", "c"]),
        ("latest", &[]),
    ];
    for (to, expected) in cases {
        let reset = run(&node, &format!("group reset g --topic=orders --to={to}")).await;
        assert_eq!(reset["topics"][0]["lag"], expected.len(), "{to}");
        let received = run(&node, "receive orders --group=g --wait=0s --no-ack").await;
        let mut bodies = column(&received, "body");
        bodies.sort_by_key(|it| it.as_str());
        assert_eq!(bodies, expected, "{to}");
        assert!(
            column(&received, "attempt").iter().all(|it| *it == 1),
            "{to}"
        );
    }
}

#[tokio::test]
async fn dead_letters_are_read_found_and_redriven() {
    let (node, client) = Node::standalone(json!({})).await;
    run(&node, "group create g --max-attempts=1").await;
    let mut failing = Consumer::open(&client, Subscription::new(TOPIC, "g"))
        .await
        .unwrap();
    for (count, body) in [(1, "a"), (2, "b"), (3, "c")] {
        run(&node, &format!("send orders {body} --key={body}")).await;
        let delivery = &failing.receive(1, DEADLINE).await.unwrap()[0];
        failing
            .change_invisible(delivery, Duration::ZERO)
            .await
            .unwrap();
        eventually("a dead letter", async || {
            assert!(failing.receive(1, Duration::ZERO).await.unwrap().is_empty());
            run(&node, "group describe g").await["deadLetters"] == count
        })
        .await;
    }
    let letters = run(&node, "receive %DLQ%g --group=reader --count=3 --wait=30s").await;
    assert_eq!(column(&letters, "originTopic"), [TOPIC; 3]);
    let found = run(&node, "message find --key=b").await;
    assert_eq!(column(&found, "topic"), ["%DLQ%g", TOPIC]);
    let found = run(&node, "message find --topic=%DLQ%g").await;
    assert_eq!(column(&found, "originTopic"), [TOPIC; 3]);

    let cases: [(&str, usize, &[&str]); 3] =
        [("--limit=1", 2, &["a"]), ("", 0, &["b", "c"]), ("", 0, &[])];
    for (flag, remaining, expected) in cases {
        assert_eq!(
            run(&node, &format!("group redrive g {flag}")).await,
            json!({"name": "g", "redriven": expected.len(), "skipped": 0, "remaining": remaining})
        );
        assert_eq!(bodies(&drain(&mut failing).await), expected);
    }
}

#[tokio::test]
async fn fifo_messages_come_one_of_each_message_group_at_a_time() {
    let (node, _) = Node::standalone(json!({})).await;
    assert_eq!(
        run(&node, "topic create t --type=fifo").await["type"],
        "fifo"
    );
    run(&node, "group create g --fifo").await;
    assert_fails(&node, "send t x", &["MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"]).await;
    for body in ["first", "second"] {
        run(&node, &format!("send t {body} --message-group=客户7")).await;
    }
    let first = run(&node, "receive t --group=g --wait=0s").await;
    assert_eq!(column(&first, "body"), ["first"]);
    assert_eq!(first[0]["messageGroup"], "客户7");
    let table = node.table(&words("receive t --group=g --wait=0s")).await;
    assert_mentions(&table, &["MESSAGE GROUP", "客户7", "second"]);
}

#[tokio::test]
async fn delayed_messages_are_counted_recalled_and_delivered() {
    let (node, _) = Node::standalone(json!({})).await;
    assert_eq!(
        run(&node, "topic create t --type=delay").await["type"],
        "delay"
    );
    let waiting = run(&node, "send t waiting --delay=300d").await;
    assert_eq!(run(&node, "topic describe t").await["delayed"], 1);
    let found = run(&node, "message find --topic=t").await;
    assert_eq!(column(&found, "visibleAt"), [&waiting["deliverAt"]]);
    let recall = |sent: &Value| {
        format!(
            "message recall t {}",
            sent["recallHandle"].as_str().unwrap()
        )
    };
    assert_eq!(
        run(&node, &recall(&waiting)).await["messageId"],
        waiting["messageId"]
    );
    assert_eq!(run(&node, "topic describe t").await["delayed"], 0);
    assert_eq!(run(&node, "message find --topic=t").await, json!([]));

    let due = run(&node, "send t due --deliver-at=2020-01-01T08:00:00.5+08:00").await;
    let received = run(&node, "receive t --group=g --count=1 --wait=30s").await;
    assert_eq!(column(&received, "deliverAt"), ["2020-01-01T00:00:00.500Z"]);
    assert_fails(&node, &recall(&due), &["cannot recall"]).await;
    assert_fails(
        &node,
        "message recall t nonsense",
        &["cannot recall", "handle"],
    )
    .await;
    assert_mentions(
        &node.table(&words("send t x --delay=1h")).await,
        &["Recall handle:"],
    );
    for delay in ["400d", "99999999999999d"] {
        assert_fails(
            &node,
            &format!("send t x --delay={delay}"),
            &["ILLEGAL_DELIVERY_TIME"],
        )
        .await;
    }
}

#[tokio::test]
async fn a_bad_flag_gets_its_cure() {
    let (node, _) = Node::standalone(json!({})).await;
    for (line, cure) in [
        ("group create g --max-attempts=0", "1..=1000"),
        ("group create g --backoff=1s,5", "write 5s"),
        ("group create g --backoff=13h", "100ms to 12h"),
        ("group reset g --topic=t --to=first", "earliest or latest"),
        ("group reset g --to=latest", "--topic"),
        ("group redrive g --limit=0", "1.."),
        ("send t x --delay=10", "write 10s"),
        ("send t x --deliver-at=10m", "--delay"),
        (
            "send t x --delay=1s --transaction=commit",
            "cannot be used with",
        ),
        (
            "send t x --delay=1s --message-group=g",
            "cannot be used with",
        ),
        (
            "receive t --group=g --tag=a --sql=TRUE",
            "cannot be used with",
        ),
        ("message find --from=2026-03-01T09:30:00", "offset"),
        ("message find --key=", "a value is required"),
    ] {
        let output = cli::run(node.command(&words(line))).await;
        assert_eq!(output.status.code(), Some(2), "{line}: {output:?}");
        assert_mentions(&String::from_utf8(output.stderr).unwrap(), &[cure]);
    }
}
