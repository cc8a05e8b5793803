//! Each test spoils a sound history in one way.

use std::time::Duration;

use super::Promise::{
    self, Acks, Agreement, OneState, P1, P2, P3, P4, P5, P6, P7, P8, P9, P10, P11, Resumes,
};
use super::{Report, check};
use crate::history::*;

const PLAIN: Key = Key(0);
const COMMITTED: Key = Key(1);
const ROLLED_BACK: Key = Key(2);
const PARKED: Key = Key(3);
const CONFLICTED: Key = Key(4);
const BODY_BYTES: u32 = 16;

fn at(seconds: u64) -> Time {
    Time::after_start(Duration::from_secs(seconds))
}

fn id(key: Key) -> String {
    format!("0-{}", key.0)
}

fn copy(key: Key, offset: u32) -> Copy {
    let place = Place {
        topic: 0,
        shard: 0,
        queue: 0,
        offset,
    };
    Copy {
        place,
        key,
        intact: true,
    }
}

fn answered(seconds: u64) -> Attempts {
    let time = Some(at(seconds));
    Attempts {
        begun: time,
        ok: time,
        contradicted: None,
        possible: 1,
    }
}

fn half(facts: &mut Facts, key: Key) -> &mut Transaction {
    &mut facts.messages[key.0 as usize].transactions[0]
}

/// All is sent at 1 s, decided at 10 s, consumed at 11 s and read back at 20 s.
fn sound() -> History {
    let history = History::new(Rules::default());
    for key in [PLAIN, COMMITTED, ROLLED_BACK, PARKED, CONFLICTED] {
        history.create(0, key != PLAIN, BODY_BYTES);
        history.sent(key, Ok(&id(key)));
        history.facts().messages[key.0 as usize].sends = answered(1);
    }
    let mut facts = history.facts();
    half(&mut facts, COMMITTED).commit = answered(10);
    half(&mut facts, ROLLED_BACK).rollback = answered(10);
    half(&mut facts, PARKED).checks = 3;
    half(&mut facts, PARKED).first_check = Some(at(2));
    half(&mut facts, CONFLICTED).rollback = answered(10);
    half(&mut facts, CONFLICTED).commit = Attempts {
        ok: None,
        contradicted: Some(at(11)),
        ..answered(11)
    };
    let copies = vec![copy(PLAIN, 0), copy(COMMITTED, 1)];
    for &copy in &copies {
        facts.deliveries.push(Delivery {
            group: 0,
            copy,
            attempt: 1,
            asked: at(11),
            at: at(11),
        });
        facts.acks.push(Ack {
            group: 0,
            place: copy.place,
            at: at(12),
        });
    }
    facts.acks_begun = facts.acks.clone();
    facts.drained_groups.push(0);
    let listed = |key, state, checks| Listed {
        key,
        id: id(key),
        state,
        checks,
    };
    let read_back = |replica| ReadBack {
        replica,
        begun: at(20),
        finished: at(20),
        copies: copies.clone(),
        listing: vec![
            listed(PARKED, State::Parked, 3),
            listed(CONFLICTED, State::Conflicted, 0),
        ],
        lookups: vec![Lookup {
            key: ROLLED_BACK,
            id: id(ROLLED_BACK),
            state: Some(State::RolledBack),
        }],
        gauges: Gauges {
            pending: 0,
            parked: 1,
            conflicted: 1,
            committed: 1,
            rolled_back: 2,
        },
    };
    facts.read_backs = vec![read_back(0), read_back(1)];
    drop(facts);
    history
}

fn after(change: impl FnOnce(&mut Facts)) -> Report {
    let history = sound();
    change(&mut history.facts());
    check(&history)
}

#[track_caller]
fn breaks(promise: Promise, change: impl FnOnce(&mut Facts)) -> Report {
    let report = after(change);
    assert!(report.broken().contains(&promise), "{report}");
    report
}

#[track_caller]
fn holds(change: impl FnOnce(&mut Facts)) {
    let report = after(change);
    assert!(report.holds(), "{report}");
}

fn everywhere(facts: &mut Facts, change: impl Fn(&mut ReadBack)) {
    facts.read_backs.iter_mut().for_each(change);
}

