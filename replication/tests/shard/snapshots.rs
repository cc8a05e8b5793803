//! A replica that is behind the start of the log, and what can go wrong while it catches up.

use std::sync::Arc;

use halfmq_protocol::replica::{SnapshotPart, SnapshotProgress, reply, request};
use halfmq_replication::simulated::{Content, Contents, Fate, Rule, until};
use halfmq_replication::{Replica, ReplicaOptions};
use halfmq_store::simulated::SimulatedDisk;

use crate::shard::{Shard, Watch, ask, options};

const MESSAGE_BYTES: usize = 64 << 10;
const RETAINED_MESSAGES: usize = 36;

/// Replica 2 is down, and has missed entries that are deleted.
async fn with_one_behind(messages: usize, bytes: usize) -> (Shard, Rule) {
    let (mut shard, favoured) = Shard::of_three().await;
    shard.kill(2).await;
    shard.hold(300).await;
    shard.expire_all_but(messages, bytes).await;
    (shard, favoured)
}

#[derive(Default)]
struct Transfer {
    /// How far the receiver has said that it has the log.
    stored_end: u64,
    stored_parts: u32,
    log_bytes: usize,
    /// Of entries that the receiver had said it has.
    repeated_bytes: usize,
    largest_part: usize,
    senders: Vec<u32>,
    /// Parts are lost from the first that was stored until this is set.
    mended: bool,
    lost_parts: u32,
}

/// Starts replica 2, and breaks its snapshot in the middle of the log.
async fn break_transfer() -> (Shard, Rule, Watch<Transfer>) {
    let (shard, favoured) = with_one_behind(RETAINED_MESSAGES, MESSAGE_BYTES).await;
    let transfer = shard.watch(|seen: &mut Transfer, message| {
        match message.content {
            Content::Request(request::Kind::Snapshot(_))
                if seen.stored_parts > 0 && !seen.mended =>
            {
                seen.lost_parts += 1;
                return Fate::Lose;
            }
            Content::Request(kind @ request::Kind::Snapshot(part)) => {
                seen.largest_part = seen.largest_part.max(kind.encoded_len());
                for entry in &part.entries {
                    let bytes = entry.records.iter().map(|it| it.len()).sum::<usize>();
                    seen.log_bytes += bytes;
                    seen.repeated_bytes +=
                        bytes * usize::from(entry.id.unwrap().index < seen.stored_end);
                    seen.senders.push(message.from);
                }
            }
            Content::Reply(reply::Kind::Snapshot(progress)) => {
                let is_news = progress.log_end > seen.stored_end.max(progress.log_start);
                seen.stored_parts += u32::from(is_news);
                seen.stored_end = seen.stored_end.max(progress.log_end);
            }
            _ => {}
        }
        Fate::Pass
    });
    shard.boot(2).await;
    transfer
        .until("a part is lost", |it| it.lost_parts > 0)
        .await;
    assert!(transfer.seen.lock().log_bytes < RETAINED_MESSAGES * MESSAGE_BYTES);
    (shard, favoured, transfer)
}

async fn assert_resumes(mut shard: Shard, favoured: Rule, transfer: &Watch<Transfer>) {
    transfer.seen.lock().mended = true;
    shard.assert_agreement().await;
    drop(favoured);
    shard.assert_heals(2).await;
    let seen = transfer.seen.lock();
    assert!(seen.log_bytes >= RETAINED_MESSAGES * MESSAGE_BYTES);
    assert_eq!(seen.repeated_bytes, 0);
    assert!(seen.largest_part < (1 << 20) + 2 * MESSAGE_BYTES);
}

#[tokio::test]
async fn a_snapshot_resumes_after_a_broken_connection() {
    let (shard, favoured, transfer) = break_transfer().await;
    assert_resumes(shard, favoured, &transfer).await;
}

#[tokio::test]
async fn a_snapshot_resumes_after_its_receiver_loses_power() {
    let (shard, favoured, transfer) = break_transfer().await;
    shard
        .replace_disk(2, SimulatedDisk::power_cycle_to_last_sync)
        .await;
    shard.boot(2).await;
    assert_resumes(shard, favoured, &transfer).await;
}

