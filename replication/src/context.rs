use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use halfmq_protocol::replica::Report;
use halfmq_store::DataDir;

use crate::clock;
use crate::disk::Disk;
use crate::identity::Home;
use crate::options::ReplicaOptions;
use crate::peers::Peers;

/// What outlives any one copy of the data, and any spell of leadership.
pub(crate) struct Context {
    pub options: ReplicaOptions,
    pub home: Home,
    pub disk: Disk,
    pub peers: Peers,
    pub wanted_replicas: AtomicU32,
    /// No nameserver answers this replica.
    pub cut_off: AtomicBool,
}

impl Context {
    pub fn new(dir: DataDir, options: ReplicaOptions) -> Self {
        Self {
            home: Home::new(dir),
            disk: Disk::default(),
            peers: Peers::new(&options),
            wanted_replicas: options.replicas.into(),
            cut_off: AtomicBool::new(false),
            options,
        }
    }

    pub fn wanted_replicas(&self) -> u32 {
        self.wanted_replicas.load(Ordering::Relaxed)
    }

    /// The part of a report that does not come from Raft.
    pub fn report(&self) -> Report {
        let (identity, space) = (self.home.identity(), self.disk.space());
        Report {
            cluster: self.options.cluster.clone(),
            shard: self.options.shard,
            replica: self.options.replica,
            node_id: identity.node_id,
            group: identity.group,
            address: self.options.address.clone(),
            cut_off: self.cut_off.load(Ordering::Relaxed),
            disk_free_bytes: space.free_bytes,
            disk_total_bytes: space.total_bytes,
            disk_low: self.disk.is_low(),
            wall_ms: clock::wall_ms(),
            ..Report::default()
        }
    }
}
