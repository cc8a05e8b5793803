//! Delayed messages.

use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{DeleteRequest, Done, Fault, RecallRequest, Recalled, Sent};
use halfmq_protocol::record::Message;

use crate::node::*;

const YEAR_MS: u64 = 365 * 86_400_000;

fn delayed(id: impl ToString, deliver_at_ms: u64) -> Message {
    Message {
        deliver_at_ms,
        ..message(id, "")
    }
}

async fn recall(node: &Node, sent: &Sent) -> Result<String, Fault> {
    let recall = RecallRequest {
        topic: TOPIC.into(),
        handle: sent.recall_handle.clone(),
    };
    let recalled = node.try_call::<Recalled>(Kind::Recall(recall)).await;
    recalled.map(|it| it.message_id)
}

#[tokio::test]
async fn a_timer_outlives_its_segment_fires_on_its_millisecond_and_is_then_retained() {
    let mut node = Node::new(2).await;
    node.send(delayed("m", node.now_ms() + YEAR_MS)).await;
    for ms in [YEAR_MS / 2, YEAR_MS / 2 - 1] {
        node.pass(ms).await;
        node.reclaim().await;
        node.lose_power().await;
    }
    let leader = node.replica.leader().unwrap();
    assert!(leader.log().range().start > 4, "its segment is still there");
    drop(leader);
    assert_eq!(node.drain(poll("early")).await, []);
    node.pass(1_u32).await;
    assert_eq!(ids(&node.drain(poll("early")).await), ["m"]);

    node.lose_power().await;
    node.pass(RETENTION_MS).await;
    node.reclaim().await;
    assert_eq!(ids(&node.drain(poll("late")).await), ["m"]);
    node.pass(1_u32).await;
    node.reclaim().await;
    assert_eq!(node.drain(poll("too-late")).await, []);
    assert_eq!(node.backlog_rows(), 0);
}

#[tokio::test]
async fn a_recall_stands_until_the_message_is_due() {
    let mut node = Node::new(2).await;
    let kept = node.send(delayed("kept", node.now_ms() + 50)).await;
    let recalled = node.send(delayed("recalled", node.now_ms() + 50)).await;
    for _ in 0..2 {
        assert_eq!(recall(&node, &recalled).await, Ok("recalled".into()));
        node.lose_power().await;
        node.pass(50_u32).await;
    }
    assert_eq!(recall(&node, &kept).await, Err(Fault::NotAllowed));
    assert_eq!(recall(&node, &Sent::default()).await, Err(Fault::Invalid));
    assert_eq!(ids(&node.drain(poll("g")).await), ["kept"]);
}

#[tokio::test]
async fn more_timers_than_one_command_takes_fire_in_order_or_go_with_their_topic() {
    let (node, count) = (Node::new(1).await, 1500);
    let due_ms = node.now_ms() + 1;
    let times_ms = (0..count).rev().chain([YEAR_MS; 1500]);
    node.send_all(times_ms.map(|ms| delayed(ms, due_ms + ms)))
        .await;
    node.pass(count).await;
    let got = node.drain(poll("g")).await;
    let order = got.iter().map(|it| id_of(it).parse::<u64>().unwrap());
    assert!(order.eq(0..count));

    let delete = DeleteRequest {
        name: TOPIC.into(),
        created_ms: node.now_ms(),
    };
    node.call::<Done>(Kind::DeleteTopic(delete)).await;
    for _ in 0..2 {
        node.reclaim().await;
        node.pass(RETENTION_MS + 1).await;
    }
    assert_eq!(node.backlog_rows(), 0);
}
