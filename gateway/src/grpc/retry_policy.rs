//! Retry policies, as each client can read them.
//!
//! A consumer's decides only how a FIFO push consumer retries in memory. After a nack, the shard
//! applies the group's back-off itself.

use std::time::Duration;

use halfmq_protocol::admin::Group;
use halfmq_protocol::rocketmq::retry_policy::Strategy;
use halfmq_protocol::rocketmq::{CustomizedBackoff, ExponentialBackoff, Language, RetryPolicy};

fn exponential(initial: Duration, max: Duration, multiplier: f32) -> Strategy {
    Strategy::ExponentialBackoff(ExponentialBackoff {
        initial: initial.try_into().ok(),
        max: max.try_into().ok(),
        multiplier,
    })
}

pub(super) fn for_producer() -> RetryPolicy {
    RetryPolicy {
        max_attempts: 3,
        strategy: Some(exponential(
            Duration::from_millis(10),
            Duration::from_secs(1),
            2.0,
        )),
    }
}

pub(super) fn for_consumer(group: &Group, language: Language) -> RetryPolicy {
    // Python drops the fraction of a second, and Node.js cannot encode one in its nack.
    let steps_ms = group.backoff_ms.iter().map(|&ms| match language {
        Language::Python | Language::NodeJs => u64::from(ms).next_multiple_of(1000),
        _ => ms.into(),
    });
    let strategy = match language {
        Language::NodeJs => for_node(&Vec::from_iter(steps_ms)),
        _ => Strategy::CustomizedBackoff(CustomizedBackoff {
            next: Vec::from_iter(steps_ms.flat_map(|ms| Duration::from_millis(ms).try_into())),
        }),
    };
    RetryPolicy {
        max_attempts: group.max_attempts as i32,
        strategy: Some(strategy),
    }
}

/// The most that any client waits, over all its attempts at one message, while it keeps the lease.
pub(super) fn time_in_memory(group: &Group) -> Duration {
    let longest_ms = group.backoff_ms.iter().max().filter(|_| group.fifo);
    let longest = Duration::from_secs(longest_ms.map_or(0, |ms| ms.div_ceil(1000).into()));
    longest * group.max_attempts.saturating_sub(1)
}

/// Node.js knows only exponential policies, and takes their seconds for milliseconds. This one
/// starts at the first step, and has reached the longest by the last.
fn for_node(steps_ms: &[u64]) -> Strategy {
    let first = steps_ms.first().copied().unwrap_or(1000);
    let longest = steps_ms.iter().copied().max().unwrap_or(first);
    let rises = steps_ms.len().saturating_sub(1).max(1);
    let multiplier = (longest as f32 / first as f32).powf(1.0 / rises as f32);
    exponential(
        Duration::from_secs(first),
        Duration::from_secs(longest),
        multiplier.ceil(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strategy(backoff_ms: &[u32], language: Language) -> Strategy {
        let group = Group {
            backoff_ms: backoff_ms.into(),
            ..Group::default()
        };
        for_consumer(&group, language).strategy.unwrap()
    }

    #[test]
    fn python_is_never_told_a_shorter_wait_than_the_groups() {
        let steps = |language| match strategy(&[100, 2000], language) {
            Strategy::CustomizedBackoff(steps) => {
                Vec::from_iter(steps.next.iter().map(|it| (it.seconds, it.nanos)))
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(steps(Language::Java), [(0, 100_000_000), (2, 0)]);
        assert_eq!(steps(Language::Python), [(1, 0), (2, 0)]);
    }

    #[test]
    fn node_gets_a_curve_of_whole_seconds_in_its_own_unit() {
        let curve =
            |first, max, by| exponential(Duration::from_secs(first), Duration::from_secs(max), by);
        let default = halfmq_config::retry::default_backoff_ms();
        assert_eq!(
            strategy(&default, Language::NodeJs),
            curve(1000, 7_200_000, 2.0)
        );
        assert_eq!(strategy(&[1500], Language::NodeJs), curve(2000, 2000, 1.0));
    }
}
