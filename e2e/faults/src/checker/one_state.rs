//! Each half is pending, parked, committed or rolled back, and exactly one of these.

use super::{Findings, View};
use crate::history::Decision::{Commit, Rollback};
use crate::history::State;

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    for replica in &view.replicas {
        for (key, message) in facts.keyed().filter(|it| it.1.half) {
            // Of those that are not listed, some are in a queue and the rest were rolled back.
            let unlisted = message.transactions.iter();
            let unlisted = unlisted.filter(|it| replica.listed(it).is_none());
            let (most, copies) = (unlisted.clone().count(), replica.copies(key));
            let least = unlisted.filter(|it| !it.possibly(Rollback)).count();
            if copies > most {
                found.about(key, format_args!("is both listed and queued on {replica}"));
            } else if copies < least && !view.may_be_gone(key, replica) {
                found.lost(
                    key,
                    format_args!("is in no state on {replica}: {message:?}"),
                );
            }
        }
        for lookup in &replica.read.lookups {
            let (key, message) = (lookup.key, facts.message(lookup.key));
            let Some(transaction) = message.transaction(&lookup.id) else {
                continue;
            };
            let listed = replica.listed(transaction);
            let fits = match lookup.state {
                None => {
                    let old = facts.may_have_expired(message.sends.begun, replica.read.finished);
                    old && listed.is_none()
                }
                Some(State::Committed) => {
                    let queued = replica.copies(key) > 0 || view.may_be_gone(key, replica);
                    queued && listed.is_none() && transaction.possibly(Commit)
                }
                Some(State::RolledBack) => listed.is_none() && transaction.possibly(Rollback),
                Some(State::Conflicted) => listed == Some(State::Conflicted),
                Some(State::Pending | State::Parked) => listed.is_some_and(State::is_undecided),
            };
            if !fits {
                let state = lookup.state;
                found.about(
                    key,
                    format_args!("is {state:?} on {replica}: {transaction:?}"),
                );
            }
        }
    }
}
