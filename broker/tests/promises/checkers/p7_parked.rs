//! Out of checks, a transaction is parked or discarded, logged and counted. A parked one is kept
//! until it is settled or resumed, or `parkedRetention` ends.

use super::{Verdict, require_eq};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "P7, out of checks means parked";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    for t in model.transactions.iter().filter(|t| t.is_undecided()) {
        let shown = seen.transactions.get(&t.serial());
        require_eq!(
            shown.map(|shown| (shown.state(), shown.max_checks)),
            Some((t.state, model.rules(t).max_checks)),
            "state and most checks of {}",
            t.serial()
        );
    }
    for (shown, expected) in seen.totals.iter().zip(&model.totals) {
        require_eq!(shown.discarded, expected.discarded, "discarded");
        require_eq!(shown.expired, expected.expired, "expired");
    }
    let (mut logged, mut expected) = (seen.alarms.clone(), model.alarms.clone());
    logged.sort_unstable();
    expected.sort_unstable();
    require_eq!(logged, expected, "transactions in the error log");
    Ok(())
}
