//! P1: a send or decision that was answered OK is never undone. Acks have a check of their own.

use super::{Findings, View};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    for replica in &view.replicas {
        for (key, message) in facts.keyed() {
            if replica.copies(key) < message.copies().0 && !view.may_be_gone(key, replica) {
                found.lost(key, format_args!("is not on {replica}: {message:?}"));
            }
        }
        for (key, transaction) in facts.transactions() {
            let listed = replica.listed(transaction);
            if replica.dropped(transaction) {
                found.lost(key, format_args!("is not on {replica}: {transaction:?}"));
            } else if transaction.surely_decided() && listed.is_some_and(|it| it.is_undecided()) {
                found.lost(key, format_args!("lost its decision on {replica}"));
            }
        }
        // Whatever a consumer was given had been committed, even if its sender never heard so.
        for copy in view.seen.iter().filter(|it| replica.copies(it.key) == 0) {
            if !view.may_be_gone(copy.key, replica) {
                found.lost(copy.key, format_args!("was seen, but is not on {replica}"));
            }
        }
    }
    for (key, transaction) in facts.transactions() {
        if let Some(at) = transaction.not_found
            && !facts.may_have_expired(facts.message(key).sends.begun, at)
        {
            found.lost(key, format_args!("was not found at {at}: {transaction:?}"));
        }
    }
    for copy in view.seen.iter().filter(|it| !it.intact) {
        found.lost(copy.key, format_args!("is damaged at {:?}", copy.place));
    }
}
