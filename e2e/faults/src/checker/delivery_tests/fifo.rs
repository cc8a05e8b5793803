use super::*;
use crate::checker::Promise::FifoOrder;

/// Two messages of one group. The second comes at 500.
fn pair(events: impl FnOnce(&Story, Copy)) -> impl FnOnce(&Story) {
    |it| {
        let (first, second) = (it.step(0, 0), it.step(0, 10));
        it.receive(second, 1, 500);
        events(it, first);
    }
}

#[test]
fn the_next_message_waits_until_an_ack_has_begun() {
    holds(pair(|it, first| {
        it.ack(it.receive(first, 1, 100), 400, None)
    }));
    holds(pair(|it, first| {
        it.ack(it.receive(first, 1, 100), 400, Some(900))
    }));
    breaks(
        FifoOrder,
        pair(|it, first| it.ack(it.receive(first, 1, 100), 600, Some(600))),
    );
    breaks(
        FifoOrder,
        pair(|it, first| it.change(it.receive(first, 1, 100), 0, 100, Some(100))),
    );
    breaks(FifoOrder, pair(|_, _| {}));
}

#[test]
fn or_until_the_last_attempt_may_be_over() {
    let dies = |attempt, invisible, is_dead| {
        pair(move |it, first| {
            it.change(it.receive(first, attempt, 100), invisible, 100, Some(100));
            if is_dead {
                it.dead(first);
            }
        })
    };
    holds(dies(4, 300, true));
    breaks(FifoOrder, dies(4, 300, false));
    breaks(FifoOrder, dies(3, 300, true));
    breaks(FifoOrder, dies(4, 900, true));
}

#[test]
fn lost_replies_can_use_up_all_attempts() {
    let next_at = |time| {
        move |it: &Story| {
            it.dead(it.step(0, 0));
            it.ack(it.receive(it.step(0, 10), 1, time), time, None);
            it.drain();
        }
    };
    holds(next_at(4000));
    breaks(FifoOrder, next_at(3000));
}

#[test]
fn retention_can_take_the_message_before() {
    holds(pair(|it, _| it.retain_for(400)));
    breaks(FifoOrder, pair(|it, _| it.retain_for(1000)));
}

#[test]
fn a_group_never_goes_backwards() {
    let again = |asked| {
        pair(move |it, first| {
            let delivery = it.receive(first, 1, 100);
            it.change(delivery, 0, 100, None);
            it.ack(delivery, 400, None);
            it.receive_between(first, 2, asked, 700);
        })
    };
    holds(again(300));
    breaks(FifoOrder, again(600));
}

#[test]
fn groups_do_not_wait_for_each_other() {
    holds(|it| {
        it.step(0, 0);
        it.receive(it.step(1, 10), 1, 500);
    });
}

#[test]
fn order_holds_across_queues() {
    breaks(FifoOrder, |it| {
        it.step(0, 0);
        let second = it.sent(it.0.create_step(0, 8), 10);
        it.receive(it.append(second, STEPS, 1), 1, 500);
    });
}

#[test]
fn a_send_without_an_answer_is_ordered_by_its_place_alone() {
    let second_comes_first = |lands_first: bool| {
        move |it: &Story| {
            let unknown = it.sent(it.0.create_step(0, 8), 0);
            it.unanswered(unknown);
            let early = lands_first.then(|| it.append(unknown, STEPS, 0));
            it.ack(it.receive(it.step(0, 10), 1, 500), 500, Some(500));
            it.receive(
                early.unwrap_or_else(|| it.append(unknown, STEPS, 0)),
                1,
                600,
            );
        }
    };
    holds(second_comes_first(false));
    breaks(FifoOrder, second_comes_first(true));
}
