//! What a fleet of clients is to do, and each client's share of it.

use std::sync::Arc;

use anyhow::ensure;

use super::args::{BenchArgs, Protocol, Workload};
use super::messages::Messages;
use crate::client::{Access, Endpoint};

#[derive(Clone)]
pub struct Job {
    pub endpoint: Endpoint,
    pub access: Access,
    pub workload: Workload,
    pub topics: Vec<String>,
    /// Empty for producers.
    pub group: String,
    pub workers: usize,
    pub connections: usize,
    /// The most messages of one operation.
    pub batch: u32,
    pub acks_in_batches: bool,
    /// Messages per second.
    pub rate: Option<u32>,
    pub messages: Arc<Messages>,
}

impl Job {
    pub fn new(args: &BenchArgs) -> anyhow::Result<Self> {
        let access = args.client.access()?;
        ensure!(
            access.tls.is_none() || args.protocol == Protocol::Grpc,
            "bench has no TLS with --protocol remoting; use --protocol grpc, or connect in plaintext"
        );
        Ok(Self {
            endpoint: args.client.endpoint.clone(),
            access,
            workload: args.workload,
            topics: match args.topics {
                Some(count) => Vec::from_iter((0..count).map(|n| format!("{}-{n}", args.topic))),
                None => vec![args.topic.clone()],
            },
            group: args.group.clone().unwrap_or_default(),
            workers: args.producers.into(),
            connections: args.connections.into(),
            batch: args.batch(),
            acks_in_batches: args.ack_batch,
            rate: args.rate,
            messages: Arc::new(Messages::new(args)),
        })
    }

    /// Indexes of [`Job::topics`]. They are dealt out, so that a client declares few of many.
    pub fn topics_of(&self, client: usize) -> Vec<usize> {
        let count = self.topics.len();
        match count > self.connections {
            true => Vec::from_iter((client..count).step_by(self.connections)),
            false => vec![client % count],
        }
    }

    pub fn workers_of(&self, client: usize) -> usize {
        share(self.workers, client, self.connections)
    }
}

/// How many of `total` things go to the one at `place`, when they are dealt out among `takers`.
pub fn share(total: usize, place: usize, takers: usize) -> usize {
    total.saturating_sub(place).div_ceil(takers)
}
