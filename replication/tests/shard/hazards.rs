//! What openraft gets wrong unless it is kept from it. `docs/architecture.md` lists the guards.

use halfmq_protocol::replica::{Ballot, Request, Vote, reply, request};
use halfmq_replication::simulated::{Content, Contents, Fate, until};
use halfmq_store::simulated::SimulatedDisk;

use crate::shard::{Shard, converse, stray};

#[tokio::test]
async fn a_leader_that_loses_power_before_its_own_sync_reuses_no_log_id() {
    let (mut shard, favoured) = Shard::of_three().await;
    let leader = shard.spell_of(0).await;
    let (term, index) = (leader.term(), leader.log().range().end);
    // The entry reaches replica 1 alone, and so is not committed.
    shard.disk(0).hold_log_syncs(true);
    shard.network.partition(&[2]);
    let stored = shard.watch(move |stored: &mut bool, message| match message.content {
        Content::Request(request::Kind::Append(_)) if message.to == 2 => Fate::Lose,
        Content::Reply(reply::Kind::Matched(matched)) => {
            *stored |= matched.last.is_some_and(|id| id.index >= index);
            Fate::Pass
        }
        _ => Fate::Pass,
    });
    let _never_answered = leader.propose_message(stray(b"lost"));
    stored.until("replica 1 has the entry", |it| *it).await;
    shard
        .replace_disk(0, SimulatedDisk::power_cycle_to_last_sync)
        .await;
    drop(stored);

    shard.network.heal();
    shard.boot(0).await;
    shard.send(3, 10).await;
    assert!(shard.spell_of(0).await.term() > term);
    drop(favoured);
    shard.assert_heals(1).await;
}

#[tokio::test]
async fn a_leader_whose_followers_commit_before_its_own_sync_keeps_its_log_at_a_power_loss() {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.send(20, 200).await;
    let (leader, node_id) = (shard.spell_of(0).await, shard.replica(0).node_id());
    let index = leader.log().range().end;
    shard.disk(0).hold_log_syncs(true);
    let group = halfmq_engine::Command::CreateGroup {
        name: "late".into(),
        settings: Default::default(),
        update: false,
    };
    let answer = leader.propose(&group);
    let applied_end = |place| Contents::of(&shard.replica(place)).unwrap().indexes.end;
    until("the followers have applied it", || applied_end(1) > index).await;
    // Time to apply it too, if it would. The checkpoint then records that.
    shard.throughout(1, || {}).await;
    shard.replica(0).checkpoint().await.unwrap();
    shard
        .replace_disk(0, SimulatedDisk::power_cycle_to_last_sync)
        .await;

    shard.network.partition(&[0]);
    let restarted = shard.boot(0).await;
    assert_eq!(restarted.report().problem, "");
    assert_eq!(Contents::of(&restarted).unwrap().indexes, 0..index);
    assert!(answer.await.is_err());
    shard.network.heal();
    drop(favoured);
    shard.assert_heals(0).await;
    assert_eq!(restarted.node_id(), node_id);
}

#[tokio::test]
async fn after_retention_a_new_replica_gets_all_that_is_retained_and_serves_it() {
    let (mut shard, favoured) = Shard::of_three().await;
    let half = shard.hold(300).await;
    shard.send(20, 200).await;
    shard.hold(3000).await;
    shard.expire_all_but(40, 200).await;
    shard.wipe(2).await;
    shard.boot(2).await;
    drop(favoured);
    shard.assert_heals(2).await;

    let files = shard.disk(2).files().into_iter();
    let holders = files.filter(|(_, content)| content.windows(half.len()).any(|it| it == half));
    let holders = Vec::from_iter(holders.map(|(path, _)| path));
    assert!(
        matches!(&holders[..], [path] if path.extension().unwrap() == "side"),
        "{holders:?}"
    );
}

#[tokio::test]
async fn a_wiped_replica_never_votes_as_its_old_self_and_joins_under_a_new_id() {
    let (mut shard, favoured) = Shard::of_three().await;
    let (old, stale) = (shard.replica(1).report(), shard.replica(2).report());
    shard.kill(2).await;
    shard.send(3, 10).await;
    shard.kill(0).await;
    shard.wipe(1).await;
    drop(favoured);

    // With replica 1's vote, replica 2 would lead without those messages.
    let wiped = shard.boot(1).await;
    shard.boot(2).await;
    shard
        .throughout(8, || assert!(shard.leader().is_none()))
        .await;
    let vote = Some(Vote {
        term: stale.term + 1,
        node_id: stale.node_id,
        won: false,
    });
    let kind = Some(request::Kind::Vote(Ballot {
        vote,
        ..Ballot::default()
    }));
    let replies = converse(
        &wiped,
        vec![Request {
            node_id: old.node_id,
            group: old.group,
            kind,
        }],
    )
    .await;
    assert!(matches!(replies[0].kind, Some(reply::Kind::Refused(_))));

    shard.boot(0).await;
    shard.assert_heals(1).await;
    let members = shard.elected().await.status().replicas;
    let members = Vec::from_iter(members.iter().map(|it| it.node_id));
    assert!(members.contains(&wiped.node_id()) && !members.contains(&old.node_id));
}

#[tokio::test]
async fn a_wiped_replica_0_founds_no_second_shard() {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.send(3, 10).await;
    shard.assert_agreement().await;
    let old = shard.replica(0).report();
    drop(favoured);
    for place in [1, 2] {
        shard.kill(place).await;
    }
    shard.wipe(0).await;
    let wiped = shard.boot(0).await;
    let is_empty = || assert_eq!(wiped.report().group, 0);
    shard.throughout(2, is_empty).await;

    // Now it sees all the others, and they cannot elect a leader that would add it.
    shard.network.cut(1, 2);
    shard.network.cut(2, 1);
    for place in [1, 2] {
        shard.boot(place).await;
    }
    shard.throughout(5, is_empty).await;

    shard.network.heal();
    shard.assert_heals(0).await;
    assert_eq!(wiped.report().group, old.group);
    assert_ne!(wiped.node_id(), old.node_id);
}
