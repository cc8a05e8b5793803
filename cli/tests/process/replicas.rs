//! A nameserver and a shard of three replicas, and the `halfmq cluster` commands.

use halfmq::client::Client;
use halfmq_protocol::admin::TransactionState;
use serde_json::{Value, json};

use crate::support::*;

const STATUS: &[&str] = &["cluster", "status"];

struct Shard {
    settings: Value,
    nameserver: Node,
    /// By replica number.
    brokers: Vec<Node>,
}

impl Shard {
    async fn start(checks: Value) -> Self {
        let name = format!("test-{}", fastrand::u64(..));
        let mut settings =
            json!({"cluster": {"name": name, "replicas": 3}, "transactionCheck": checks});
        let mut nameserver = Node::new(&["nameserver"], settings.clone());
        nameserver.start().await;
        settings["cluster"]["nameservers"] = json!([nameserver.address("cluster")]);
        let mut shard = Self {
            settings,
            nameserver,
            brokers: Vec::new(),
        };
        for replica in ["0", "1", "shop-shard-0-2"] {
            let mut broker = Node::new(&["broker", "--replica", replica], shard.settings.clone());
            broker.start().await;
            shard.brokers.push(broker);
        }
        shard.healthy().await;
        admin::create_topic(&shard.nameserver.client().await, TOPIC).await;
        shard
    }

    async fn unchecked() -> Self {
        Self::start(json!({"timeout": "1h"})).await
    }

    /// The shard's status, once there is one that `holds`.
    async fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        eventually(what, async || {
            let output =
                cli::run(self.nameserver.command(&[STATUS, &["-o", "json"]].concat())).await;
            status = serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take();
            assert_eq!(output.status.success(), status["error"].is_null());
            holds(&status)
        })
        .await;
        status
    }

    async fn healthy(&self) -> Value {
        let is_well = |it: &Value| it["reachable"] == true && it["lagEntries"] == 0;
        let all_well = |it: &Value| it["settled"] == true && replicas(it).iter().all(is_well);
        self.status_when("healthy replicas", all_well).await
    }

    async fn leader(&self) -> usize {
        let status = self.status_when("a leader", |it| it["error"].is_null());
        status.await["leader"].as_u64().unwrap() as usize
    }

    /// The leader's number, and a client of a follower.
    async fn leader_and_follower(&self) -> (usize, Client) {
        let leader = self.leader().await;
        (leader, self.brokers[(leader + 1) % 3].client().await)
    }
}

fn replicas(status: &Value) -> &[Value] {
    status["replicas"].as_array().unwrap()
}

fn transfer<'a>(shard: &'a str, to: &'a str) -> [&'a str; 6] {
    ["cluster", "transfer-leader", "--shard", shard, "--to", to]
}

#[tokio::test]
async fn nodes_that_restart_one_by_one_with_more_shards_keep_the_shard_serving() {
    let mut shard = Shard::unchecked().await;
    let half = send_half(&shard.nameserver.client().await, "before").await;
    shard.settings["cluster"]["shards"] = json!(2);
    for replica in (0..3).rev() {
        let broker = &mut shard.brokers[replica];
        assert!(broker.terminate().await.success());
        broker.configure(shard.settings.clone());
        broker.start().await;
        eventually("it is ready", async || {
            broker.http("/readyz").await.0 == 200
        })
        .await;
        shard.healthy().await;
    }
    let client = shard.nameserver.client().await;
    client.decide(&half, Commit).await.unwrap();
    assert_eq!(visible(&client).await, ["before"]);
}

#[tokio::test]
async fn status_shows_each_replica_and_fails_without_a_leader() {
    let mut shard = Shard::unchecked().await;
    let status = shard.healthy().await;
    let leader = status["leader"].as_u64().unwrap() as usize;
    assert_eq!(
        (replicas(&status).len(), &status["wantedReplicas"]),
        (3, &json!(3))
    );
    assert!(status["term"].as_u64() >= Some(1) && status["committedIndex"].as_u64() >= Some(1));
    let table = shard.brokers[2].table(STATUS).await;
    println!("{table}");
    for (number, (replica, broker)) in replicas(&status).iter().zip(&shard.brokers).enumerate() {
        let role = if number == leader {
            "leader"
        } else {
            "follower"
        };
        let address = broker.address("cluster").to_string();
        assert_eq!(replica["replica"], number);
        assert_eq!(replica["role"], role);
        assert_eq!(replica["address"], address);
        let (free, total) = (&replica["diskFreeBytes"], &replica["diskTotalBytes"]);
        assert!((1..=total.as_u64().unwrap()).contains(&free.as_u64().unwrap()));
        assert_mentions(table.lines().nth(number + 1).unwrap(), &[role, &address]);
    }

    let follower = (leader + 1) % 3;
    shard.brokers[follower].kill();
    send_normal(&shard.nameserver.client().await, "missed").await;
    let is_missed = |it: &Value| {
        let replica = &it["replicas"][follower];
        replica["reachable"] == false && replica["lagEntries"].as_u64() > Some(0)
    };
    shard
        .status_when("the dead replica to lag", is_missed)
        .await;
    assert_mentions(&shard.nameserver.table(STATUS).await, &["unreachable"]);

    shard.brokers[(leader + 2) % 3].kill();
    let status = shard
        .status_when("no leader", |it| it["error"].is_string())
        .await;
    assert_eq!(
        (&status["leader"], replicas(&status).len()),
        (&Value::Null, 0)
    );
    let error = shard.brokers[leader].error(STATUS).await;
    assert_mentions(&error, &["no leader", "shard 0", "majority"]);
}

