//! Fault tests. A [`workload`] records a [`history`], which the [`checker`] holds against the
//! promises. Those three know nothing of how the cluster runs, or of what is done to it.

pub mod checker;
pub mod history;
pub mod processes;
pub mod workload;
