//! Changing the number of replicas.

use anyhow::Result;

use crate::processes::run::Run;

impl Run {
    /// Edits the config and starts new brokers, on empty volumes. It does not wait.
    pub fn begin_resize(&mut self, replicas: usize) -> Result<()> {
        let before = std::mem::replace(&mut self.cluster.setup.replicas, replicas);
        self.note(format_args!("from {before} to {replicas} replicas"));
        self.cluster.configure()?;
        for shard in 0..self.cluster.setup.shards {
            for replica in before..replicas {
                if self.cluster.brokers[shard][replica].data_dir().exists() {
                    self.erase(shard, replica)?;
                }
                self.cluster.brokers[shard][replica].start()?;
            }
        }
        Ok(())
    }

    pub async fn resize(&mut self, replicas: usize) -> Result<()> {
        self.begin_resize(replicas)?;
        self.cluster.heal().await?;
        self.progress(10).await
    }
}
