//! P10: only sends are refused for overload or a full disk, and memory is bounded. The workload
//! has far too few requests in flight to reach the limits on decisions, receives and acks.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    let refused = facts.refused_others;
    if refused > 0 {
        found.broken(format_args!(
            "{refused} requests other than sends were refused"
        ));
    }
    let (peak, limit) = (facts.peak_memory_bytes, facts.rules.memory_limit_bytes);
    if peak > limit {
        found.broken(format_args!(
            "a node held {peak} bytes, over the limit of {limit}"
        ));
    }
}
