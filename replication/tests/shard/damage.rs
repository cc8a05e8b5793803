//! Data that is not what was written. It is set aside only while the others have a leader.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use halfmq_engine::Locator;
use halfmq_protocol::replica::request;
use halfmq_replication::ReplicaOptions;
use halfmq_replication::simulated::{Content, Fate, Rule, until};
use halfmq_store::simulated::SimulatedDisk;

use crate::shard::{Shard, options};

/// The message is in a sealed segment, which a start does not read.
async fn with_an_old_message() -> (Shard, Rule, (Locator, Bytes)) {
    let (mut shard, favoured) = Shard::of_three().await;
    let message = shard.try_send(100).await.unwrap();
    shard.send(6, 1000).await;
    shard.assert_agreement().await;
    for place in 0..3 {
        shard.replica(place).checkpoint().await.unwrap();
    }
    (shard, favoured, message)
}

/// Returns the file that it damaged.
fn flip_bit_of(disk: &SimulatedDisk, body: &[u8]) -> PathBuf {
    let find = |(path, content): (PathBuf, Vec<u8>)| {
        Some((path, content.windows(body.len()).position(|it| it == body)?))
    };
    let (path, offset) = disk.files().into_iter().find_map(find).unwrap();
    disk.flip_bit(&path, offset);
    path
}

/// The files that hold messages.
fn bodies(disk: &SimulatedDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = disk.files();
    files.retain(|path, _| {
        path.extension()
            .is_some_and(|it| it == "log" || it == "side")
    });
    files
}

async fn assert_rebuilds(shard: &mut Shard, place: u32, old_id: u64, evidence: &Path) {
    let replica = shard.replica(place);
    until("it has a new id", || {
        ![0, old_id].contains(&replica.node_id())
    })
    .await;
    shard.assert_heals(place).await;
    assert!(
        shard.disk(place).files().contains_key(evidence),
        "{evidence:?}"
    );
}

#[tokio::test]
async fn damage_that_the_scrub_finds_is_set_aside_only_once_the_others_can_do_without() {
    let (mut shard, favoured, (_, body)) = with_an_old_message().await;
    let old_id = shard.replica(2).node_id();
    shard.kill(1).await;
    shard.kill(2).await;
    let damaged = flip_bit_of(&shard.disk(2), &body);
    let replica = shard.boot(2).await;
    shard
        .throughout(4, || assert_eq!(replica.node_id(), old_id))
        .await;
    // These need its answers.
    shard.send(3, 10).await;
    assert_eq!(replica.node_id(), old_id);

    shard.boot(1).await;
    drop(favoured);
    assert_rebuilds(&mut shard, 2, old_id, &damaged).await;
}

#[tokio::test]
async fn damage_to_the_side_store_is_found_by_the_scrub() {
    let (mut shard, favoured) = Shard::of_three().await;
    let half = shard.hold(300).await;
    shard.expire_all_but(3, 100).await;
    let old_id = shard.replica(2).node_id();
    shard.kill(2).await;
    let damaged = flip_bit_of(&shard.disk(2), &half);
    assert_eq!(damaged.extension().unwrap(), "side");
    shard.boot(2).await;
    drop(favoured);
    assert_rebuilds(&mut shard, 2, old_id, &damaged).await;
}

#[tokio::test]
async fn a_leader_that_reads_damage_stops_and_rebuilds_only_under_another_leader() {
    let (mut shard, favoured, (locator, body)) = with_an_old_message().await;
    let (leader, replica) = (shard.spell_of(0).await, shard.replica(0));
    let old_id = replica.node_id();
    let damaged = flip_bit_of(&shard.disk(0), &body);
    let error = leader.read(&[locator]).unwrap_err().to_string();
    assert!(error.contains(damaged.to_str().unwrap()), "{error}");
    assert!(!leader.holds());
    drop(leader);
    // The rule keeps the others from electing one.
    shard
        .throughout(4, || assert_eq!(replica.node_id(), old_id))
        .await;
    drop(favoured);
    assert_rebuilds(&mut shard, 0, old_id, &damaged).await;
}

/// Does something to replica 2's disk that its start notices.
async fn assert_waits_for_a_leader(harm: fn(&SimulatedDisk), leases: u32) {
    let (mut shard, favoured, _) = with_an_old_message().await;
    let old_id = shard.replica(2).node_id();
    drop(favoured);
    shard.kill(0).await;
    shard.kill(2).await;
    let disk = shard.disk(2);
    harm(&disk);
    let before = bodies(&disk);

    let replica = shard.boot(2).await;
    until("no lease is left", || shard.leader().is_none()).await;
    let waits = || {
        assert_ne!(replica.report().problem, "");
        assert!([0, old_id].contains(&replica.node_id()) && shard.leader().is_none());
    };
    shard.throughout(leases, waits).await;
    assert!(bodies(&disk) == before);

    shard.boot(0).await;
    assert_rebuilds(&mut shard, 2, old_id, before.keys().next().unwrap()).await;
    let after = bodies(&disk);
    assert!(
        before
            .iter()
            .all(|(path, content)| after.get(path) == Some(content))
    );
}

