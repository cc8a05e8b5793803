//! Requests that a gateway puts again after its link broke.

use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::send_back_request::Failed;
use halfmq_protocol::cluster::{Done, Fault, RequestId, SendBackRequest, SendRequest, Sent};

use crate::node::*;

fn id(sequence: u64, repeated: bool) -> Option<RequestId> {
    Some(RequestId {
        gateway: 7,
        sequence,
        settled_below: 0,
        repeated,
    })
}

#[tokio::test]
async fn what_was_stored_is_not_refused_when_it_is_repeated_on_a_full_disk() {
    let send = |request_id, half| {
        Kind::Send(Box::new(SendRequest {
            topic: TOPIC.into(),
            message: Some(message("m", "")),
            request_id,
            half,
            ..SendRequest::default()
        }))
    };
    let mut node = Node::new(1).await;
    node.set_group("g", false, 5).await;
    let plain: Sent = node.call(send(id(0, false), false)).await;
    let half: Sent = node.call(send(id(1, false), true)).await;
    let back = |request_id| {
        Kind::SendBack(Box::new(SendBackRequest {
            group: "g".into(),
            failed: Some(Failed::Locator(plain.locator)),
            request_id,
            ..SendBackRequest::default()
        }))
    };
    node.call::<Done>(back(id(2, false))).await;
    node.lose_power().await;
    node.set_disk_low(true).await;

    assert_eq!(node.call::<Sent>(send(id(0, true), false)).await, plain);
    assert_eq!(node.call::<Sent>(send(id(1, true), true)).await, half);
    node.call::<Done>(back(id(2, true))).await;
    let never_stored = node.try_call::<Sent>(send(id(3, true), false)).await;
    assert_eq!(never_stored, Err(Fault::DiskFull));
    let never_stored = node.try_call::<Done>(back(id(4, true))).await;
    assert_eq!(never_stored, Err(Fault::DiskFull));
    assert_eq!(ids(&node.drain(poll("reader")).await), ["m"]);
}
