//! Disks that fail or fill.

use halfmq_engine::Command;
use halfmq_replication::ProposeError;
use halfmq_replication::simulated::{PATIENCE, until};
use tokio::time::{Instant, sleep, timeout};

use crate::shard::Shard;

#[tokio::test]
async fn one_failed_sync_halts_a_follower_or_a_leader_and_the_others_go_on() {
    for place in [2, 0] {
        let (mut shard, favoured) = Shard::of_three().await;
        drop(favoured);
        let replica = shard.replica(place);
        let node_id = replica.node_id();
        shard.disk(place).fail_next_sync();
        shard.send(3, 10).await;
        let halted = timeout(PATIENCE, replica.halted()).await.unwrap();
        assert!(halted.to_string().contains("sync has failed"), "{halted}");

        // The disk would work again, but it is not tried.
        assert!(replica.stop().await.is_err());
        let files = shard.disk(place).files();
        shard.send(3, 10).await;
        assert!(shard.disk(place).files() == files && replica.leader().is_none());

        shard.power_off(&[place]).await;
        shard.boot(place).await;
        shard.assert_heals(place).await;
        assert_eq!(shard.replica(place).node_id(), node_id);
    }
}

/// Sends until a message gets this answer.
async fn send_until(shard: &mut Shard, wanted: Result<(), ProposeError>) {
    let deadline = Instant::now() + PATIENCE;
    while shard.try_send(10).await.map(drop) != wanted {
        assert!(Instant::now() < deadline, "no send gets {wanted:?}");
        sleep(shard.lease() / 8).await;
    }
}

#[tokio::test]
async fn a_follower_that_is_short_of_disk_stops_messages_and_nothing_else() {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.disk(2).set_free_bytes(1 << 20);
    send_until(&mut shard, Err(ProposeError::DiskFull(2))).await;
    let group = Command::CreateGroup {
        name: "readers".into(),
        settings: Default::default(),
        update: false,
    };
    assert!(shard.log(|it| it.propose(&group)).await.is_ok());
    shard.assert_agreement().await;
    let is_shown = || {
        shard
            .leader()
            .is_some_and(|it| it.1.status().replicas[2].disk_low)
    };
    until("the status shows it", is_shown).await;

    shard.disk(2).set_free_bytes(1 << 39);
    send_until(&mut shard, Ok(())).await;
    drop(favoured);
    shard.assert_heals(2).await;
}

#[tokio::test]
async fn a_follower_whose_disk_fills_altogether_goes_on_as_itself_when_there_is_room() {
    let (mut shard, favoured) = Shard::of_three().await;
    let replica = shard.replica(2);
    let node_id = replica.node_id();
    shard.disk(2).set_free_bytes(0);
    let group = Command::CreateGroup {
        name: "readers".into(),
        settings: Default::default(),
        update: false,
    };
    assert!(shard.log(|it| it.propose(&group)).await.is_ok());
    until("it has met the full disk", || {
        !replica.report().problem.is_empty()
    })
    .await;

    shard.disk(2).set_free_bytes(1 << 39);
    until("it has room", || !replica.report().disk_low).await;
    shard.throughout(3, || {}).await;
    send_until(&mut shard, Ok(())).await;
    drop(favoured);
    shard.assert_heals(2).await;
    assert_eq!(replica.node_id(), node_id);
}

#[tokio::test]
async fn a_leader_whose_sync_hangs_gives_way_to_a_replica_whose_disk_works() {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.disk(0).hold_log_syncs(true);
    drop(favoured);
    shard.send(3, 10).await;
    assert!(shard.replica(0).leader().is_none());
    shard.disk(0).hold_log_syncs(false);
    shard.assert_heals(0).await;
}

#[tokio::test]
async fn a_follower_without_room_for_its_snapshot_stops_no_messages() {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.kill(2).await;
    shard.expire_all_but(3, 100).await;
    shard.disk(2).set_free_bytes(1 << 20);
    shard.boot(2).await;
    let is_shown = || {
        shard
            .leader()
            .is_some_and(|it| it.1.status().replicas[2].disk_low)
    };
    until("the status shows it", is_shown).await;
    shard.throughout(1, || {}).await;
    shard.send(3, 10).await;

    shard.disk(2).set_free_bytes(1 << 39);
    until("it has room", || !shard.replica(2).report().disk_low).await;
    send_until(&mut shard, Ok(())).await;
    drop(favoured);
    shard.assert_heals(2).await;
}
