use super::*;
use crate::checker::Promise::{Acks, Attempts, DeadLetters, Invisibility};

#[test]
fn only_a_receive_that_began_before_an_ack_was_answered_may_get_the_message() {
    let again = |ok| {
        move |it: &Story| {
            let job = it.job();
            it.ack(it.receive(job, 1, 0), 1000, ok);
            it.receive_between(job, 2, 1500, 2500);
        }
    };
    holds(again(None));
    holds(again(Some(2000)));
    breaks(Acks, again(Some(1400)));
}

#[test]
fn only_a_late_ack_leaves_a_dead_letter() {
    let acked_at = |attempt, time| {
        move |it: &Story| {
            let job = it.job();
            it.ack(it.receive(job, attempt, 5000), 5000, Some(time));
            it.dead(job);
        }
    };
    holds(acked_at(3, 6000));
    holds(acked_at(2, 7000));
    breaks(Acks, acked_at(3, 5900));
    breaks(Acks, acked_at(2, 6900));
}

#[test]
fn attempts_rise_up_to_the_limit() {
    let come_as = |attempts: &'static [u16]| {
        move |it: &Story| {
            let job = it.job();
            for (turn, &attempt) in (0..).zip(attempts) {
                it.receive(job, attempt, turn * 5000);
            }
        }
    };
    holds(come_as(&[1, 2, 3]));
    holds(come_as(&[1, 3]));
    for wrong in [&[1, 1][..], &[2, 1], &[0], &[3, 4]] {
        breaks(Attempts, come_as(wrong));
    }
}

#[test]
fn a_slow_reply_may_be_overtaken_by_the_next_attempt() {
    holds(|it| {
        let job = it.job();
        it.receive_between(job, 1, 0, 3000);
        it.receive(job, 2, 1500);
    });
}

/// A message comes at 0 for 1 s, and is asked for again from `asked` to `time`.
fn returns(change: Option<(u64, Option<u64>)>, asked: u64, time: u64) -> impl FnOnce(&Story) {
    move |it| {
        let job = it.job();
        let first = it.receive(job, 1, 0);
        if let Some((invisible, ok)) = change {
            it.change(first, invisible, 100, ok);
        }
        it.receive_between(job, 2, asked, time);
    }
}

#[test]
fn a_receive_hides_a_message_for_its_time() {
    holds(returns(None, 0, 1000));
    breaks(Invisibility, returns(None, 0, 900));
}

#[test]
fn a_longer_time_binds_once_it_is_answered() {
    holds(returns(Some((2000, Some(200))), 1500, 2100));
    breaks(Invisibility, returns(Some((2000, Some(200))), 1500, 2000));
    holds(returns(Some((2000, Some(1600))), 1500, 2000));
    holds(returns(Some((2000, None)), 1500, 2000));
}

#[test]
fn a_shorter_time_may_count_without_an_answer() {
    holds(returns(Some((300, None)), 400, 400));
    breaks(Invisibility, returns(Some((300, None)), 300, 300));
}

#[test]
fn a_message_that_nobody_acks_is_one_dead_letter() {
    let fails_into = |letters| {
        move |it: &Story| {
            let job = it.job();
            it.receive(job, 3, 5000);
            (0..letters).for_each(|_| it.dead(job));
            it.drain();
        }
    };
    holds(fails_into(1));
    assert_eq!(breaks(DeadLetters, fails_into(0)).lost.len(), 1);
    assert_eq!(breaks(DeadLetters, fails_into(2)).doubled.len(), 1);
    holds(|it| {
        fails_into(0)(it);
        it.retain_for(1000);
    });
    breaks(DeadLetters, |it| {
        it.0.gave_up(Awaited::Retries, "one is left")
    });
}

#[test]
fn an_ack_without_an_answer_may_or_may_not_prevent_a_dead_letter() {
    for letters in 0..=1 {
        holds(|it| {
            let job = it.job();
            it.ack(it.receive(job, 3, 5000), 5000, None);
            (0..letters).for_each(|_| it.dead(job));
            it.drain();
        });
    }
}
