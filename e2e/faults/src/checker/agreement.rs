//! Replicas agree: each serves the same messages at the same places, and the same transactions.

use std::collections::BTreeSet;

use super::{Findings, View};
use crate::history::{ReadBack, State};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    for difference in &view.facts.stored_differences {
        found.broken(difference);
    }
    for pair in view.replicas.windows(2) {
        let (earlier, later) = (&pair[0], &pair[1]);
        let ended = view.facts.retention_ended;
        let no_more_cuts = ended.is_some_and(|at| at < earlier.read.begun);
        for (one, other) in [(earlier, later), (later, earlier)] {
            for copy in &one.read.copies {
                if other.read.copies.binary_search(copy).is_err()
                    && (no_more_cuts || !view.may_be_gone(copy.key, other))
                {
                    let what = format_args!("is at {:?} on {one}, not on {other}", copy.place);
                    found.about(copy.key, what);
                }
            }
        }
        for (id, _) in unsettled(earlier.read).symmetric_difference(&unsettled(later.read)) {
            found.broken(format_args!(
                "{earlier} and {later} differ on transaction {id}"
            ));
        }
        let totals = |read: &ReadBack| (read.gauges.committed, read.gauges.rolled_back);
        let (one, other) = (totals(earlier.read), totals(later.read));
        if one != other {
            found.broken(format_args!(
                "{earlier} counts {one:?} outcomes, {later} {other:?}"
            ));
        }
    }
}

/// Pending and parked count as one, since time alone turns the first into the second.
fn unsettled(read: &ReadBack) -> BTreeSet<(&str, bool)> {
    let rows = read.listing.iter();
    rows.map(|it| (&*it.id, it.state == State::Conflicted))
        .collect()
}
