//! P6: no check comes before its deadline, each carries the body that was sent, and all come in
//! the end. How late they come depends on the machine, and is not judged.

use super::{Findings, View};
use crate::history::Awaited;

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let (facts, rules) = (view.facts, &view.facts.rules);
    for (key, transaction) in facts.transactions() {
        if let (Some(sent), Some(at)) = (facts.message(key).sends.begun, transaction.first_check)
            && facts.at_most_between(sent, at) < rules.timeout
        {
            found.about(key, format_args!("was sent at {sent}, and checked at {at}"));
        }
        if transaction.check_damaged {
            found.about(key, "was checked with another body");
        }
    }
    for (replica, listed, _) in view.listings() {
        if let Some(sent) = facts.message(listed.key).sends.begun
            && let Some(intervals) = listed.checks.checked_sub(1)
            && facts.at_most_between(sent, replica.read.finished)
                < rules.timeout + rules.interval * intervals
        {
            let what = format_args!("has {} checks too soon on {replica}", listed.checks);
            found.about(listed.key, what);
        }
    }
    for (_, detail) in facts.given_up.iter().filter(|it| it.0 == Awaited::Checks) {
        found.broken(detail);
    }
}
