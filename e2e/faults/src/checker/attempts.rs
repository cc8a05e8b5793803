//! A message's attempt numbers rise strictly, and never pass its group's limit. They may skip, as
//! a lost reply costs an attempt.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    for trail in view.trails.all() {
        let max = trail.group.max_attempts;
        for (index, delivery) in trail.deliveries.iter().enumerate() {
            let (attempt, at) = (delivery.attempt, delivery.at);
            if !(1..=max).contains(&attempt) {
                let what = format_args!("came at {at} as attempt {attempt} of {max}");
                found.about(trail.key, what);
            }
            let mut lower = trail.deliveries[..index].iter();
            if let Some(other) = lower.find(|it| it.attempt == attempt || at < it.asked) {
                let what = format_args!(
                    "came as attempt {attempt} at {at}, and as {} at {}",
                    other.attempt, other.at
                );
                found.about(trail.key, what);
            }
        }
    }
}
