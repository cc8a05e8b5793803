//! A queue's offsets have no gaps, and never change.

use super::{Verdict, require, require_eq};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "dense offsets";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    for pair in seen.visible.windows(2) {
        let ((topic, queue, offset), next) = (pair[0].place, pair[1].place);
        let follows = (topic, queue) != (next.0, next.1) || next.2 == offset + 1;
        require!(follows, "{next:?} follows offset {offset}");
    }
    for delivered in &seen.visible {
        let (topic, queue, offset) = delivered.place;
        let there = model.queues[topic][queue].messages.get(offset as usize);
        let there = there.map(|message| message.send.serial);
        require_eq!(Some(delivered.serial), there, "at {:?}", delivered.place);
    }
    Ok(())
}
