//! Health, logs and shutdown.

use std::time::Duration;

use halfmq::client::MAX_BATCH;
use serde_json::{Map, Value, json};
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

#[tokio::test]
async fn a_ready_node_says_so_over_grpc_and_http() {
    let (node, _) = Node::standalone(json!({})).await;
    let endpoint = Endpoint::from_shared(format!("http://{}", node.address("grpc"))).unwrap();
    let mut health = HealthClient::new(endpoint.connect().await.unwrap());
    let reply = health.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(reply.into_inner().status(), ServingStatus::Serving);
    assert_eq!(node.http("/healthz").await.0, 200);
    assert_eq!(node.http("/readyz").await.0, 200);
    assert_eq!(node.http("/nothing").await.0, 404);
    assert!(node.metric("process_resident_memory_bytes", &[]).await > 0);
}

#[tokio::test]
async fn sigterm_ends_a_long_poll_and_a_telemetry_stream_and_exits_cleanly() {
    let (mut node, client) = Node::standalone(json!({"transactionCheck": {"timeout": "1h"}})).await;
    let half = send_half(&client, "survives").await;
    let mut session = producer(&client).await;
    let mut consumer = consumer(&client, "polling").await;
    let terminate = async {
        tokio::time::sleep(QUIET).await;
        // The poll is longer than this, and the stream has no end.
        tokio::time::timeout(Duration::from_secs(15), node.terminate()).await
    };
    let (status, polled, check) = tokio::join!(
        terminate,
        consumer.receive(MAX_BATCH, DEADLINE),
        within("the stream to end", session.next_check())
    );
    assert_eq!(
        status.expect("the node waits for its clients").code(),
        Some(0)
    );
    assert!(polled.is_err() && check.is_err(), "{polled:?}, {check:?}");
    assert!(!node.log().contains(r#""ERROR""#));

    node.start().await;
    let client = node.client().await;
    client.decide(&half, Commit).await.unwrap();
    assert_eq!(visible(&client).await, ["survives"]);
}

#[tokio::test]
async fn every_json_log_line_is_one_flat_object() {
    let checks = json!({"timeout": "100ms", "interval": "100ms", "maxChecks": 1});
    let (mut node, client) = Node::standalone(json!({"transactionCheck": checks})).await;
    let _silent = producer(&client).await;
    send_half(&client, "to be parked").await;
    node.configure(json!({"forged\n{\"level\": \u{1b}[2J": 1}));
    let both_logged =
        async || !node.logged("config file refused").is_empty() && node.log().contains("parked");
    eventually("two errors to be logged", both_logged).await;
    assert!(node.terminate().await.success());

    for line in node.log().lines() {
        let entry: Map<String, Value> = serde_json::from_str(line).expect(line);
        for key in ["timestamp", "level", "message"] {
            assert!(entry.get(key).is_some_and(Value::is_string), "{line}");
        }
        assert!(!entry.values().any(Value::is_object), "{line}");
    }
}

#[tokio::test]
async fn a_connection_that_never_finishes_its_greeting_is_closed() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (node, _) = Node::standalone(json!({})).await;
    let closed = async |port| {
        let mut socket = tokio::net::TcpStream::connect(node.address(port))
            .await
            .unwrap();
        socket.write_all(b"P").await.unwrap();
        let ended = tokio::time::timeout(DEADLINE, socket.read_to_end(&mut Vec::new())).await;
        assert!(ended.is_ok(), "the {port} port kept it");
    };
    tokio::join!(closed("grpc"), closed("http"));
}
