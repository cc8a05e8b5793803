//! A half is invisible until it is committed, and for ever if it is rolled back.

use super::{Verdict, require};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "P2, invisible until committed";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    for delivered in &seen.visible {
        let serial = delivered.serial;
        let mut published = (model.queues[delivered.place.0].iter()).flat_map(|q| &q.messages);
        let state = model.transaction(serial).map(|t| t.state);
        require!(
            published.any(|message| message.send.serial == serial),
            "message {serial} is visible, and its transaction is {state:?}"
        );
    }
    Ok(())
}
