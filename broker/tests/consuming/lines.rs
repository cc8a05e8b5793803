//! Backlogs that are longer than one round: behind a stuck message, or rejected by a filter.

use halfmq_protocol::admin::DescribeGroupRequest;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{DeleteRequest, Done, Fault, ReceiveRequest, Received};
use halfmq_protocol::record::Message;

use crate::node::*;

const BACKLOG: usize = 5000;

#[tokio::test]
async fn a_stuck_message_group_holds_up_no_other_in_its_queue() {
    let mut node = Node::new(1).await;
    node.set_group("g", true, 5).await;
    node.send_all((0..BACKLOG).map(|id| message(id, "stuck")))
        .await;
    node.send(message("free", "other")).await;

    let head = node.expect(poll("g")).await;
    assert_eq!(ids(&head), ["0"]);
    assert_eq!(ids(&node.expect(poll("g")).await), ["free"]);
    node.lose_power().await;
    assert_eq!(node.drain(poll("g")).await, []);
    node.ack("g", &head[0]).await.unwrap();
    assert_eq!(ids(&node.drain(poll("g")).await), ["1"]);

    let delete = DeleteRequest {
        name: "g".into(),
        created_ms: node.now_ms(),
    };
    node.call::<Done>(Kind::DeleteGroup(delete)).await;
    let describe = Kind::DescribeGroup(DescribeGroupRequest { name: "g".into() });
    assert_eq!(
        node.try_call::<Done>(describe).await,
        Err(Fault::UnknownGroup)
    );
    assert!(node.backlog_rows() > BACKLOG - 1);
    node.reclaim().await;
    assert_eq!(node.backlog_rows(), 0);
}

#[tokio::test]
async fn a_fifo_push_consumer_gets_one_message_at_a_time() {
    let node = Node::new(1).await;
    node.set_group("g", true, 5).await;
    node.send_all(["a", "b", "c"].map(|id| message(id, id)))
        .await;
    let push = ReceiveRequest {
        push: true,
        ..poll("g")
    };
    assert_eq!(ids(&node.receive(push).await), ["a"]);
    assert_eq!(ids(&node.receive(poll("g")).await), ["b", "c"]);
}

#[tokio::test]
async fn a_long_run_that_the_filter_rejects_is_passed_within_one_poll() {
    let node = Node::new(1).await;
    node.send_all((0..BACKLOG).map(|id| message(id, "line")))
        .await;
    let last = Message {
        tag: "paid".into(),
        ..message("last", "line")
    };
    node.send(last).await;
    for (fifo, sql) in [(false, false), (false, true), (true, false), (true, true)] {
        let group = format!("g-{fifo}-{sql}");
        node.set_group(&group, fifo, 5).await;
        let request = ReceiveRequest {
            filter: if sql { "TAGS = 'paid'" } else { "paid" }.into(),
            sql,
            ..poll(&group)
        };
        assert_eq!(ids(&node.expect(request).await), ["last"]);
        assert_eq!(node.describe(&group).await.topics[0].lag, 1);
    }
}

#[tokio::test]
async fn waiting_polls_share_arrivals_and_a_look_leases_nothing() {
    let node = Node::new(4).await;
    node.set_group("g", false, 5).await;
    let look = ReceiveRequest {
        max_messages: 0,
        wait_ms: 60_000,
        ..poll("g")
    };
    let looks = (0..3).map(|_| node.call::<Received>(Kind::Receive(look.clone())));
    let (looks, _) = tokio::join!(futures::future::join_all(looks), node.send(message(0, "")));
    assert!(
        looks
            .iter()
            .all(|it| it.available && it.deliveries.is_empty())
    );

    let one = ReceiveRequest {
        max_messages: 1,
        ..poll("g")
    };
    let polls = futures::future::join_all((0..8).map(|_| node.expect(one.clone())));
    let (got, ()) = tokio::join!(polls, node.send_all((1..8).map(|id| message(id, ""))));
    assert_eq!(ids(&got.concat()), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}
