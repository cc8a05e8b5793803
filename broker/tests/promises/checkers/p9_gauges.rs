//! The counts, the listing and the truth agree.

use halfmq_protocol::admin::TransactionState as State;

use super::{Verdict, require, require_eq};
use crate::model::{Model, TOPICS, Transaction};
use crate::snapshot::{LISTED, Snapshot};

pub const PROMISE: &str = "P9, gauges agree with the truth";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    let mut listing = Vec::new();
    for (topic, spec) in TOPICS.iter().enumerate() {
        let (shown, name) = (&seen.topics[topic], spec.name);
        let lists = LISTED.map(|state| oldest_first(model, topic, state));
        require_eq!(
            [shown.pending, shown.parked, shown.conflicted],
            lists.each_ref().map(|list| list.len() as u64),
            "pending, parked and conflicted on {name}"
        );
        let oldest_ms = lists[0].first().map_or(0, |t| t.stored_ms);
        require_eq!(shown.oldest_pending_ms, oldest_ms, "oldest on {name}");
        let messages = model.retained().filter(|(place, _)| place.0 == topic);
        require_eq!(shown.messages, messages.count() as u64, "size of {name}");
        require_eq!(seen.totals[topic], model.totals[topic], "totals of {name}");
        listing.extend(lists.into_iter().flatten());
    }

    let serials = Vec::from_iter(listing.iter().map(|t| t.serial()));
    require_eq!(seen.listing, serials, "the listing");
    for t in listing {
        let shown = &seen.transactions[&t.serial()];
        require_eq!(
            (&*shown.topic, shown.stored_ms, &*shown.producer_group),
            (
                TOPICS[t.send.topic].name,
                t.stored_ms,
                t.send.producer_group
            ),
            "the row of {}",
            t.serial()
        );
    }
    let fits = seen.pages.iter().all(|rows| *rows <= seen.page_size);
    require!(fits, "pages of {} had {:?}", seen.page_size, seen.pages);
    Ok(())
}

fn oldest_first(model: &Model, topic: usize, state: State) -> Vec<&Transaction> {
    let all = model.transactions.iter();
    let mut list = Vec::from_iter(all.filter(|t| (t.send.topic, t.state) == (topic, state)));
    if state == State::Conflicted {
        list.sort_by_key(|t| t.since_ms);
    }
    list
}
