//! P7: a half is parked when it is out of checks and no sooner, and is then kept.

use super::{Findings, View};
use crate::history::State;

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let max = view.facts.rules.max_checks;
    for (replica, listed, _) in view.listings() {
        let (state, checks) = (listed.state, listed.checks);
        if (state == State::Parked && checks < max) || (state.is_undecided() && checks > max) {
            let what = format_args!("is {state:?} on {replica} after {checks} of {max} checks");
            found.about(listed.key, what);
        }
    }
    for (key, transaction) in view.facts.transactions() {
        for replica in &view.replicas {
            if u32::from(transaction.checks) >= max && replica.dropped(transaction) {
                found.lost(
                    key,
                    format_args!("ran out of checks, and is not on {replica}"),
                );
            }
        }
    }
}
