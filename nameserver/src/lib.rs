//! The halfmq nameserver: a gateway that brokers register with.
