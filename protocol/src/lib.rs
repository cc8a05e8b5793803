//! The gRPC services and messages that halfmq speaks, generated from `proto/`.

/// `apache.rocketmq.v2`, the protocol of RocketMQ 5 clients.
#[allow(clippy::large_enum_variant)]
pub mod rocketmq {
    tonic::include_proto!("apache.rocketmq.v2");
}

/// `halfmq.admin.v1`, the API behind the command line and the operator.
pub mod admin {
    tonic::include_proto!("halfmq.admin.v1");
}
