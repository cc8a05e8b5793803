use super::*;
use crate::checker::Promise::{P8, Timers};

impl Story {
    /// Due at 5 s.
    pub(super) fn timer(&self) -> Key {
        self.sent(self.0.create_timer(ms(4000), 8), 1000)
    }

    pub(super) fn recall(&self, key: Key, result: Result<(), Failure>) {
        self.0.recalling(key);
        self.0.recalled(key, result);
    }

    fn fire(&self, key: Key, time: u64) {
        let delivery = self.receive_between(self.append(key, REMINDERS, 0), 1, 0, time);
        self.ack(delivery, time, Some(time));
        self.drain();
    }
}

#[test]
fn a_timer_may_be_late_but_not_early() {
    holds(|it| it.fire(it.timer(), 5000));
    holds(|it| it.fire(it.timer(), 50_000));
    breaks(Timers, |it| it.fire(it.timer(), 4900));
}

#[test]
fn only_a_clock_that_has_jumped_already_excuses_an_early_timer() {
    let jumps_at = |time| {
        move |it: &Story| {
            it.0.facts().clock_jumps.push((at(time), ms(3000)));
            it.fire(it.timer(), 2000);
        }
    };
    holds(jumps_at(1500));
    breaks(Timers, jumps_at(2500));
}

#[test]
fn a_timer_fires_once() {
    let report = breaks(Timers, |it| {
        let key = it.timer();
        it.fire(key, 5000);
        it.append(key, REMINDERS, 1);
    });
    assert_eq!(report.doubled.len(), 1);
}

#[test]
fn a_timer_is_owed_unless_its_send_or_its_recall_leaves_that_open() {
    let silent = |events: fn(&Story, Key)| {
        move |it: &Story| {
            events(it, it.timer());
            it.drain();
        }
    };
    assert_eq!(breaks(Timers, silent(|_, _| {})).lost.len(), 1);
    breaks(
        Timers,
        silent(|it, key| it.recall(key, Err(Failure::Contradicted))),
    );
    holds(silent(|it, key| it.unanswered(key)));
    holds(silent(|it, key| it.recall(key, Err(Failure::Unknown))));
    holds(silent(|it, key| it.recall(key, Ok(()))));
    breaks(
        Timers,
        silent(|it, key| it.recall(key, Err(Failure::NotFound))),
    );
    breaks(Timers, |it| it.0.gave_up(Awaited::Timers, "one waits"));
}

#[test]
fn a_recalled_timer_never_comes() {
    let fires_after = |result| {
        move |it: &Story| {
            let key = it.timer();
            it.recall(key, result);
            it.fire(key, 5000);
        }
    };
    assert_eq!(breaks(Timers, fires_after(Ok(()))).leaked.len(), 1);
    holds(fires_after(Err(Failure::Unknown)));
    holds(fires_after(Err(Failure::Contradicted)));
}

#[test]
fn retention_counts_from_when_a_timer_is_due() {
    let missing_under = |retention| {
        move |it: &Story| {
            it.timer();
            it.retain_for(retention);
            it.drain();
        }
    };
    holds(missing_under(END - 6000));
    breaks(Timers, missing_under(END - 4000));
    breaks(P8, missing_under(END - 4000));
}
