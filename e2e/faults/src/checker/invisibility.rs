//! No message returns before its invisible time has ended: the one that its receive asked for, or
//! the one of a change that was answered OK.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    for trail in view.trails.all() {
        for pair in trail.deliveries.windows(2) {
            let (one, next) = (pair[0], pair[1]);
            // Equal attempts have no order, and are reported elsewhere.
            let Some(lost) = (next.attempt - one.attempt).checked_sub(1) else {
                continue;
            };
            if !trail.may_have_lapsed(one, lost, next.asked, next.at) {
                let what = format_args!(
                    "came at {} as attempt {}, too soon after attempt {} of {} with {:?}",
                    next.at,
                    next.attempt,
                    one.attempt,
                    one.asked,
                    trail.change(one)
                );
                found.about(trail.key, what);
            }
        }
    }
}
