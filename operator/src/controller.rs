//! Decides when each cluster gets its next pass.
//!
//! The unit of work is a cluster together with its topics, groups and policies, since they share a
//! config file and a connection. kube's `Controller` cannot key work on an object that may not exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::cache::Change;
use crate::declared::ClusterKey;
use crate::reconcile::{self, Context, Memory};

/// Lets one pass serve a burst of changes.
const DEBOUNCE: Duration = Duration::from_millis(100);
const MAX_CONCURRENT_PASSES: usize = 16;

/// Runs until it is dropped, which is safe at any moment: every step of a pass can be repeated.
pub async fn run(
    context: Arc<Context>,
    mut changes: BoxStream<'static, Change>,
) -> anyhow::Result<()> {
    let mut queue = Queue::default();
    let mut passes = JoinSet::new();
    let mut filled = false;
    loop {
        let next = queue
            .next()
            .filter(|_| filled && passes.len() < MAX_CONCURRENT_PASSES);
        tokio::select! {
            change = changes.next() => {
                let keys = match change {
                    Some(Change::Cluster(key)) => vec![key],
                    Some(Change::Anything) => context.cache.keys(),
                    None => anyhow::bail!("the watches ended"),
                };
                for key in keys {
                    queue.schedule(key, Instant::now() + DEBOUNCE);
                }
                if !filled && context.cache.is_filled() {
                    filled = true;
                    tracing::info!("ready");
                }
            }
            Some(finished) = passes.join_next() => {
                let (key, memory, delay): (_, _, Option<Duration>) = finished?;
                queue.finish(key, memory, delay.map(|delay| Instant::now() + delay));
            }
            key = when_due(next) => {
                let mut memory = queue.start(&key);
                let context = context.clone();
                passes.spawn(async move {
                    let delay = reconcile::pass(&context, &key, &mut memory).await;
                    (key, memory, delay)
                });
            }
        }
    }
}

async fn when_due(next: Option<(Instant, ClusterKey)>) -> ClusterKey {
    let Some((due, key)) = next else {
        return std::future::pending().await;
    };
    sleep_until(due).await;
    key
}

/// Holds one entry for each cluster, however many changes arrive.
#[derive(Default)]
struct Queue {
    entries: HashMap<ClusterKey, Entry>,
}

struct Entry {
    due: Option<Instant>,
    /// The running pass has it, if there is one.
    memory: Option<Memory>,
}

impl Queue {
    fn schedule(&mut self, key: ClusterKey, at: Instant) {
        let entry = self.entries.entry(key).or_insert_with(|| Entry {
            due: None,
            memory: Some(Memory::default()),
        });
        entry.due = Some(entry.due.map_or(at, |due| due.min(at)));
    }

    fn next(&self) -> Option<(Instant, ClusterKey)> {
        let idle = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.memory.is_some());
        let (due, key) = idle
            .filter_map(|(key, entry)| Some((entry.due?, key)))
            .min_by_key(|(due, _)| *due)?;
        Some((due, key.clone()))
    }

    fn start(&mut self, key: &ClusterKey) -> Memory {
        let idle = self.entries.insert(
            key.clone(),
            Entry {
                due: None,
                memory: None,
            },
        );
        idle.and_then(|entry| entry.memory).unwrap_or_default()
    }

    fn finish(&mut self, key: ClusterKey, memory: Memory, again: Option<Instant>) {
        let changed_meanwhile = self.entries.remove(&key).and_then(|entry| entry.due);
        if let Some(due) = changed_meanwhile.into_iter().chain(again).min() {
            self.entries.insert(
                key,
                Entry {
                    due: Some(due),
                    memory: Some(memory),
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_pass_waits_for_it_and_is_not_lost() {
        let key = |name: &str| ClusterKey {
            namespace: "prod".into(),
            name: name.into(),
        };
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut queue = Queue::default();
        queue.schedule(key("a"), at(1));
        queue.schedule(key("a"), at(9));
        queue.schedule(key("b"), at(5));
        assert_eq!(queue.next(), Some((at(1), key("a"))));

        let memory = queue.start(&key("a"));
        queue.schedule(key("a"), at(2));
        assert_eq!(queue.next(), Some((at(5), key("b"))));
        queue.finish(key("a"), memory, Some(at(30)));
        assert_eq!(queue.next(), Some((at(2), key("a"))));

        for name in ["a", "b"] {
            let memory = queue.start(&key(name));
            queue.finish(key(name), memory, None);
        }
        assert!(queue.entries.is_empty());
    }
}
