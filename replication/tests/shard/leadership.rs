//! Who leads, from when, and until when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use halfmq_protocol::replica::{Ballot, LogId, Vote, reply, request};
use halfmq_replication::simulated::{Content, Fate, PATIENCE, eventually, until};
use halfmq_replication::{HandoverError, ProposeError, ReplicaOptions};
use tokio::time::{Instant, timeout};

use crate::shard::{Shard, ask, options, stray};

#[tokio::test]
async fn several_appends_are_under_way_before_the_first_is_answered() {
    let (mut shard, favoured) = Shard::of_three().await;
    let unanswered =
        shard.watch(
            |appends: &mut BTreeMap<u64, usize>, message| match message.content {
                Content::Reply(reply::Kind::Matched(_)) if message.from == 2 => Fate::Hold,
                Content::Request(request::Kind::Append(append)) if message.to == 2 => {
                    *appends.entry(message.conversation).or_default() +=
                        usize::from(!append.entries.is_empty());
                    Fate::Pass
                }
                _ => Fate::Pass,
            },
        );
    for sent in 0.. {
        if unanswered.seen.lock().values().any(|appends| *appends >= 5) {
            break;
        }
        assert!(sent < 200, "each append waits for the one before");
        shard.send(1, 10).await;
    }
    drop((unanswered, favoured));
    shard.assert_heals(2).await;
}

#[tokio::test]
async fn a_replica_that_returns_from_a_partition_deposes_no_leader() {
    let (mut shard, favoured) = Shard::of_three().await;
    drop(favoured);
    shard.network.partition(&[2]);
    let ballots = shard.watch(|ballots: &mut u32, message| {
        let stands = matches!(
            message.content,
            Content::Request(request::Kind::Vote(_) | request::Kind::PreVote(_))
        );
        *ballots += u32::from(stands && message.from == 2);
        Fate::Pass
    });
    shard.send(3, 10).await;
    ballots
        .until("it has stood four times", |it| *it >= 8)
        .await;
    // A later term is all that could depose the leader.
    assert!(shard.replica(2).report().term <= shard.elected().await.term());
    shard.network.heal();
    shard.assert_agreement().await;
}

#[tokio::test]
async fn a_new_leader_serves_nothing_until_its_log_is_committed() {
    let never_checkpointed = ReplicaOptions {
        checkpoint_every: Duration::from_hours(1),
        ..options()
    };
    let (mut shard, favoured) = Shard::start(never_checkpointed).await;
    shard.send(10, 10).await;
    let term = shard.elected().await.term();
    shard.power_off(&[0, 1, 2]).await;
    drop(favoured);

    // Elections work, and the winner has the messages in its log but not in its state.
    let elected = shard.watch(move |elected: &mut bool, message| match message.content {
        Content::Request(request::Kind::Append(append)) if !append.entries.is_empty() => {
            *elected |= append.vote.is_some_and(|vote| vote.term > term);
            Fate::Hold
        }
        _ => Fate::Pass,
    });
    for place in 0..3 {
        shard.boot(place).await;
    }
    elected.until("a replica is elected", |it| *it).await;
    shard
        .throughout(3, || assert!(shard.leader().is_none()))
        .await;
    drop(elected);
    shard.assert_holds_all(&*shard.elected().await);
}

