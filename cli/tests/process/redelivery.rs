//! What a consumer has done to a message still holds after a crash.

use std::time::Duration;

use halfmq_protocol::rocketmq::Code;
use serde_json::json;

use crate::support::wire::*;
use crate::support::*;

#[tokio::test]
async fn attempts_invisibility_and_receipts_survive_a_crash() {
    let (mut node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    send_normal(&client, "hidden").await;
    let hidden = wire.lease(Duration::from_secs(1), DEADLINE).await;
    assert_eq!(wire.hide(&hidden[0], 60 * DEADLINE, false).await, Code::Ok);
    send_normal(&client, "retried").await;
    for expected in ["retried#1", "retried#2"] {
        let retried = wire.take(1).await;
        assert_eq!(attempts(&retried), [expected]);
        assert_eq!(
            wire.hide(&retried[0], Duration::ZERO, false).await,
            Code::Ok
        );
    }

    node.crash().await;
    let wire = Wire::connect(&node).await;
    assert_eq!(attempts(&wire.take(1).await), ["retried#3"]);
    assert_eq!(wire.lease(DEADLINE, Duration::from_secs(1)).await, []);
    assert_eq!(wire.hide(&hidden[0], Duration::ZERO, false).await, Code::Ok);
    assert_eq!(attempts(&wire.take(1).await), ["hidden#2"]);
}
