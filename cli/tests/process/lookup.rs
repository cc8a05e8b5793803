//! Finding messages by id, key and time.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use halfmq::client::{Client, Draft, Error};
use halfmq_protocol::admin::{FindMessagesRequest, FindMessagesResponse, FoundMessage};
use prost::Message as _;
use serde_json::{Value, json};

use crate::shards::Cluster;
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn page(
    client: &Client,
    request: FindMessagesRequest,
) -> Result<FindMessagesResponse, Error> {
    client
        .admin(request, async |api, r| api.find_messages(r).await)
        .await
}

async fn pages(client: &Client, mut request: FindMessagesRequest) -> Vec<FindMessagesResponse> {
    let mut pages = Vec::new();
    within("the last page", async {
        loop {
            let page = page(client, request.clone()).await.unwrap();
            request.page_token = page.next_page_token.clone();
            pages.push(page);
            if request.page_token.is_empty() {
                break;
            }
        }
    })
    .await;
    pages
}

async fn find(client: &Client, request: FindMessagesRequest) -> Vec<FoundMessage> {
    let pages = pages(client, request).await.into_iter();
    pages.flat_map(|page| page.messages).collect()
}

fn sorted_ids<'a>(found: impl IntoIterator<Item = &'a FoundMessage>) -> Vec<String> {
    let id = |it: &FoundMessage| it.message.as_ref().unwrap().message_id.clone();
    let mut ids = Vec::from_iter(found.into_iter().map(id));
    ids.sort();
    ids
}

async fn send_all(client: &Client, drafts: impl Iterator<Item = Draft>) -> Vec<String> {
    let sent = join_all(drafts.map(|draft| client.send(draft))).await;
    let mut ids = Vec::from_iter(sent.into_iter().map(|it| it.unwrap().message_id));
    ids.sort();
    ids
}

fn keyed(topic: &str, keys: &[&str]) -> Draft {
    Draft {
        keys: keys.iter().map(|key| (*key).to_owned()).collect(),
        ..Draft::normal(topic, "body")
    }
}

#[tokio::test]
async fn pages_hold_every_message_of_two_shards_once() {
    let cluster = Cluster::with_topic(2).await;
    let client = &cluster.client;
    let create = ["topic", "create", "other", "--queues=1"];
    cluster.nameserver.table(&create).await;
    // Each shard gets more timers, and more entries in one queue, than a step of a search takes.
    let drafts = (0..600).map(|n| Draft {
        deliver_at: (n % 3 == 0).then(|| SystemTime::now() + HOUR),
        ..keyed(
            if n % 12 == 1 { TOPIC } else { "other" },
            &["共同", &format!("订单🚀{n}")],
        )
    });
    let sent = send_all(client, drafts).await;

    let by_key = |key: &str, page_size| FindMessagesRequest {
        key: key.to_owned(),
        page_size,
        ..Default::default()
    };
    let small = pages(client, by_key("共同", 7)).await;
    assert!(small.iter().all(|page| page.messages.len() <= 7));
    assert_eq!(sorted_ids(small.iter().flat_map(|it| &it.messages)), sent);
    let all = find(client, by_key("", 1000)).await;
    assert_eq!(sorted_ids(&all), sent);
    let kinds = BTreeSet::from_iter(all.iter().map(|it| (it.shard, it.delayed)));
    assert_eq!(kinds.len(), 4);
    assert_eq!(find(client, by_key("订单🚀77", 0)).await.len(), 1);

    let mut times = Vec::from_iter(all.iter().map(|it| it.visible_ms));
    times.sort();
    for (from, to) in [(0, 150), (100, 300), (350, 500), (450, 599)] {
        let range = times[from]..times[to] + 1;
        let expected = all
            .iter()
            .filter(|it| it.topic == "other" && range.contains(&it.visible_ms));
        let request = FindMessagesRequest {
            topic: "other".to_owned(),
            from_ms: range.start,
            to_ms: range.end,
            ..by_key("", 50)
        };
        assert_eq!(
            sorted_ids(&find(client, request).await),
            sorted_ids(expected)
        );
    }

    for (limit, expected, has_note) in [("--limit=450", 450, true), ("--limit=601", 600, false)] {
        let command = ["message", "find", "--key=共同", limit, "-o", "json"];
        let output = cli::run(cluster.nameserver.command(&command)).await;
        let rows: Value = serde_json::from_slice(&output.stdout).unwrap();
        let ids = column(&rows, "messageId").into_iter().map(Value::as_str);
        assert_eq!(BTreeSet::from_iter(ids).len(), expected);
        assert_eq!(!output.stderr.is_empty(), has_note, "{output:?}");
    }
}

