//! Faults. Each starts from a whole cluster, makes sure that it took effect, and heals.

mod crashes;
mod disks;
mod membership;
mod partitions;

use std::time::Duration;

use anyhow::{Result, ensure};
use halfmq_protocol::admin::ShardStatus;

use super::damage::Damage;
use super::run::Run;
use crate::history::Time;

/// How long a fault lasts that the shard need not get over.
const HOLD: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillLeader,
    KillFollower,
    KillShard,
    KillInRecovery,
    KillNameserver,
    TerminateLeader,
    FreezeLeader,
    IsolateLeader,
    IsolateFollower,
    MuteLeader,
    DeafenLeader,
    CutLeaderFromNameservers,
    DropReplies,
    TransferLeader,
    FlipInLog,
    TruncateLog,
    WipeVolume,
    Resize,
}

/// How often each comes in a round. Those that copy a whole replica take longest, and are rare.
const ROUND: [(Fault, usize); 18] = [
    (Fault::KillLeader, 22),
    (Fault::KillFollower, 12),
    (Fault::KillShard, 4),
    (Fault::KillInRecovery, 5),
    (Fault::KillNameserver, 4),
    (Fault::TerminateLeader, 7),
    (Fault::FreezeLeader, 6),
    (Fault::IsolateLeader, 12),
    (Fault::IsolateFollower, 3),
    (Fault::MuteLeader, 2),
    (Fault::DeafenLeader, 2),
    (Fault::CutLeaderFromNameservers, 2),
    (Fault::DropReplies, 3),
    (Fault::TransferLeader, 12),
    (Fault::FlipInLog, 1),
    (Fault::TruncateLog, 1),
    (Fault::WipeVolume, 1),
    (Fault::Resize, 1),
];

/// A shard as a fault finds it.
pub struct Target {
    pub shard: usize,
    pub status: ShardStatus,
    pub leader: usize,
    pub follower: usize,
}

impl Run {
    /// An endless supply: shuffled rounds, so that every kind comes.
    pub fn shuffled_faults(&mut self) -> impl Iterator<Item = Fault> + use<> {
        let mut rng = self.rng.fork();
        std::iter::repeat(()).flat_map(move |()| {
            let mut round = ROUND.map(|(fault, times)| vec![fault; times]).concat();
            rng.shuffle(&mut round);
            round
        })
    }

    pub async fn target(&mut self) -> Result<Target> {
        let shard = self.rng.usize(..self.cluster.setup.shards);
        let status = self.cluster.status(shard).await?;
        let (leader, replicas) = (status.leader as usize, self.cluster.setup.replicas);
        let follower = (leader + self.rng.usize(1..replicas.max(2))) % replicas;
        Ok(Target {
            shard,
            status,
            leader,
            follower,
        })
    }

    pub async fn inflict(&mut self, fault: Fault) -> Result<()> {
        let target = self.target().await?;
        let Target {
            shard,
            leader,
            follower,
            ..
        } = target;
        let messages = self.history.facts().messages.len();
        self.note(format_args!(
            "{fault:?}: shard {shard}, term {}, leader {leader}, follower {follower}; {messages} messages so far",
            target.status.term
        ));
        let any = if self.rng.bool() { leader } else { follower };
        match fault {
            Fault::KillLeader => self.kill_leader(&target).await?,
            Fault::KillFollower => self.kill_follower(&target).await?,
            Fault::KillShard => self.kill_shard(&target).await?,
            Fault::KillInRecovery => self.kill_in_recovery(shard, any).await?,
            Fault::KillNameserver => self.kill_nameserver().await?,
            Fault::TerminateLeader => self.terminate_leader(&target).await?,
            Fault::FreezeLeader => self.freeze_leader(&target).await?,
            Fault::IsolateLeader => self.isolate_leader(&target).await?,
            Fault::IsolateFollower => self.isolate_follower(&target).await?,
            Fault::MuteLeader => self.cut_one_way(&target, true).await?,
            Fault::DeafenLeader => self.cut_one_way(&target, false).await?,
            Fault::CutLeaderFromNameservers => self.cut_from_nameservers(&target).await?,
            Fault::DropReplies => self.drop_replies(&target).await?,
            Fault::TransferLeader => self.cluster.transfer(shard, follower).await?,
            Fault::FlipInLog => self.damage(shard, any, Damage::FlipInLog).await?,
            Fault::TruncateLog => self.damage(shard, any, Damage::TruncateLog).await?,
            Fault::WipeVolume => self.wipe(shard, any).await?,
            Fault::Resize => {
                self.resize(5).await?;
                self.resize(3).await?;
            }
        }
        self.cluster.heal().await?;
        self.next_commit(shard).await?;
        *self.faults.entry(fault).or_default() += 1;
        Ok(())
    }

    /// Call it as soon as the leader is out of reach. Only a commit that begins after that counts,
    /// as an earlier one may have been answered already.
    async fn fail_over(&mut self, target: &Target, fault: Fault, since: Time) -> Result<()> {
        let took = self.next_commit(target.shard).await?.since(since);
        self.note(format_args!("commits resumed after {took:?}"));
        self.failovers.push((fault, took));
        self.require_new_term(target).await
    }

    async fn require_new_term(&mut self, target: &Target) -> Result<()> {
        let (before, now) = (
            target.status.term,
            self.cluster.status(target.shard).await?.term,
        );
        ensure!(
            now > before,
            "the shard serves in term {now}, which should have ended"
        );
        Ok(())
    }
}
