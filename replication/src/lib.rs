//! A replica of one shard: the log and the engine, driven by Raft.
//!
//! ```text
//! propose ─► proposer ─► openraft ─► log writer (one write, one sync) ─► state machine ─► reply
//!            batches                                                      │
//!                                          checkpoints, then reclaiming ◄─┘
//! ```
//!
//! openraft stays inside this crate, and none of its types reach the disk.

mod checkpoint;
mod clock;
mod entry;
mod halt;
mod identity;
mod log_store;
mod log_thread;
mod network;
mod proposer;
mod reclaim;
mod record;
mod replica;
mod state_machine;

pub use clock::Clock;
pub use proposer::{Proposal, ProposeError};
pub use record::Record;
pub use replica::{Halted, Replica, ReplicaOptions, ShardEngine};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = entry::Batch,
        R = Vec<halfmq_engine::Reply>,
);

type Raft = openraft::Raft<Types, state_machine::StateMachine>;
