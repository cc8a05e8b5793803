//! A commit puts the message in its queue once, a re-send begins no second transaction, and
//! consumers get each message at least once.

use std::collections::BTreeSet;

use super::{Verdict, require, require_eq};
use crate::model::{Model, Place};
use crate::snapshot::{Delivered, Snapshot};

pub const PROMISE: &str = "P4, committed exactly once";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    let mut serials = BTreeSet::new();
    for delivered in &seen.visible {
        let serial = delivered.serial;
        require!(serials.insert(serial), "message {serial} is queued twice");
        is_as_sent(model, delivered)?;
    }
    for serial in &seen.listing {
        let is_expected = model.transaction(*serial).is_some();
        require!(is_expected, "send {serial} should not be a transaction");
    }
    let receivable = Vec::from_iter(model.receivable());
    require_eq!(seen.receivable, receivable, "offered to consumers");
    Ok(())
}

/// A receive fills its batch, from what is neither acknowledged nor held by a consumer.
pub fn receive(model: &Model, topic: usize, max_messages: usize, got: &[Delivered]) -> Verdict {
    let mut open: BTreeSet<Place> = model.receivable().filter(|p| p.0 == topic).collect();
    require_eq!(got.len(), open.len().min(max_messages), "batch size");
    for delivered in got {
        let place = delivered.place;
        require!(open.remove(&place), "{place:?} was not to be delivered");
        is_as_sent(model, delivered)?;
    }
    Ok(())
}

fn is_as_sent(model: &Model, delivered: &Delivered) -> Verdict {
    let (place, message) = (delivered.place, &delivered.message);
    let queue = &model.queues[place.0][place.1];
    let exists = (place.2 as usize) < queue.messages.len();
    require!(exists, "{place:?} is past the end of its queue");
    let send = &queue.messages[place.2 as usize].send;
    // A republished message has a new id, and names the old one.
    let ids = [&message.origin_message_id, &message.message_id];
    let id = ids.into_iter().find(|id| !id.is_empty());
    require_eq!(id, Some(&send.message_id.to_string()), "id at {place:?}");
    require_eq!(message.body, send.body(), "body at {place:?}");
    require_eq!(delivered.transactional, send.half, "kind at {place:?}");
    Ok(())
}
