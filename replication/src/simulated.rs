//! A shard in one process, for tests: real replicas on simulated disks, and a network that can be
//! made to do anything but forge a message.
//!
//! Each replica has a thread and a runtime of its own, so it can be frozen or ended at any await.

mod cluster;
mod contents;
mod network;
mod process;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use self::cluster::Cluster;
pub use self::contents::Contents;
pub use self::network::{Content, Fate, Message, Mishaps, Network, Rule, Weather};
pub use self::process::{Frozen, Process};

/// Far more than anything takes on a busy machine, so only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until there is a result.
///
/// # Panics
/// After [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

/// Like [`eventually`], for a condition.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(())).await;
}
