//! Service resumes after healing.

use super::{Findings, View};
use crate::history::Awaited;

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let given_up = view.facts.given_up.iter();
    for (_, detail) in given_up.filter(|it| it.0 == Awaited::Service) {
        found.broken(detail);
    }
    // Most other checks would pass for want of evidence.
    if view.replicas.is_empty() {
        found.broken("no replica was read back");
    }
}
