//! Lost packets.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{Fault, HOLD, Target};
use crate::processes::cluster::hosts;
use crate::processes::network::{CLIENTS, Host};
use crate::processes::run::Run;

impl Run {
    fn host(&self, target: &Target, replica: usize) -> [Host; 1] {
        [self.cluster.brokers[target.shard][replica].host]
    }

    /// From every other node. The harness can still ask it things.
    pub fn isolate(&mut self, shard: usize, replica: usize) -> Result<()> {
        let brokers = &self.cluster.brokers;
        // Its own shard first, which is when the fault begins.
        let others = brokers[shard].iter().chain(&self.cluster.nameservers);
        let others = others.chain(
            (0..brokers.len())
                .filter(|&it| it != shard)
                .flat_map(|it| &brokers[it]),
        );
        let others = Vec::from_iter(others.map(|it| it.host));
        self.cluster
            .network
            .separate(&[brokers[shard][replica].host], &others)
    }

    pub async fn isolate_leader(&mut self, target: &Target) -> Result<()> {
        let since = self.history.now();
        self.isolate(target.shard, target.leader)?;
        self.fail_over(target, Fault::IsolateLeader, since).await
    }

    pub(super) async fn isolate_follower(&mut self, target: &Target) -> Result<()> {
        self.isolate(target.shard, target.follower)?;
        sleep(HOLD).await;
        let missed = self
            .cluster
            .status_when(target.shard, "the follower to be missed", |it| {
                let mut replicas = it.replicas.iter();
                !replicas.any(|it| it.replica as usize == target.follower && it.reachable)
            });
        missed.await?;
        self.next_commit(target.shard).await.map(drop)
    }

    /// The leader's packets to its followers are lost, or theirs to it.
    pub(super) async fn cut_one_way(&mut self, target: &Target, outgoing: bool) -> Result<()> {
        let (leader, peers) = (
            self.host(target, target.leader),
            hosts(&self.cluster.brokers[target.shard]),
        );
        match outgoing {
            true => self.cluster.network.cut(&leader, &peers)?,
            false => self.cluster.network.cut(&peers, &leader)?,
        }
        self.next_commit(target.shard).await?;
        self.require_new_term(target).await
    }

    pub(super) async fn cut_from_nameservers(&mut self, target: &Target) -> Result<()> {
        let (leader, nameservers) = (
            self.host(target, target.leader),
            hosts(&self.cluster.nameservers),
        );
        self.cluster.network.separate(&leader, &nameservers)?;
        self.hold(target, 3).await
    }

    /// Requests arrive and take effect. Their answers are lost on the way to the gateways, or from
    /// there to the clients.
    pub(super) async fn drop_replies(&mut self, target: &Target) -> Result<()> {
        let (leader, nameservers) = (
            self.host(target, target.leader),
            hosts(&self.cluster.nameservers),
        );
        if self.rng.bool() {
            self.cluster.network.cut(&nameservers, &[CLIENTS])?;
            return self.hold(target, 1).await;
        }
        self.cluster.network.cut(&leader, &nameservers)?;
        self.hold(target, 1).await?;
        // Or TCP would deliver them after all.
        self.cluster.brokers[target.shard][target.leader].kill()
    }

    /// Keeps a cut between the clients and the leader, who can then answer no commit.
    async fn hold(&mut self, target: &Target, times: u32) -> Result<()> {
        let since = self.history.now();
        sleep(HOLD * times).await;
        if Self::first_commit(&self.workload, target.shard, since).is_some() {
            let leader = self.cluster.leader(target.shard).await?;
            ensure!(leader != target.leader, "commits went through the cut");
        }
        Ok(())
    }
}
