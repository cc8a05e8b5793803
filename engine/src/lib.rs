//! The deterministic state machine of a halfmq shard.
