//! The gRPC services and messages that halfmq speaks, generated from `proto/`.

/// `apache.rocketmq.v2`, the protocol of RocketMQ 5 clients.
#[allow(clippy::large_enum_variant)]
pub mod rocketmq {
    tonic::include_proto!("apache.rocketmq.v2");
}

/// Generated code finds other packages by their path, so these modules mirror the packages.
#[allow(clippy::large_enum_variant)]
mod halfmq {
    /// `halfmq.admin.v1`, the API behind the command line and the operator.
    pub mod admin {
        pub mod v1 {
            tonic::include_proto!("halfmq.admin.v1");
        }
    }

    /// `halfmq.backup.v1`, copying a shard, and the header of such a copy.
    pub mod backup {
        pub mod v1 {
            tonic::include_proto!("halfmq.backup.v1");
        }
    }

    /// `halfmq.cluster.v1`, the shard API and what nodes say to each other.
    pub mod cluster {
        pub mod v1 {
            tonic::include_proto!("halfmq.cluster.v1");
        }
    }

    /// `halfmq.record.v1`, the stored form of a message.
    pub mod record {
        pub mod v1 {
            tonic::include_proto!("halfmq.record.v1");
        }
    }

    /// `halfmq.replica.v1`, what the replicas of a shard say to each other.
    pub mod replica {
        pub mod v1 {
            tonic::include_proto!("halfmq.replica.v1");
        }
    }
}

pub mod codec;
mod shard_api;

pub use halfmq::admin::v1 as admin;
pub use halfmq::backup::v1 as backup;
pub use halfmq::cluster::v1 as cluster;
pub use halfmq::record::v1 as record;
pub use halfmq::replica::v1 as replica;