#[tokio::test]
async fn each_replica_can_be_made_leader_and_only_the_leader_counts_halves() {
    let shard = Shard::unchecked().await;
    let client = shard.nameserver.client().await;
    // The last one leads already.
    for (halves, (via, to)) in (1..).zip([(0, 1), (2, 2), (1, 0), (1, 0)]) {
        send_half(&client, "pending").await;
        shard.healthy().await;
        let moved = shard.brokers[via]
            .json(&transfer("0", &to.to_string()))
            .await;
        assert_eq!(moved, json!({"shard": 0, "leader": to}));
        assert_eq!(shard.leader().await, to);
        let mut sum = 0;
        for broker in &shard.brokers {
            let series = broker.series("halfmq_half_messages_pending", &[("topic", TOPIC)]);
            sum += series.await.iter().sum::<u64>();
        }
        assert_eq!(sum, halves);
    }
}

#[tokio::test]
async fn a_follower_takes_sends_and_relays_checks() {
    let shard = Shard::start(json!({"timeout": "100ms", "interval": "1h"})).await;
    let (_, client) = shard.leader_and_follower().await;
    send_normal(&client, "normal").await;
    let mut session = producer(&client).await;
    let half = send_half(&client, "checked").await;
    let check = next_check(&mut session).await;
    assert_eq!(check.half, half);
    client.answer(&check, Commit).await.unwrap();
    assert_eq!(visible(&client).await, ["checked", "normal"]);
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_hands_over_first() {
    let mut shard = Shard::unchecked().await;
    let (old, client) = shard.leader_and_follower().await;
    let half = send_half(&client, "before").await;
    assert!(shard.brokers[old].terminate().await.success());
    assert_eq!(shard.brokers[old].logged("handing the shard over").len(), 1);
    client.decide(&half, Commit).await.unwrap();
    assert_ne!(shard.leader().await, old);
    assert_eq!(visible(&client).await, ["before"]);
}

#[tokio::test]
async fn a_half_outlives_its_leader_under_the_same_id() {
    let mut shard = Shard::unchecked().await;
    let client = shard.nameserver.client().await;
    let old = shard.leader().await;
    let half = send_half(&client, "before").await;
    shard.brokers[old].kill();
    // No retry: the gateway holds the request through the election.
    client.decide(&half, Commit).await.unwrap();
    let deliveries = drain(&mut consumer(&client, "audit").await).await;
    assert_eq!(bodies(&deliveries), ["before"]);
    assert_eq!(deliveries[0].message_id, half.message_id);

    // The old leader returns at another address, and has the decision too.
    shard.brokers[old].start().await;
    shard.healthy().await;
    shard
        .nameserver
        .table(&transfer("0", &old.to_string()))
        .await;
    let state = admin::transaction(&client, &half).await.state();
    assert_eq!(state, TransactionState::Committed);
}

#[tokio::test]
async fn an_edit_of_replicas_applies_without_a_restart() {
    let mut shard = Shard::unchecked().await;
    let client = shard.nameserver.client().await;
    send_normal(&client, "kept").await;
    shard.settings["cluster"]["replicas"] = json!(1);
    for broker in &shard.brokers {
        broker.configure(shard.settings.clone());
    }
    let is_alone = |it: &Value| it["settled"] == true && it["wantedReplicas"] == 1;
    shard.status_when("one voter", is_alone).await;
    shard.brokers.truncate(1);
    send_normal(&client, "alone").await;
    assert_eq!(visible(&client).await, ["alone", "kept"]);
}

#[tokio::test]
async fn bad_shard_and_replica_numbers_are_explained() {
    let shard = Shard::unchecked().await;
    for (args, words) in [
        (transfer("1", "0"), ["no shard 1", "cluster status"]),
        (transfer("0", "5"), ["no replica 5", "cluster status"]),
        (transfer("0", "3"), ["replica 3", "cluster status"]),
    ] {
        assert_mentions(&shard.nameserver.error(&args).await, &words);
    }
    for replica in ["5", "-1", "shop", "shop-shard-0-5", ""] {
        let flag = format!("--replica={replica}");
        let output = cli::run(cli::command(&["broker", "--config", "unread", &flag])).await;
        assert_eq!(output.status.code(), Some(2), "{flag}");
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &["from 0 to 4"]);
    }
}
