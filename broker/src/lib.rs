//! The halfmq broker: a gateway and a replica of one shard.
