//! The Kubernetes operator for halfmq.
