//! The first decision stands. The opposite one is refused, counted and logged, and a commit that
//! loses makes the transaction conflicted. [`super::answer`] judges the refusals themselves.

use super::{Verdict, require_eq};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "P3, the first decision stands";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    for t in model.transactions.iter().filter(|t| !t.is_undecided()) {
        let serial = t.serial();
        let shown = seen.transactions.get(&serial);
        require_eq!(
            shown.map(|s| (s.state(), s.decider(), s.decided_ms, s.republished)),
            Some((t.state, t.decider, t.decided_ms, t.republished)),
            "the outcome of {serial}"
        );
        let errors = |alarms: &[_]| alarms.iter().filter(|alarm| **alarm == serial).count();
        let logged = errors(&seen.alarms);
        require_eq!(logged, errors(&model.alarms), "errors about {serial}");
    }
    for (shown, expected) in seen.totals.iter().zip(&model.totals) {
        let counted = shown.contradictions;
        require_eq!(counted, expected.contradictions, "opposite decisions");
    }
    Ok(())
}
