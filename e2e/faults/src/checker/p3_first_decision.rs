//! P3: the first decision stands. A repeat is answered OK, the opposite is refused, and a commit
//! that loses makes the transaction conflicted.

use super::{Findings, View};
use crate::history::Decision::{Commit, Rollback};
use crate::history::State;

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    for (key, transaction) in facts.transactions() {
        if transaction.surely(Commit) && transaction.surely(Rollback) {
            found.about(key, format_args!("was decided both ways: {transaction:?}"));
        }
        for decision in [Commit, Rollback] {
            if let Some(at) = transaction.attempts(decision).contradicted
                && !transaction.attempts(decision.opposite()).begun_by(at)
            {
                found.about(key, format_args!("had its only decision refused at {at}"));
            }
        }
        let decided = transaction.commit.ok.or(transaction.rollback.ok);
        if let (Some(decided), Some(at)) = (decided, transaction.not_found)
            && decided <= at
            && !facts.may_have_expired(facts.message(key).sends.begun, at)
        {
            found.about(key, format_args!("was decided, and forgotten by {at}"));
        }
        for replica in &view.replicas {
            let conflicted = replica.listed(transaction) == Some(State::Conflicted);
            if transaction.commit.contradicted.is_some() && !conflicted {
                found.about(key, format_args!("is not conflicted on {replica}"));
            }
            if conflicted && !(transaction.possibly(Rollback) && transaction.commit.possible > 0) {
                found.about(
                    key,
                    format_args!("is conflicted for no reason on {replica}"),
                );
            }
        }
    }

    // A late decision could otherwise settle another transaction.
    let mut ids = Vec::from_iter(facts.transactions().map(|(key, it)| (&it.id, key)));
    ids.sort_unstable();
    for pair in ids.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        let ((id, one), (_, other)) = (pair[0], pair[1]);
        found.about(one, format_args!("shares the id {id} with {other}"));
    }
}