fn append(facts: &mut Facts, key: Key) {
    facts.drained_groups.clear();
    everywhere(facts, |it| it.copies.push(copy(key, 2)));
}

#[test]
fn a_sound_history_passes() {
    holds(|_| {});
}

#[test]
fn an_unknown_outcome_may_go_either_way() {
    holds(|facts| half(facts, COMMITTED).commit.ok = None);
    holds(|facts| {
        half(facts, PARKED).commit = Attempts {
            ok: None,
            ..answered(15)
        }
    });
    holds(|facts| facts.messages[0].sends.possible = 2);
    holds(|facts| {
        facts.messages[0].sends.possible = 2;
        append(facts, PLAIN);
    });
}

#[test]
fn the_recorder_counts_a_refused_send_as_not_done() {
    for (failure, leaked) in [(Failure::Unknown, 0), (Failure::Refused, 1)] {
        let history = sound();
        let key = history.create(0, false, BODY_BYTES);
        history.sending(key);
        history.sent(key, Err(failure));
        append(&mut history.facts(), key);
        assert_eq!(check(&history).leaked.len(), leaked);
    }
}

#[test]
fn the_recorder_notices_a_wrong_body_and_a_stranger() {
    let (history, place) = (sound(), copy(PLAIN, 0).place);
    let found =
        |key: Key, body: Key| history.copy(place, &key.message_id(), &body.body(BODY_BYTES));
    assert!(found(PLAIN, PLAIN).unwrap().intact);
    assert!(!found(PLAIN, PARKED).unwrap().intact);
    assert_eq!(found(Key(99), PLAIN), None);
    assert_eq!(check(&history).broken(), [P2]);
}

#[test]
fn p1_sees_what_was_undone() {
    let report = breaks(P1, |facts| {
        facts.deliveries.truncate(1);
        everywhere(facts, |it| it.copies.truncate(1));
    });
    assert_eq!(Vec::from_iter(report.lost), [COMMITTED]);
    breaks(P1, |facts| drop(facts.read_backs[1].listing.remove(0)));
    breaks(P1, |facts| half(facts, PARKED).rollback = answered(15));
    breaks(P1, |facts| half(facts, PARKED).not_found = Some(at(15)));
    breaks(P1, |facts| facts.deliveries[0].copy.intact = false);
    breaks(Acks, |facts| facts.deliveries[0].asked = at(13));
}

#[test]
fn p2_sees_a_leak() {
    for key in [ROLLED_BACK, PARKED, CONFLICTED] {
        assert_eq!(
            Vec::from_iter(breaks(P2, |facts| append(facts, key)).leaked),
            [key]
        );
    }
    breaks(P2, |facts| facts.deliveries[1].at = at(9));
}

#[test]
fn p3_sees_a_decision_that_did_not_stand() {
    breaks(P3, |facts| half(facts, COMMITTED).rollback = answered(15));
    breaks(P3, |facts| {
        half(facts, PARKED).rollback.contradicted = Some(at(15))
    });
    breaks(P3, |facts| half(facts, COMMITTED).not_found = Some(at(15)));
    breaks(P3, |facts| everywhere(facts, |it| it.listing.truncate(1)));
    breaks(P3, |facts| {
        half(facts, CONFLICTED).commit = Attempts::default()
    });
    breaks(P3, |facts| {
        half(facts, COMMITTED).id = id(ROLLED_BACK).into()
    });
}

#[test]
fn p4_sees_a_double_and_a_skip() {
    for key in [PLAIN, COMMITTED] {
        assert_eq!(
            Vec::from_iter(breaks(P4, |facts| append(facts, key)).doubled),
            [key]
        );
    }
    let twin = |facts: &mut Facts, sends, acknowledged| {
        let twin = Transaction {
            id: "twin".into(),
            acknowledged,
            ..half(facts, ROLLED_BACK).clone()
        };
        facts.messages[2].transactions.push(twin);
        facts.messages[2].sends.possible = sends;
        everywhere(facts, |it| it.gauges.rolled_back += 1);
    };
    holds(|facts| twin(facts, 2, Some(at(11))));
    breaks(P4, |facts| twin(facts, 1, None));
    breaks(P4, |facts| twin(facts, 2, Some(at(2))));
    breaks(P4, |facts| facts.deliveries.truncate(1));
}