#[tokio::test]
async fn a_snapshot_resumes_under_another_leader() {
    let (shard, favoured, transfer) = break_transfer().await;
    drop(favoured);
    let favoured = shard.elect(1).await;
    assert_resumes(shard, favoured, &transfer).await;
    let senders = &transfer.seen.lock().senders;
    assert_eq!((senders.first(), senders.last()), (Some(&0), Some(&1)));
}

/// Plays the sender, from the parts of one whole transfer. Returns once it is installed.
async fn replay(parts: &[SnapshotPart], to: &Arc<Replica>) -> Result<(), String> {
    let mut part = SnapshotPart {
        answers: None,
        entries: Vec::new(),
        ..parts[0].clone()
    };
    let log = parts.iter().flat_map(|part| &part.entries);
    loop {
        let progress = match ask(to, request::Kind::Snapshot(part)).await {
            Some(reply::Kind::Snapshot(SnapshotProgress {
                installed: Some(_), ..
            })) => return Ok(()),
            Some(reply::Kind::Snapshot(progress)) => progress,
            other => return Err(format!("{other:?}")),
        };
        let lacking = log
            .clone()
            .filter(|entry| entry.id.unwrap().index >= progress.log_end);
        let (entries, answers) = (Vec::from_iter(lacking.cloned()), Some(progress));
        part = match entries.is_empty() {
            true => parts
                .iter()
                .find(|it| it.answers == answers)
                .unwrap()
                .clone(),
            false => SnapshotPart {
                answers,
                entries,
                ..parts[0].clone()
            },
        };
    }
}

#[tokio::test]
async fn a_snapshot_survives_a_power_loss_at_every_step() {
    let (shard, _favoured) = with_one_behind(3, 1100).await;
    shard.replica(0).checkpoint().await.unwrap();
    let behind = shard.disk(2).backup();
    let parts = shard.watch(|parts: &mut Vec<SnapshotPart>, message| {
        if let Content::Request(request::Kind::Snapshot(part)) = message.content {
            parts.retain(|it| it.session == part.session && it.answers != part.answers);
            parts.extend(part.answers.is_some().then(|| part.clone()));
        }
        Fate::Pass
    });
    let node_id = shard.boot(2).await.node_id();
    shard.assert_agreement().await;
    let parts = parts.seen.lock().clone();
    assert!(
        parts.iter().any(|it| !it.side.is_empty()) && parts.iter().any(|it| !it.rows.is_empty())
    );
    for place in 0..3 {
        shard.kill(place).await;
    }

    let alone = ReplicaOptions {
        replica: 2,
        transport: Some(shard.network.transport(2)),
        ..options()
    };
    let start = async |disk: &SimulatedDisk| {
        let replica = Replica::start(disk.data_dir(), alone.clone())
            .await
            .unwrap();
        assert_eq!(
            (replica.report().problem.as_str(), replica.node_id()),
            ("", node_id)
        );
        // Its supervisor must run before a snapshot is whole, as this sender does not try again.
        tokio::task::yield_now().await;
        replica
    };
    let install = async |replica: &Arc<Replica>| {
        replay(&parts, replica).await.unwrap();
        until("the new copy is open", || Contents::of(replica).is_ok()).await;
        let contents = Contents::of(replica).unwrap();
        replica.stop().await.unwrap();
        contents
    };
    let replica = start(&behind.backup()).await;
    let (old, new) = (Contents::of(&replica).unwrap(), install(&replica).await);
    assert_eq!(new.indexes.end, parts[0].last.unwrap().index + 1);

    let (mut were_old, mut were_new) = (0, 0);
    for step in 0.. {
        let disk = behind.backup();
        let replica = start(&disk).await;
        disk.fail_after(step);
        let was_answered = replay(&parts, &replica).await.is_ok();
        let _ = replica.stop().await;
        if !disk.has_failed() {
            assert!(was_answered);
            break;
        }
        let replica = start(&disk.power_cycle(step.into())).await;
        let found = Contents::of(&replica).unwrap();
        if found.difference(&new).is_none() {
            were_new += 1;
        } else {
            assert_eq!(
                (found.difference(&old), was_answered),
                (None, false),
                "step {step}"
            );
            were_old += 1;
        }
        assert_eq!(
            install(&replica).await.difference(&new),
            None,
            "step {step}"
        );
    }
    assert!(were_old > 20 && were_new > 0, "{were_old} and {were_new}");
}
