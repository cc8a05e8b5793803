//! Beginning and ending spells of leadership.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use halfmq_engine::Command;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::entry::Batch;
use crate::leader::{Leader, NO_REPLICA};
use crate::open_copy::OpenCopy;
use crate::record::Record;

pub(crate) type Current = watch::Sender<Option<Arc<Leader>>>;

/// Publishes each spell in `current`, until the copy closes.
pub(crate) async fn run(copy: Arc<OpenCopy>, current: Current) -> io::Result<()> {
    while let Some(leader) = copy.closing.run_until_cancelled(begin(&copy)).await {
        let (term, epoch) = (leader.term(), leader.epoch());
        tracing::info!(term, epoch, "leading the shard");
        leader.heed_members();
        let proposing = leader.clone();
        let proposing = AbortOnDropHandle::new(tokio::spawn(async move {
            let Leader {
                proposer,
                copy,
                ended,
                ..
            } = &*proposing;
            proposer.run(&copy.raft, proposing.clock(), ended).await;
        }));
        current.send_replace(Some(leader.clone()));
        tokio::select! {
            () = leader.ended() => {}
            () = leader.watch() => {}
            () = leader.renew_lease() => {}
            () = leader.govern() => {}
        }
        leader.ended.cancel();
        current.send_replace(None);
        drop(proposing);
        let is_stopping = leader.proposer.is_closed();
        leader.proposer.abort();
        tracing::info!(term, epoch, "no longer leading the shard");
        if is_stopping {
            copy.closing.cancelled().await;
        }
    }
    Ok(())
}

/// Waits until Raft makes this replica the leader, and an entry of its own is applied. All earlier
/// entries then are too, so it can answer for every one of them.
async fn begin(copy: &Arc<OpenCopy>) -> Arc<Leader> {
    let (raft, context) = (&copy.raft, &copy.context);
    let mut server = raft.server_metrics();
    loop {
        let (state, vote) = {
            let now = server.borrow_and_update();
            (now.state, now.vote)
        };
        // The vote shown is the one on disk, which follows the state.
        if state != ServerState::Leader
            || !vote.committed
            || vote.leader_id.node_id != *raft.node_id()
        {
            // If Raft has stopped, `watch_raft` says why.
            if server.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
            continue;
        }
        let creation_id = context.home.identity().group;
        let records = vec![Record::new(&Command::CreateShard { creation_id }).0];
        // No time, as this clock may still be behind the log, whose times must not go backwards.
        let time_ms = 0;
        let outvoted = async {
            while server.changed().await.is_ok() && server.borrow_watched().vote == vote {}
        };
        let written = tokio::select! {
            written = raft.client_write(Batch { time_ms, records }) => written.ok(),
            () = outvoted => None,
        };
        if let Some(written) = written {
            let leader = Leader::new(copy.clone(), written.log_id);
            leader.clock().take_over(leader.engine().time_ms());
            if leader.holds() {
                return leader;
            }
        }
        // It has yet to hear from a majority, or is handing over.
        tokio::time::sleep(context.options.heartbeat / 16).await;
    }
}

impl Leader {
    /// Returns when the spell is over.
    async fn watch(&self) {
        let (options, synced) = (
            &self.copy.context.options,
            &self.copy.files.log.thread.synced_end,
        );
        let (mut synced_end, mut moved) = (0, Instant::now());
        while self.holds() {
            tokio::time::sleep(options.heartbeat / 3).await;
            self.heed_members();
            let earlier_end = std::mem::replace(&mut synced_end, *synced.borrow());
            if synced_end > earlier_end || synced_end >= self.committed_end() {
                moved = Instant::now();
            } else if moved.elapsed() > 2 * options.lease() {
                // Heartbeats go on while a disk hangs, so no follower would step in.
                tracing::warn!("the followers' disks sync and this one does not");
                self.resign().await;
                moved = Instant::now();
            }
        }
    }

    /// Raft ignores the answer to a heartbeat once the next is due, so on a slow link or a starved
    /// machine an idle leader would lose its lease again and again. An entry's answer always counts.
    async fn renew_lease(&self) {
        let options = &self.copy.context.options;
        loop {
            tokio::time::sleep(options.heartbeat / 3).await;
            let is_due = self.copy.metrics(|m| {
                let is_old = m
                    .last_quorum_acked
                    .is_some_and(|at| at.elapsed() > options.lease() / 3);
                is_old && m.membership_config.voter_ids().count() > 1
            });
            if is_due {
                let _ = self.copy.raft.write_blank().await;
            }
        }
    }

    /// A follower that ran out of disk could not even take the cut that frees it. So messages are
    /// refused when a voter that answers is short, unless it is behind the log and takes none anyway.
    fn heed_members(&self) {
        let (voters, following) = self.copy.metrics(|m| {
            let is_following = |id: &u64| {
                let matched = m.replication.as_ref().and_then(|all| *all.get(id)?);
                matched >= m.purged
            };
            let voters = Vec::from_iter(m.membership_config.voter_ids());
            (
                voters.len(),
                Vec::from_iter(voters.into_iter().filter(is_following)),
            )
        });
        self.proposer.pipelined.store(voters > 1, Ordering::Relaxed);
        let mut peers = self.copy.context.peers.alive().into_iter();
        let cramped = peers.find(|peer| peer.disk_low && following.contains(&peer.node_id));
        self.cramped.store(
            cramped.map_or(NO_REPLICA, |peer| peer.replica),
            Ordering::Relaxed,
        );
    }
}