#[tokio::test]
async fn a_leader_that_is_cut_off_has_stopped_when_the_next_begins() {
    let (mut shard, favoured) = Shard::of_three().await;
    let old = shard.spell_of(0).await;
    let unheard = shard
        .network
        .rule(|it| if it.from == 0 { Fate::Lose } else { Fate::Pass });
    let proposal = old.propose_message(stray(b"never"));
    drop(favoured);
    eventually("another leads", || shard.leader().filter(|it| it.0 != 0)).await;
    assert!(!old.holds());
    assert_eq!(
        timeout(PATIENCE, proposal).await,
        Ok(Err(ProposeError::Stopped))
    );
    shard.send(3, 10).await;
    drop(unheard);
    shard.assert_heals(0).await;
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_an_election_knows_before_it_answers() {
    let (mut shard, favoured) = Shard::of_three().await;
    let (old, process) = (shard.spell_of(0).await, shard.process(0).unwrap());
    let frozen = process.freeze().await;
    let proposal = old.propose_message(stray(b"never"));
    drop(favoured);
    let others = [shard.replica(1), shard.replica(2)];
    until("another leads", || {
        others.iter().any(|it| it.leader().is_some())
    })
    .await;
    // None of its tasks has run, so it has heard of nothing.
    assert!(!old.holds());
    shard.send(3, 10).await;
    drop(frozen);
    assert_eq!(
        timeout(PATIENCE, proposal).await,
        Ok(Err(ProposeError::Stopped))
    );
    shard.assert_heals(0).await;
}

#[tokio::test]
async fn a_restarted_follower_gives_no_vote_while_a_lease_may_rest_on_it() {
    let slow = ReplicaOptions {
        heartbeat: Duration::from_millis(150),
        ..options()
    };
    let (shard, _favoured) = Shard::start(slow).await;
    let rival = shard.replica(2).report();
    shard.network.partition(&[1]);
    shard.kill(1).await;
    let restarted_at = Instant::now();
    let restarted = shard.boot(1).await;
    let (term, node_id) = (rival.term + 1, rival.node_id);
    let ballot = Ballot {
        vote: Some(Vote {
            term,
            node_id,
            won: false,
        }),
        last: Some(LogId {
            term,
            leader: node_id,
            index: 1000,
        }),
        handover: false,
    };
    let is_granted = |reply| matches!(reply, Some(reply::Kind::Verdict(it)) if it.granted);
    while !is_granted(ask(&restarted, request::Kind::Vote(ballot)).await) {
        assert!(restarted_at.elapsed() < PATIENCE, "it never votes");
        tokio::time::sleep(shard.lease() / 16).await;
    }
    assert!(restarted_at.elapsed() >= shard.lease());
}

#[tokio::test]
async fn a_handover_needs_no_election_timeout_and_ends_the_old_spell_first() {
    let (mut shard, favoured) = Shard::of_three().await;
    drop(favoured);
    for place in [1, 2, 0] {
        shard.send(3, 10).await;
        // Only the vote of a handover can be won.
        let only_handovers = shard.network.rule(|message| match message.content {
            Content::Request(request::Kind::Vote(ballot)) if ballot.handover => Fate::Pass,
            Content::Request(request::Kind::Vote(_) | request::Kind::PreVote(_)) => Fate::Lose,
            _ => Fate::Pass,
        });
        let deadline = Instant::now() + PATIENCE;
        loop {
            assert!(
                Instant::now() < deadline,
                "replica {place} never takes over"
            );
            let leader = shard.elected().await;
            match leader.transfer_to(place).await {
                Ok(()) => break shard.assert_holds_all(&leader),
                Err(HandoverError::UnderWay) => assert!(!leader.holds()),
                Err(HandoverError::Unfit(_)) => tokio::time::sleep(shard.lease()).await,
            }
        }
        drop(only_handovers);
        assert_eq!(shard.spell_of(place).await.status().leader, place);
    }
}

#[tokio::test]
async fn a_handover_to_a_replica_that_is_down_is_refused() {
    let (mut shard, _favoured) = Shard::of_three().await;
    shard.kill(2).await;
    shard.send(1, 10).await;
    for place in [2, 4] {
        let refusal = loop {
            match shard.spell_of(0).await.transfer_to(place).await {
                Err(HandoverError::UnderWay) => {}
                outcome => break outcome,
            }
        };
        assert_eq!(refusal, Err(HandoverError::Unfit(place)));
    }
    shard.send(1, 10).await;
}

#[tokio::test]
async fn a_shard_goes_on_when_the_successor_dies_during_the_handover() {
    // Before it hears of the handover, before it is voted for, and before it is heard as leader.
    for step in 0..3 {
        let (mut shard, favoured) = Shard::of_three().await;
        shard.send(3, 10).await;
        drop(favoured);
        let reached = shard.watch(move |reached: &mut bool, message| {
            let at = match message.content {
                Content::Request(request::Kind::Handover(_)) if message.to == 2 => 0,
                Content::Request(request::Kind::Vote(_)) if message.from == 2 => 1,
                Content::Request(request::Kind::Append(_)) if message.from == 2 => 2,
                _ => return Fate::Pass,
            };
            *reached |= at == step;
            if at >= step { Fate::Lose } else { Fate::Pass }
        });
        let deadline = Instant::now() + PATIENCE;
        while !*reached.seen.lock() {
            assert!(Instant::now() < deadline, "no handover gets to step {step}");
            if let Some((_, leader)) = shard.leader() {
                let _ = leader.transfer_to(2).await;
            }
            tokio::time::sleep(shard.lease() / 16).await;
        }
        shard.power_off(&[2]).await;
        drop(reached);
        shard.send(3, 10).await;
        shard.boot(2).await;
        shard.assert_heals(2).await;
    }
}

#[tokio::test]
async fn an_idle_leader_stays_when_no_heartbeat_is_answered_in_time() {
    let (shard, _favoured) = Shard::of_three().await;
    // A heartbeat is a conversation that never carries an entry.
    let _late = shard.watch(
        |carrying: &mut BTreeSet<u64>, message| match message.content {
            Content::Request(request::Kind::Append(append)) if !append.entries.is_empty() => {
                carrying.insert(message.conversation);
                Fate::Pass
            }
            Content::Reply(reply::Kind::Matched(_))
                if !carrying.contains(&message.conversation) =>
            {
                Fate::Hold
            }
            _ => Fate::Pass,
        },
    );
    let idle_from = shard.elected().await.status().committed_index;
    until("one spell has renewed its lease ten times", || {
        shard.leader().is_some_and(|(_, leader)| {
            leader.status().committed_index >= idle_from.max(leader.epoch()) + 10
        })
    })
    .await;
}
