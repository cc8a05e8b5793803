//! A halfmq replica: the log and the engine, driven by Raft.
