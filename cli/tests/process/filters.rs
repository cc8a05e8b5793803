//! Filters, from the consumer's request to the messages that it gets.

use futures::{StreamExt, stream};
use halfmq::client::{Client, Consumer, Draft, MAX_BATCH, Subscription};
use halfmq_protocol::rocketmq::Code;
use serde_json::json;

use crate::support::*;

fn draft(body: &str, tag: &str, properties: &[(&str, &str)]) -> Draft {
    let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    Draft {
        tag: Some(tag.to_owned()),
        keys: vec![format!("键-{body}")],
        properties: properties.iter().map(owned).collect(),
        ..Draft::normal(TOPIC, body.to_owned())
    }
}

async fn subscribe(client: &Client, group: &str, tags: &str, sql: Option<&str>) -> Consumer {
    let subscription = Subscription {
        tags: tags.to_owned(),
        sql: sql.map(str::to_owned),
        ..Subscription::new(TOPIC, group)
    };
    Consumer::open(client, subscription).await.unwrap()
}

#[tokio::test]
async fn sql_selects_by_properties_tag_and_keys_and_skips_the_rest_for_good() {
    let (node, client) = Node::standalone(json!({})).await;
    for draft in [
        draft("a", "paid", &[("total", "120.5"), ("city", "杭州🚀")]),
        draft("b", "paid", &[("total", "7"), ("city", "Oslo")]),
        draft("c", "已退款", &[("total", "many")]),
        draft("d", "paid", &[]),
    ] {
        client.send(draft).await.unwrap();
    }
    let cases: [(&str, &[&str]); 5] = [
        ("TAGS = 'paid' and total > 99.0", &["a"]),
        ("city <> 'Oslo'", &["a"]),
        ("city IS NULL", &["c", "d"]),
        ("TAGS IN ('已退款') OR city ENDSWITH '🚀'", &["a", "c"]),
        ("KEYS = '键-d' OR total BETWEEN -1 AND 7", &["b", "d"]),
    ];
    let client = &client;
    let checks = cases
        .iter()
        .enumerate()
        .map(|(at, (sql, expected))| async move {
            let group = format!("g{at}");
            let mut choosy = subscribe(client, &group, "*", Some(sql)).await;
            assert_eq!(bodies(&drain(&mut choosy).await), *expected, "{sql}");
            let rest = drain(&mut consumer(client, &group).await).await;
            assert!(rest.is_empty(), "{sql}: {rest:?}");
        });
    futures::future::join_all(checks).await;

    let receive = ["receive", TOPIC, "--group=cli", "--sql=total = 7"];
    assert_eq!(column(&node.json(&receive).await, "body"), ["b"]);
}

#[tokio::test]
async fn a_bad_filter_is_refused_with_its_position_and_skips_nothing() {
    let (node, client) = Node::standalone(json!({})).await;
    send_normal(&client, "kept").await;
    let (deep, long) = ("(".repeat(4000), "a".repeat(5000));
    for (tags, sql, words) in [
        ("*", Some("city = '杭州' AND"), ["character 16", "too soon"]),
        ("*", Some(""), ["character 1", "add a condition"]),
        ("*", Some(&deep), ["character 65", "nests"]),
        (&long, None, ["character 4097", "shorten"]),
        ("a | b", None, ["character 3", "`||`"]),
    ] {
        let mut consumer = subscribe(&client, "g", tags, sql).await;
        let refusal = consumer.receive(1, QUIET).await;
        assert_mentions(
            &assert_refused(refusal, Code::IllegalFilterExpression),
            &words,
        );
    }
    let error = node
        .error(&["receive", TOPIC, "--group=g", "--sql=a LIKE 'b%'"])
        .await;
    assert_mentions(
        &error,
        &["character 3", "STARTSWITH", "ILLEGAL_FILTER_EXPRESSION"],
    );
    assert_eq!(
        bodies(&drain(&mut consumer(&client, "g").await).await),
        ["kept"]
    );
}

#[tokio::test]
async fn one_receive_gets_past_a_long_run_of_other_messages() {
    const RUN: usize = 5000;
    let (node, client) = Node::standalone(json!({})).await;
    node.table(&["topic", "delete", TOPIC]).await;
    node.table(&["topic", "create", TOPIC, "--queues=1"]).await;
    let sends = stream::iter(0..RUN).map(|_| client.send(draft("hay", "hay", &[("n", "1")])));
    let sends = sends.buffer_unordered(256);
    sends.for_each(async |sent| drop(sent.unwrap())).await;
    client
        .send(draft("needle", "needle", &[("n", "2")]))
        .await
        .unwrap();

    for (group, tags, sql) in [("by-tag", "needle", None), ("by-sql", "*", Some("n > 1"))] {
        let mut consumer = subscribe(&client, group, tags, sql).await;
        // One poll, so that the client's own repeats cannot hide a stall.
        let found = consumer
            .receive(MAX_BATCH, std::time::Duration::from_secs(20))
            .await
            .unwrap();
        assert_eq!(bodies(&found), ["needle"], "{group}");
        consumer.ack(&found).await.unwrap();
        let described = node.json(&["group", "describe", group]).await;
        assert_eq!(column(&described["topics"], "lag"), [0], "{group}");
    }
}
