//! The client-facing half of every halfmq node.
