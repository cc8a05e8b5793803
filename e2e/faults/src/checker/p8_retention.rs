//! P8: retention counts from when a message becomes visible, so an unsettled half outlives it.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    for (key, message) in facts.keyed() {
        let outlived = |at| facts.may_have_expired(message.sends.begun, at);
        for replica in (view.replicas.iter()).filter(|it| outlived(it.read.finished)) {
            if replica.copies(key) < message.copies().0 && !view.may_be_gone(key, replica) {
                found.lost(key, format_args!("was deleted too soon on {replica}"));
            }
            if message.transactions.iter().any(|it| replica.dropped(it)) {
                found.lost(key, format_args!("was deleted undecided on {replica}"));
            }
        }
        for transaction in &message.transactions {
            if let Some(at) = transaction.not_found.filter(|&at| outlived(at))
                && !transaction.surely_decided()
                && !facts.may_have_expired(transaction.decided_from(), at)
            {
                found.lost(
                    key,
                    format_args!("was gone at {at}, for its first decision"),
                );
            }
        }
    }
}
