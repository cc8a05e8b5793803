//! The client-facing half of every node, broker or nameserver.
//!
//! The gateway checks a client's request, turns it into the shard API and picks the shard, which
//! is in this process or at the other end of a link. It also holds the producers' streams, and
//! hands them the checks that any shard orders, and it keeps push consumers' leases alive.
//!
//! ```text
//! server (ports, TLS) ─► grpc, remoting, admin ─► shards ─► local shard, or link ─► another broker
//!                          ├─ producers ◄──────── checks ──────┘
//!                          └─ push ── renew, release ─► shards
//! ```

mod admin;
mod auth;
mod compression;
mod console;
mod grpc;
mod live_config;
mod message_limits;
mod producers;
mod push;
mod remoting;
mod request_times;
pub mod scrape;
mod server;
mod shards;
mod wire;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use crate::auth::signature;
pub use crate::live_config::LiveConfig;
pub use crate::producers::{ProducerFeed, Producers};
pub use crate::server::{Addresses, Dialer, Node, cluster_error};
pub use crate::shards::{
    LINK_BATCH_BYTES, LINK_MAX_BYTES, LocalShard, MAX_CALLS, Placement, Shards,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Nameserver,
    Standalone,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Nameserver => "nameserver",
            Self::Standalone => "standalone",
        }
    }

    /// Whether a node of this role creates a topic on its first use.
    pub fn creates_topics(self, config: &halfmq_config::Config) -> bool {
        config
            .auto_create
            .topics
            .unwrap_or(self == Self::Standalone)
    }
}

/// What the handlers of every client protocol share.
pub(crate) struct Gateway {
    role: Role,
    config: Arc<LiveConfig>,
    guard: Arc<auth::Guard>,
    shards: Arc<Shards>,
    producers: Arc<Producers>,
    push: Arc<push::PushClients>,
    /// Ends long polls and streams, so that the server can stop.
    draining: CancellationToken,
}

impl Gateway {
    /// Keeps the users in force, and takes away what sessions hold beyond their rights.
    async fn follow_users(self: Arc<Self>) {
        let review = || {
            self.producers.announce_rights();
            self.push.release_forbidden();
        };
        tokio::join!(self.guard.on_change(review), self.guard.follow());
    }
}
