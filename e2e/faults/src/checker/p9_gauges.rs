//! P9: the metrics, the listing and the truth agree.

use super::{Findings, View};
use crate::history::{Decision, State};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    for replica in &view.replicas {
        let (gauges, listing) = (replica.read.gauges, &replica.read.listing);
        for (state, gauge) in [
            (State::Pending, gauges.pending),
            (State::Parked, gauges.parked),
            (State::Conflicted, gauges.conflicted),
        ] {
            let listed = listing.iter().filter(|it| it.state == state).count() as u64;
            if listed != gauge {
                let what = format_args!("{replica} lists {listed} {state:?}, and counts {gauge}");
                found.broken(what);
            }
        }
        for (decision, total) in [
            (Decision::Commit, gauges.committed),
            (Decision::Rollback, gauges.rolled_back),
        ] {
            let (mut least, mut most) = (0, 0);
            for (_, transaction) in facts.transactions() {
                least += u64::from(transaction.surely(decision));
                most += u64::from(transaction.possibly(decision));
            }
            if !(least..=most).contains(&total) {
                found.broken(format_args!(
                    "{replica} counts {total} of {decision:?}, and clients {least} to {most}"
                ));
            }
        }
    }
}
