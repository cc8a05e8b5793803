//! Each accepted timer is delivered, from one place, never before its time, and never if a recall
//! was answered OK. How late it comes depends on the machine, and is not judged.

use std::collections::BTreeMap;

use super::{Findings, View};
use crate::history::{Awaited, LIVE, REMINDERS};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for copy in view.seen.iter().filter(|it| it.place.topic == REMINDERS) {
        places.entry(copy.key).or_default().push(copy.place);
    }
    for (key, message) in facts.keyed() {
        let (Some(timer), Some(sent)) = (&message.timer, message.sends.begun) else {
            continue;
        };
        let places = places.remove(&key).unwrap_or_default();
        if places.len() > 1 {
            found.doubled(key, format_args!("fired into {places:?}"));
        }
        if let (Some(at), Some(place)) = (timer.recall.ok, places.first()) {
            found.leaked(
                key,
                format_args!("was recalled at {at}, and is at {place:?}"),
            );
        }
        let ended_from = timer.recall.begun.min(message.visible_from());
        if let Some(at) = (timer.not_found).filter(|&at| !facts.may_have_expired(ended_from, at)) {
            found.lost(key, format_args!("was unknown to its recall at {at}"));
        }
        let trails = places.iter().map(|&it| view.trails.of(LIVE, key, Some(it)));
        let delivered = trails.flat_map(|it| it.delivered()).min();
        if let Some(at) = delivered.filter(|&at| !facts.may_have_passed(timer.delay, sent, at)) {
            let due = sent + timer.delay;
            found.leaked(key, format_args!("was due at {due}, and came at {at}"));
        }
        let is_owed = message.copies().0 > 0 && facts.drained_groups.contains(&LIVE);
        let is_kept = view.replicas.iter().any(|it| !view.may_be_gone(key, it));
        if is_owed && is_kept && delivered.is_none() {
            found.lost(key, format_args!("never came: {message:?}"));
        }
    }
    for (_, detail) in facts.given_up.iter().filter(|it| it.0 == Awaited::Timers) {
        found.broken(detail);
    }
}
