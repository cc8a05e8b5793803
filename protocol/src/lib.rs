//! The gRPC services and messages that halfmq speaks.
