//! Signals.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{Fault, Target};
use crate::processes::client::get;
use crate::processes::cluster::NAMESERVERS;
use crate::processes::run::Run;

impl Run {
    pub async fn kill_leader(&mut self, target: &Target) -> Result<()> {
        let since = self.history.now();
        self.cluster.brokers[target.shard][target.leader].kill()?;
        self.fail_over(target, Fault::KillLeader, since).await
    }

    pub(super) async fn kill_follower(&mut self, target: &Target) -> Result<()> {
        self.cluster.brokers[target.shard][target.follower].kill()?;
        self.next_commit(target.shard).await.map(drop)
    }

    pub(super) async fn kill_shard(&mut self, target: &Target) -> Result<()> {
        let brokers = &mut self.cluster.brokers[target.shard][..self.cluster.setup.replicas];
        brokers.iter_mut().try_for_each(|it| it.kill())?;
        self.cluster.heal().await?;
        self.require_new_term(target).await
    }

    /// Kills a broker again and again, until twice it had started and was not yet ready.
    pub(super) async fn kill_in_recovery(&mut self, shard: usize, replica: usize) -> Result<()> {
        let node = &mut self.cluster.brokers[shard][replica];
        node.kill()?;
        let (mut hits, mut longest_ms) = (0, 200);
        for _ in 0..200 {
            node.start()?;
            sleep(Duration::from_millis(self.rng.u64(..=longest_ms))).await;
            let (started, ready) = (
                get(node.host, "/healthz").await,
                get(node.host, "/readyz").await,
            );
            node.kill()?;
            match (started, ready) {
                (None, _) => longest_ms += 20,
                (_, Some(_)) => longest_ms /= 2,
                (_, None) if hits == 1 => return Ok(()),
                (_, None) => hits += 1,
            }
        }
        bail!("no kill met {} in its recovery", node.name)
    }

    pub(super) async fn kill_nameserver(&mut self) -> Result<()> {
        self.cluster.nameservers[self.rng.usize(..NAMESERVERS)].kill()?;
        self.progress(5).await
    }

    pub(super) async fn terminate_leader(&mut self, target: &Target) -> Result<()> {
        self.cluster.brokers[target.shard][target.leader].signal(Signal::TERM)?;
        let status = self.cluster.exit_of(target.shard, target.leader).await?;
        ensure!(status.success(), "SIGTERM ended the leader with {status}");
        self.next_commit(target.shard).await?;
        self.require_new_term(target).await
    }

    pub(super) async fn freeze_leader(&mut self, target: &Target) -> Result<()> {
        self.cluster.brokers[target.shard][target.leader].signal(Signal::STOP)?;
        let resumed = self.next_commit(target.shard).await;
        self.cluster.brokers[target.shard][target.leader].signal(Signal::CONT)?;
        resumed?;
        self.require_new_term(target).await
    }
}
