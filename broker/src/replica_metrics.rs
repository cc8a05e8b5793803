//! The metrics that every broker has, whether it leads or not.

use std::sync::Arc;

use halfmq_protocol::replica::Report;
use halfmq_replication::Replica;
use prometheus::{PullingGauge, Registry};

type Gauge = (&'static str, &'static str, fn(&Report) -> u64);

const GAUGES: [Gauge; 6] = [
    (
        "halfmq_replica_leader",
        "1 while this replica leads its shard.",
        |report| (report.epoch > 0).into(),
    ),
    (
        "halfmq_replica_caught_up",
        "1 while this replica is a voter that keeps up with a leader, or leads.",
        |report| report.ready.into(),
    ),
    (
        "halfmq_replica_term",
        "The Raft term that this replica is in.",
        |report| report.term,
    ),
    (
        "halfmq_disk_free_bytes",
        "The free space on the data directory's volume.",
        |report| report.disk_free_bytes,
    ),
    (
        "halfmq_disk_size_bytes",
        "The size of the data directory's volume.",
        |report| report.disk_total_bytes,
    ),
    (
        "halfmq_disk_low",
        "1 while this replica's disk is so full that its shard refuses new messages.",
        |report| report.disk_low.into(),
    ),
];

pub(crate) fn register(registry: &Registry, replica: &Arc<Replica>) -> prometheus::Result<()> {
    for (name, help, read) in GAUGES {
        let replica = Arc::downgrade(replica);
        let value = move || {
            replica
                .upgrade()
                .map_or(0, |replica| read(&replica.report())) as f64
        };
        registry.register(Box::new(PullingGauge::new(name, help, Box::new(value))?))?;
    }
    Ok(())
}