#[test]
fn p5_sees_a_check_that_nobody_got() {
    breaks(P5, |facts| half(facts, PARKED).checks = 2);
    holds(|facts| {
        half(facts, PARKED).checks = 2;
        facts.stream_ends.push(at(3));
    });
}

#[test]
fn p6_sees_a_check_that_is_early_damaged_or_missing() {
    breaks(P6, |facts| half(facts, PARKED).first_check = Some(at(1)));
    breaks(P6, |facts| half(facts, PARKED).check_damaged = true);
    breaks(P6, |facts| facts.rules.interval = Duration::from_secs(60));
    breaks(P6, |facts| {
        facts.given_up.push((Awaited::Checks, "none came".into()))
    });
}

#[test]
fn p7_sees_a_half_parked_at_the_wrong_time_or_dropped() {
    breaks(P7, |facts| facts.rules.max_checks = 4);
    breaks(P7, |facts| facts.rules.max_checks = 2);
    breaks(P7, |facts| {
        everywhere(facts, |it| drop(it.listing.remove(0)))
    });
}

#[test]
fn p8_counts_retention_from_the_commit() {
    let expire = |facts: &mut Facts, messages: usize| {
        facts.rules.retention = Some(Duration::from_secs(15));
        everywhere(facts, |it| drop(it.copies.drain(..messages)));
    };
    holds(|facts| expire(facts, 1));
    breaks(P8, |facts| expire(facts, 2));
    breaks(P8, |facts| {
        expire(facts, 0);
        everywhere(facts, |it| drop(it.listing.remove(0)));
    });
    breaks(P8, |facts| {
        expire(facts, 0);
        half(facts, PARKED).commit = Attempts {
            ok: None,
            ..answered(18)
        };
        half(facts, PARKED).not_found = Some(at(18));
    });
}

#[test]
fn p9_sees_a_wrong_gauge() {
    breaks(P9, |facts| everywhere(facts, |it| it.gauges.pending = 1));
    breaks(P9, |facts| everywhere(facts, |it| it.gauges.committed = 2));
    breaks(P9, |facts| {
        everywhere(facts, |it| it.gauges.rolled_back = 1)
    });
}

#[test]
fn p10_allows_only_sends_to_be_refused() {
    holds(|facts| facts.refused_sends = 1);
    breaks(P10, |facts| facts.refused_others = 1);
    breaks(P10, |facts| facts.peak_memory_bytes = u64::MAX);
}

#[test]
fn p11_sees_a_gap_a_shared_offset_and_disorder() {
    breaks(P11, |facts| {
        everywhere(facts, |it| it.copies[1].place.offset = 2)
    });
    breaks(P11, |facts| facts.deliveries[1].copy.place.offset = 0);
    breaks(P11, |facts| {
        facts.deliveries.clear();
        everywhere(facts, |it| {
            it.copies = vec![copy(COMMITTED, 0), copy(PLAIN, 1)]
        });
    });
}

#[test]
fn a_half_in_two_states_or_none_is_seen() {
    breaks(OneState, |facts| append(facts, PARKED));
    breaks(OneState, |facts| {
        everywhere(facts, |it| it.copies.truncate(1))
    });
    breaks(OneState, |facts| {
        facts.read_backs[0].lookups[0].state = None
    });
}

#[test]
fn replicas_that_differ_are_seen() {
    breaks(Agreement, |facts| {
        facts.stored_differences.push("entry 7".into())
    });
    breaks(Agreement, |facts| {
        facts.read_backs[1].copies[1].place.queue = 1
    });
    breaks(Agreement, |facts| facts.read_backs[1].listing.truncate(1));
    breaks(Agreement, |facts| facts.read_backs[1].gauges.committed = 0);
}

#[test]
fn a_cluster_that_does_not_come_back_is_seen() {
    breaks(Resumes, |facts| facts.read_backs.clear());
    breaks(Resumes, |facts| {
        facts.given_up.push((Awaited::Service, "no leader".into()))
    });
}
