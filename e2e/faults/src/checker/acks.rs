//! No acked message returns: not to a receive that began after the ack was answered, and not as a
//! dead letter.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    for trail in view.trails.all() {
        let Some(acked) = trail.acked else {
            continue;
        };
        for delivery in trail.deliveries.iter().filter(|it| acked < it.asked) {
            let what = format_args!("was acked at {acked}, and came again at {}", delivery.at);
            found.about(trail.key, what);
        }
        // An ack that comes too late is answered OK too.
        if view.dead_letters(trail.key) > 0 && !trail.may_be_exhausted(acked) {
            let what = format_args!("was acked in time at {acked}, and is a dead letter");
            found.about(trail.key, what);
        }
    }
}
