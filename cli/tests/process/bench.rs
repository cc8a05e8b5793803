//! `halfmq bench`, over both protocols. These tests assert counts, and no speeds.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::pki::{Ca, Mount};
use crate::support::users::{Guarded, Key};
use crate::support::*;

const PROTOCOLS: [&str; 2] = ["grpc", "remoting"];

fn command(node: &Node, protocol: &str, flags: &str) -> Command {
    let endpoint = node.address(match protocol {
        "grpc" => "grpc",
        _ => "remoting_nameserver",
    });
    let line = format!("bench -o json --protocol={protocol} --endpoint={endpoint} {flags}");
    cli::command(&words(&line))
}

async fn report(command: Command) -> Value {
    serde_json::from_str(&cli::succeeds(command).await).unwrap()
}

/// The report of a run in which nothing failed.
async fn bench(node: &Node, protocol: &str, flags: &str) -> Value {
    let report = report(command(node, protocol, flags)).await;
    assert_eq!([&report["errors"], &report["refused"]], [0, 0], "{report}");
    report
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn verified(count: u64) -> Value {
    json!({"committed": count, "delivered": count})
}

#[tokio::test]
async fn transactions_are_counted_as_the_broker_counts_them() {
    for protocol in PROTOCOLS {
        let (node, _) = Node::standalone(json!({})).await;
        let flags = "--topic=orders --count=300 --producers=8 --connections=2 --verify-group=v";
        let report = bench(&node, protocol, flags).await;
        assert_eq!(report["protocol"], protocol);
        assert_eq!(report["workload"], "transaction");
        assert_eq!(report["completed"], 300);
        assert_eq!(report["verification"], verified(300));
        assert!(report["rate"].is_null() && report["refusalLatencyMs"].is_null());
        assert!(number(&report["cpuSeconds"]) > 0.0);
        let latency = ["p50", "p99", "max"].map(|key| number(&report["latencyMs"][key]));
        assert!(latency[0] > 0.0 && latency.is_sorted(), "{latency:?}");
        assert_eq!(node.outcomes("committed").await, 300);
    }
}

#[tokio::test]
async fn halves_stay_undecided_and_a_later_run_disowns_them() {
    for protocol in PROTOCOLS {
        let checks = json!({"timeout": "100ms", "interval": "100ms", "maxChecks": 1000});
        let (node, client) = Node::standalone(json!({"transactionCheck": checks})).await;
        let report = bench(&node, protocol, "--topic=orders --workload=half --count=20").await;
        assert_eq!([&report["completed"], &report["checks"]], [20, 0]);

        let flags = "--topic=orders --rate=10 --duration=1s --verify-group=v";
        let is_checked = async || number(&bench(&node, protocol, flags).await["checks"]) >= 20.0;
        eventually("the halves to be checked", is_checked).await;
        assert_eq!(admin::transactions(&client).await.len(), 20);
    }
}

#[tokio::test]
async fn batches_are_spread_over_topics_and_counted_in_messages() {
    for protocol in PROTOCOLS {
        let (node, _) = Node::standalone(json!({})).await;
        let flags = "--workload=send --topics=5 --batch=100 --count=1050 --body-size=10 \
                     --producers=1 --key-prefix=k --verify-group=v";
        let report = bench(&node, protocol, flags).await;
        assert_eq!(report["completed"], 1050);
        assert_eq!(report["verification"], verified(1050));
        let last = "receive bench-4 --group=g --count=1000 --wait=1s";
        let last = node.json(&words(last)).await;
        assert_eq!(column(&last, "keys").len(), 200);
        assert!(column(&last, "keys").contains(&&json!(["k499"])));
    }
}

#[tokio::test]
async fn a_backlog_is_received_once_over_several_runs() {
    for protocol in PROTOCOLS {
        let (node, _) = Node::standalone(json!({})).await;
        let load = "--topics=3 --connections=2 --producers=4";
        let send = format!("{load} --workload=send --count=500");
        bench(&node, protocol, &send).await;
        for (flags, expected) in [
            ("--count=70", 70),
            ("--count=130 --ack-batch --batch=7", 130),
            ("--duration=1h", 300),
            ("--duration=1h", 0),
        ] {
            let flags = format!("{load} --workload=receive --group=g {flags}");
            let report = bench(&node, protocol, &flags).await;
            assert_eq!(report["completed"], expected, "{protocol} {flags}");
            assert_eq!(number(&report["seconds"]) > 0.0, expected > 0);
        }
    }
}

#[tokio::test]
async fn a_fixed_rate_accounts_for_every_scheduled_message() {
    let (node, _) = Node::standalone(json!({})).await;
    for protocol in PROTOCOLS {
        let flags = "--rate=50 --count=101 --producers=65535 --connections=20 --verify-group=v";
        let report = bench(&node, protocol, &format!("--topic={protocol} {flags}")).await;
        assert_eq!([&report["rate"], &report["unsent"]], [50, 0]);
        assert_eq!(report["verification"], verified(101));
        let seconds = number(&report["seconds"]);
        assert!(seconds >= 2.0, "{report}");
        assert_eq!(
            report["timeline"].as_array().unwrap().len(),
            seconds as usize
        );

        // No server answers one request at a time this fast.
        let flags = "--rate=10000000 --duration=1s --producers=1";
        let report = bench(&node, protocol, flags).await;
        let (completed, unsent) = (number(&report["completed"]), number(&report["unsent"]));
        assert!(unsent > 0.0 && completed + unsent == 1e7, "{report}");
        let longest = ["serviceLatencyMs", "latencyMs"].map(|it| number(&report[it]["max"]));
        assert!(longest.is_sorted() && longest[1] > 900.0, "{report}");
    }
}

#[tokio::test]
async fn the_largest_bodies_pass_both_ways() {
    let (node, _) = Node::standalone(json!({})).await;
    for protocol in PROTOCOLS {
        let flags = format!("--topic={protocol} --body-size=4MiB --count=5 --verify-group=v");
        assert_eq!(
            bench(&node, protocol, &flags).await["verification"],
            verified(5)
        );
    }
}

#[tokio::test]
async fn a_run_outlasts_a_restart_of_the_broker() {
    for protocol in PROTOCOLS {
        let (mut node, _) = Node::standalone(json!({})).await;
        let flags = "--topic=orders --count=2000 --producers=2";
        let run = tokio::spawn(report(command(&node, protocol, flags)));
        node.configure(json!({"listen": {
            "grpc": node.address("grpc"),
            "remotingBroker": node.address("remoting_broker"),
        }}));
        let labels = [("topic", TOPIC), ("outcome", "committed")];
        eventually("the load to start", async || {
            let committed = node.series("halfmq_transactions_total", &labels).await;
            committed.iter().any(|count| *count > 0)
        })
        .await;
        node.crash().await;
        assert_eq!(run.await.unwrap()["completed"], 2000);
    }
}

#[tokio::test]
async fn it_fails_when_committed_messages_do_not_arrive() {
    let (node, _) = Node::standalone(json!({"retention": "1s"})).await;
    let flags = "--producers=1 --duration=5s --verify-group=v";
    let error = cli::fails(command(&node, "grpc", flags)).await;
    assert_mentions(&error, &["were not delivered"]);
}

#[tokio::test]
async fn classic_requests_are_signed() {
    let (it, root) = (Guarded::start(json!({})).await, Key::of("root"));
    let flags = "--topic=other-topic --count=3 --verify-group=other-group";
    cli::fails(command(&it.node, "remoting", flags)).await;
    let mut signed = command(&it.node, "remoting", flags);
    signed.env("HALFMQ_ACCESS_KEY", &root.access);
    signed.env("HALFMQ_SECRET_KEY", &root.secret);
    assert_eq!(report(signed).await["verification"], verified(3));
}

#[tokio::test]
async fn tls_is_for_grpc_alone() {
    let mount = Mount::new(&Ca::new("ours").issue());
    let files = mount.settings();
    let tls = json!({"certificate": files["certificate"], "key": files["key"], "required": true});
    let mut node = Node::new(&["standalone"], json!({"clientTls": tls}));
    node.start().await;
    let flags = "--tls --count=100 --verify-group=v";
    assert_eq!(
        bench(&node, "grpc", flags).await["verification"],
        verified(100)
    );
    let error = cli::fails(command(&node, "remoting", flags)).await;
    assert_mentions(&error, &["no TLS", "--protocol grpc"]);
}

#[tokio::test]
async fn mistakes_are_named_with_their_cures() {
    let (node, _) = Node::standalone(json!({})).await;
    node.table(&words("topic create plain --type=normal")).await;
    for (protocol, flags, cure) in [
        ("grpc", "--workload=receive", "--group"),
        ("grpc", "--group=g", "--verify-group"),
        ("grpc", "--ack-batch", "--workload receive"),
        ("grpc", "--batch=2", "--workload send"),
        ("grpc", "--workload=half --verify-group=v", "transaction"),
        ("grpc", "--workload=send --batch=1025", "1024"),
        (
            "grpc",
            "--workload=send --batch=5 --body-size=1MiB",
            "4 MiB",
        ),
        ("grpc", "--consumers=1 --connections=2", "--connections"),
        ("grpc", "--duration=0s", "--duration"),
        ("grpc", "--topic=plain", "CONFLICT_WITH_TYPE"),
        ("grpc", "--topic=plain --rate=10", "CONFLICT_WITH_TYPE"),
        ("remoting", "--workload=receive --group=g", "create it"),
    ] {
        assert_mentions(&cli::fails(command(&node, protocol, flags)).await, &[cure]);
    }
    let at_the_grpc_port = node.error(&words("bench --protocol=remoting")).await;
    assert_mentions(&at_the_grpc_port, &["--endpoint", "9876"]);
}