fn remove(disk: &SimulatedDisk, path: &str) {
    let dir = disk.data_dir();
    dir.fs.remove(&dir.path.join(path)).unwrap();
}

#[tokio::test]
async fn a_log_that_is_damaged_at_start_neither_votes_nor_is_touched_without_a_leader() {
    let flip = |disk: &SimulatedDisk| {
        let (path, content) = bodies(disk).pop_last().unwrap();
        disk.flip_bit(&path, content.len() / 2);
    };
    // Long enough for it to try its data again.
    assert_waits_for_a_leader(flip, 13).await;
}

#[tokio::test]
async fn a_truncated_log_is_damage() {
    let truncate = |disk: &SimulatedDisk| {
        let (path, content) = bodies(disk).pop_last().unwrap();
        let file = disk.data_dir().fs.open(&path).unwrap();
        file.truncate(content.len() as u64 - 1).unwrap();
    };
    assert_waits_for_a_leader(truncate, 3).await;
}

#[tokio::test]
async fn missing_metadata_deletes_nothing() {
    tokio::join!(
        assert_waits_for_a_leader(|disk| remove(disk, "identity"), 3),
        assert_waits_for_a_leader(|disk| remove(disk, "copy-1/raft"), 3),
    );
}

/// Puts replica 2's volume back to before some messages that it has acknowledged.
async fn assert_put_back_volume_rebuilds(under_load: bool) {
    let (mut shard, favoured) = Shard::of_three().await;
    let (old_id, earlier) = (shard.replica(2).node_id(), shard.disk(2).backup());
    shard.send(5, 10).await;
    shard.assert_agreement().await;
    until("the leader has heard that", || {
        shard
            .leader()
            .is_some_and(|it| it.1.status().replicas[2].lag_entries == 0)
    })
    .await;
    shard.replace_disk(2, |_| earlier).await;
    // Then the first that it hears is an append with entries, and no heartbeat.
    let no_heartbeats = shard.network.rule(move |message| match message.content {
        Content::Request(request::Kind::Append(append))
            if under_load && message.to == 2 && append.entries.is_empty() =>
        {
            Fate::Lose
        }
        _ => Fate::Pass,
    });
    shard.send(usize::from(under_load), 10).await;
    let replica = shard.boot(2).await;
    until("it has a new id", || {
        shard.leader().is_some() && replica.node_id() != old_id
    })
    .await;
    drop((no_heartbeats, favoured));
    shard.assert_heals(2).await;
}

#[tokio::test]
async fn a_volume_that_is_put_back_to_an_earlier_state_rebuilds() {
    assert_put_back_volume_rebuilds(false).await;
}

#[tokio::test]
async fn a_volume_that_is_put_back_under_load_rebuilds() {
    assert_put_back_volume_rebuilds(true).await;
}

#[tokio::test]
async fn a_replica_that_is_known_to_have_lost_entries_elects_nobody_after_a_restart() {
    let (mut shard, favoured) = Shard::of_three().await;
    let (old_id, earlier) = (shard.replica(2).node_id(), shard.disk(2).backup());
    shard.kill(1).await;
    shard.send(5, 10).await;
    shard.replace_disk(2, |_| earlier).await;
    let replica = shard.boot(2).await;
    until("it is told", || {
        replica.report().problem.contains("acknowledged")
    })
    .await;

    // Only replica 0 has the five messages now.
    shard.kill(0).await;
    let _ = replica.stop().await;
    shard.kill(2).await;
    drop(favoured);
    let replica = shard.boot(2).await;
    shard.boot(1).await;
    shard
        .throughout(6, || assert!(shard.leader().is_none()))
        .await;

    shard.boot(0).await;
    until("it has a new id", || replica.node_id() != old_id).await;
    shard.assert_heals(2).await;
}

#[tokio::test]
async fn a_bad_sector_is_damage() {
    let (mut shard, favoured, _) = with_an_old_message().await;
    let old_id = shard.replica(2).node_id();
    shard.kill(2).await;
    let (oldest, _) = bodies(&shard.disk(2)).pop_first().unwrap();
    shard.disk(2).make_unreadable(&oldest);
    shard.boot(2).await;
    drop(favoured);
    assert_rebuilds(&mut shard, 2, old_id, &oldest).await;
}

#[tokio::test]
async fn a_lone_replica_with_damage_goes_on_alone_when_it_should_grow() {
    let (mut shard, _favoured) = Shard::start(ReplicaOptions {
        replicas: 1,
        ..options()
    })
    .await;
    let (_, body) = shard.try_send(100).await.unwrap();
    shard.send(6, 1000).await;
    shard.replica(0).checkpoint().await.unwrap();
    shard.kill(0).await;
    flip_bit_of(&shard.disk(0), &body);
    shard.set_replicas(3);
    for place in 0..3 {
        shard.boot(place).await;
    }
    let leader = shard.spell_of(0).await;
    until("it sees the others", || leader.status().replicas.len() == 3).await;
    shard
        .throughout(4, || assert!(leader.holds() && !leader.status().settled))
        .await;
    shard.send(1, 10).await;
}