#[tokio::test]
async fn the_command_finds_by_any_combination() {
    let (node, client) = Node::standalone(json!({})).await;
    // So many keys that the index cannot rule it out for any search.
    let crowded = Draft {
        keys: (0..200).map(|n| format!("k{n}")).collect(),
        ..Draft::normal(TOPIC, "crowded")
    };
    client.send(crowded).await.unwrap();
    let mut ids = Vec::new();
    for send in [
        "orders 第一 --key=订单🚀 --key=x --tag=paid --property=城市=杭州",
        "other second --key=订单🚀 --transaction=commit",
        "orders later --key=订单🚀 --delay=1h",
        "orders pending --key=订单🚀 --transaction=undecided",
        "orders undone --key=订单🚀 --transaction=rollback",
    ] {
        let sent = node.json(&words(&format!("send {send}"))).await;
        ids.push(sent["messageId"].as_str().unwrap().to_owned());
    }
    let find = async |flags: &str| node.json(&words(&format!("message find {flags}"))).await;
    let first = &find(&format!("--id={}", ids[0])).await[0];
    let shown = [
        "topic",
        "state",
        "tag",
        "keys",
        "properties",
        "bodyBytes",
        "body",
    ];
    assert_eq!(
        json!(shown.map(|key| &first[key])),
        json!([TOPIC, "visible", "paid", ["订单🚀", "x"], {"城市": "杭州"}, 6, null])
    );
    let later = &find("--key=订单🚀").await[0];
    assert_eq!(
        json!([later["state"], later["offset"]]),
        json!(["delayed", null])
    );

    let (at, id) = (first["visibleAt"].as_str().unwrap(), &ids[0]);
    let cases: [(String, &[&str]); 10] = [
        ("--key=订单🚀".into(), &["later", "second", "第一"]),
        ("--key=订单🚀 --topic=other".into(), &["second"]),
        (
            "--key=订单🚀 --from=10m --to=0s".into(),
            &["second", "第一"],
        ),
        ("--from=0s".into(), &["later"]),
        ("--to=10m".into(), &[]),
        ("--key=订单".into(), &[]),
        (format!("--key={id}"), &[]),
        (format!("--id={id} --key=k1"), &[]),
        (format!("--id={id} --key=x --from={at}"), &["第一"]),
        (format!("--id={id} --to={at}"), &[]),
    ];
    for (flags, expected) in cases {
        let found = find(&format!("--bodies {flags}")).await;
        assert_eq!(column(&found, "body"), expected, "{flags}");
    }
    let table = node.table(&words("message find --key=x --bodies")).await;
    assert_mentions(&table, &[id, at, "订单🚀 x", "第一"]);

    for (flags, cure) in [
        ("--topic=missing", "does not exist"),
        ("--topic=a/b", "a/b"),
        ("--from=1m --to=1h", "earlier time first"),
    ] {
        let error = node.error(&words(&format!("message find {flags}"))).await;
        assert_mentions(&error, &[cure]);
    }
}

#[tokio::test]
async fn a_page_is_bounded_in_what_it_holds_and_reads() {
    const LARGEST: usize = 4 << 20;
    let (_node, client) = Node::standalone(json!({})).await;
    let mut sent = Vec::new();
    for _ in 0..9 {
        let draft = Draft::normal(TOPIC, vec![7; LARGEST]);
        sent.push(client.send(draft).await.unwrap().message_id);
    }
    sent.sort();
    for (with_bodies, most) in [(true, 1), (false, 8)] {
        let request = FindMessagesRequest {
            with_bodies,
            ..Default::default()
        };
        let pages = pages(&client, request).await;
        assert_eq!(sorted_ids(pages.iter().flat_map(|it| &it.messages)), sent);
        for page in pages {
            assert!(page.messages.len() <= most && page.encoded_len() < LARGEST + 4096);
            for found in page.messages {
                assert_eq!(found.body_bytes as usize, LARGEST);
                assert_eq!(found.message.unwrap().body.len() == LARGEST, with_bodies);
            }
        }
    }
}

#[tokio::test]
async fn bad_requests_are_refused_and_odd_ones_answered() {
    let (_node, client) = Node::standalone(json!({})).await;
    send_normal(&client, "a").await;
    send_normal(&client, "b").await;
    let with_token = |token: &str| FindMessagesRequest {
        topic: TOPIC.to_owned(),
        page_token: token.to_owned(),
        page_size: 1,
        ..Default::default()
    };
    let good = page(&client, with_token("")).await.unwrap().next_page_token;
    let topic = good.split_once('.').unwrap().0;
    let tokens = [
        "x",
        "1-",
        "0-x",
        "0-999.q.0.0",
        &format!("{good}.0"),
        &format!("{topic}.q.65536.0"),
    ];
    let backwards = FindMessagesRequest {
        from_ms: 2,
        to_ms: 1,
        ..Default::default()
    };
    for request in tokens.map(with_token).into_iter().chain([backwards]) {
        let refusal = page(&client, request.clone()).await;
        assert!(
            matches!(refusal, Err(Error::Failed { code, .. }) if code == tonic::Code::InvalidArgument),
            "{request:?}: {refusal:?}"
        );
    }
    let most = u64::MAX;
    for (place, expected) in [
        ("q.65535.0".to_owned(), 0),
        (format!("q.0.{}", most - 1), 2),
        (format!("t.{most}.{most}"), 2),
    ] {
        let found = find(&client, with_token(&format!("{topic}.{place}"))).await;
        assert_eq!(found.len(), expected, "{place}");
    }
}
