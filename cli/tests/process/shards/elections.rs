//! Requests that arrive while the only shard elects a leader.

use halfmq_protocol::admin::GetClusterStatusRequest;
use serde_json::json;

use super::receiving::poll;
use super::start_nameserver;
use crate::support::*;

#[tokio::test]
async fn a_route_query_and_a_poll_outlast_the_leader() {
    let name = format!("test-{}", fastrand::u64(..));
    let mut settings = json!({"cluster": {"name": name, "replicas": 3}});
    let (nameserver, client) = start_nameserver(&mut settings, 1).await;
    let broker = |replica| Node::new(&["broker", "--replica", replica], settings.clone());
    let mut brokers = ["0", "1", "2"].map(broker);
    brokers.iter_mut().for_each(Node::spawn);
    let status = async || {
        let request = GetClusterStatusRequest {};
        let status = client.admin(request, async |api, r| api.get_cluster_status(r).await);
        status.await.unwrap().shards.remove(0)
    };
    eventually("three voters", async || status().await.settled).await;
    admin::create_topic(&client, TOPIC).await;
    let mut waiting = Box::pin(poll(&nameserver, "g", 1, DEADLINE));
    super::assert_held(&mut waiting).await;

    brokers[status().await.leader as usize].kill();
    assert_eq!(client.route(TOPIC).await.unwrap().len(), 4);
    send_normal(&client, "after the election").await;
    assert_eq!(bodies(&waiting.await.unwrap()), ["after the election"]);
}
