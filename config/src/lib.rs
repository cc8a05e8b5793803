//! The halfmq config file.
