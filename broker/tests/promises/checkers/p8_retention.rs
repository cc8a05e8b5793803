//! Retention counts from when a message becomes visible. Nothing goes early, unsettled halves
//! outlive it, and what has expired does go, from the disk too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Verdict, require, require_eq};
use crate::disk::Files;
use crate::model::{BODY_MARK, EXPIRY_STEP_MS, Model};
use crate::snapshot::Snapshot;

pub const PROMISE: &str = "P8, retention";

pub fn state(model: &Model, seen: &Snapshot) -> Verdict {
    // Until a cut has passed a message's time, losing the message is not retention's doing.
    for t in (model.transactions.iter()).filter(|t| t.stored_ms < model.cut_ms) {
        let shown = seen.transactions.get(&t.serial());
        require_eq!(
            shown.map(|shown| (shown.message_id.clone(), shown.body_bytes as usize)),
            Some((t.send.message_id.to_string(), t.send.body().len())),
            "half {}, which must outlive its segment",
            t.serial()
        );
    }
    for (serial, shown) in &seen.transactions {
        let is_overdue = shown.decided_ms > 0 && model.transaction(*serial).is_none();
        require!(!is_overdue, "the outcome of {serial} is past retention");
    }
    if model.cut_ms > 0 {
        let oldest = |places: &mut dyn Iterator<Item = _>| {
            let mut oldest = BTreeMap::new();
            for (topic, queue, offset) in places {
                oldest.entry((topic, queue)).or_insert(offset);
            }
            oldest
        };
        require_eq!(
            oldest(&mut seen.visible.iter().map(|delivered| delivered.place)),
            oldest(&mut model.retained().map(|(place, _)| place)),
            "the oldest offset in each queue"
        );
    }
    Ok(())
}

/// Holds after a checkpoint. Takes each sealed segment with a time by which it was sealed.
pub fn old_segments_are_deleted(model: &Model, sealed: &BTreeMap<PathBuf, u64>) -> Verdict {
    for (path, sealed_ms) in sealed {
        let is_young = sealed_ms + EXPIRY_STEP_MS > model.cut_ms;
        require!(is_young, "{path:?} is past retention");
    }
    Ok(())
}

/// Holds once every transaction is settled and two retention times have passed.
pub fn no_body_is_left(files: &Files) -> Verdict {
    for (path, bytes) in files {
        let has_body = String::from_utf8_lossy(bytes).contains(BODY_MARK);
        require!(!has_body, "{path:?} still holds an expired body");
    }
    Ok(())
}
