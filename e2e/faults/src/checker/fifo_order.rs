//! In a FIFO group, a message is delivered only once the one before it in its message group may
//! have been acked or become a dead letter, and that one never comes after it.
//!
//! A send that was answered OK is before all later sends. One with an unknown outcome may take
//! effect late, so only its place in a queue puts it before others.

use std::collections::BTreeMap;

use super::trail::Trail;
use super::{Findings, View};
use crate::history::{Copy, ORDERED, STEPS, Time};

pub(super) fn check(view: &View<'_>, found: &mut Findings<'_>) {
    let facts = view.facts;
    let steps = || view.seen.iter().filter(|it| it.place.topic == STEPS);
    let places = BTreeMap::from_iter(steps().map(|it| (it.key, it.place)));

    let mut by_send = BTreeMap::<_, Vec<_>>::new();
    for (key, message) in facts.keyed() {
        if let Some(message_group) = message.message_group {
            let trail = view.trails.of(ORDERED, key, places.get(&key).copied());
            let link = (trail, message.sends.ok.is_some());
            by_send.entry(message_group).or_default().push(link);
        }
    }
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for &Copy { place, key, .. } in steps() {
        let chain = (facts.message(key).message_group, place.shard, place.queue);
        let link = (view.trails.of(ORDERED, key, Some(place)), true);
        by_place.entry(chain).or_default().push(link);
    }
    for chain in by_send.values().chain(by_place.values()) {
        check_waits(view, chain, found);
        check_direction(chain, found);
    }
}

/// A message, and whether it is surely before the rest of its chain.
type Link<'a> = (Trail<'a>, bool);

fn check_waits(view: &View<'_>, chain: &[Link<'_>], found: &mut Findings<'_>) {
    let mut previous: Option<&Trail<'_>> = None;
    for (trail, precedes) in chain {
        if let (Some(previous), Some(at)) = (previous, trail.delivered())
            && !may_be_done(view, previous, at)
        {
            let what = format_args!("came at {at}, before {} was done", previous.key);
            found.about(trail.key, what);
        }
        if *precedes {
            previous = Some(trail);
        }
    }
}

fn may_be_done(view: &View<'_>, trail: &Trail<'_>, at: Time) -> bool {
    let sent = view.facts.message(trail.key).sends.begun;
    trail.ack_begun.is_some_and(|begun| begun <= at)
        || (view.may_be_dead(trail.key) && trail.may_be_exhausted(at))
        || view.facts.may_have_expired(sent, at)
}

fn check_direction(chain: &[Link<'_>], found: &mut Findings<'_>) {
    let mut first_successor = None;
    for (trail, precedes) in chain.iter().rev() {
        if let Some((at, successor)) = first_successor.filter(|_| *precedes)
            && let Some(late) = trail.deliveries.iter().find(|it| at < it.asked)
        {
            let what = format_args!("came at {}, after its successor {successor}", late.at);
            found.about(trail.key, what);
        }
        let own = trail.delivered().map(|at| (at, trail.key));
        first_successor = first_successor.into_iter().chain(own).min();
    }
}
