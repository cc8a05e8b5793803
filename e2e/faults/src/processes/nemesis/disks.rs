//! Lost and damaged data.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::processes::cluster::{Cluster, LONG_RETENTION, voter_id};
use crate::processes::damage::{Damage, current_copy, files, segments};
use crate::processes::run::Run;

impl Run {
    /// Kills a replica, and returns its node id.
    pub async fn take_down(&mut self, shard: usize, replica: usize) -> Result<u64> {
        let id = voter_id(&self.cluster.status(shard).await?, replica);
        self.cluster.brokers[shard][replica].kill()?;
        id.context("the replica is no voter")
    }

    pub async fn await_new_id(&mut self, shard: usize, replica: usize, old_id: u64) -> Result<()> {
        let replaced =
            self.cluster
                .status_when(shard, "the replica to vote under a new id", |it| {
                    it.settled && voter_id(it, replica).is_some_and(|id| id != old_id)
                });
        replaced.await?;
        self.cluster.heal().await
    }

    pub fn erase(&mut self, shard: usize, replica: usize) -> Result<()> {
        Ok(fs::remove_dir_all(
            self.cluster.brokers[shard][replica].data_dir(),
        )?)
    }

    pub async fn wipe(&mut self, shard: usize, replica: usize) -> Result<()> {
        let old_id = self.take_down(shard, replica).await?;
        self.erase(shard, replica)?;
        self.cluster.brokers[shard][replica].start()?;
        self.await_new_id(shard, replica, old_id).await
    }

    /// The replica must notice, keep what it had, and rebuild.
    pub async fn damage(&mut self, shard: usize, replica: usize, damage: Damage) -> Result<()> {
        self.note(format_args!("{damage:?} on replica {replica}"));
        let old_id = self.take_down(shard, replica).await?;
        let node = &mut self.cluster.brokers[shard][replica];
        let copy = current_copy(&node.data_dir())?;
        damage.apply(&copy, &mut self.rng)?;
        node.start()?;
        let noticed = async |it: &mut Cluster| it.brokers[shard][replica].log().find("set aside");
        self.cluster
            .until("the damage to be noticed", noticed)
            .await?;
        self.await_new_id(shard, replica, old_id).await?;
        ensure!(!segments(&copy).is_empty(), "the damaged log was deleted");
        Ok(())
    }

    /// Shortens retention until every replica has removed segments and keeps bodies in side files.
    /// From then on, all is retained again.
    pub async fn remove_segments(&mut self, past_index: u64) -> Result<()> {
        let retention = self.cluster.setup.rules.retention;
        self.cluster
            .set_retention(retention.context("the rules allow no retention")?)
            .await?;
        let replicas = self.cluster.setup.replicas;
        let all_have = async |cluster: &mut Cluster| {
            for node in cluster.brokers.iter().flat_map(|it| &it[..replicas]) {
                files(&current_copy(&node.data_dir()).ok()?.join("side")).first()?;
            }
            cluster
                .try_status(0)
                .await
                .filter(|it| it.first_index > past_index)
        };
        let status = self
            .cluster
            .until("segments to be removed", all_have)
            .await?;
        self.note(format_args!("the log starts at {}", status.first_index));
        self.cluster.set_retention(LONG_RETENTION).await?;
        self.history.retention_ended();
        Ok(())
    }
}
