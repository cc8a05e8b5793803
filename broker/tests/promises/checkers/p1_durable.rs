//! A send, decision or ack that was answered OK is never lost.

use halfmq_protocol::admin::TransactionState as State;

use super::{Verdict, require};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "P1, OK means durable";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    for t in &model.transactions {
        let (serial, state) = (t.serial(), seen.state(t.serial()));
        require!(state.is_some(), "half {serial} is lost");
        let undecided = matches!(state, Some(State::Pending | State::Parked));
        require!(
            t.is_undecided() || !undecided,
            "the decision on {serial} is lost"
        );
    }
    for (place, message) in model.retained() {
        let serial = message.send.serial;
        let is_there = seen.visible.iter().any(|d| d.serial == serial);
        require!(is_there, "message {serial} at {place:?} is lost");
    }
    for place in &seen.receivable {
        require!(!model.acked.contains(place), "the ack of {place:?} is lost");
    }
    Ok(())
}
