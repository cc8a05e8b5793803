//! Histories for the checks of delivery, written event by event. Times are in milliseconds.

mod fifo;
mod retries;
mod timers;

use std::time::Duration;

use super::{Promise, Report, check, coverage};
use crate::history::*;

const END: u64 = 60_000;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn at(count: u64) -> Time {
    Time::after_start(ms(count))
}

/// One replica, read back at [`END`].
struct Story(History);

impl Story {
    fn new() -> Self {
        let history = History::new(Rules::default());
        history.read_back(ReadBack {
            replica: 0,
            begun: at(END),
            finished: at(END),
            copies: Vec::new(),
            listing: Vec::new(),
            lookups: Vec::new(),
            gauges: Gauges::default(),
        });
        Self(history)
    }

    /// A send that is answered at once.
    fn sent(&self, key: Key, time: u64) -> Key {
        self.0.facts().messages[key.0 as usize].sends = Attempts {
            begun: Some(at(time)),
            ok: Some(at(time)),
            contradicted: None,
            possible: 1,
        };
        key
    }

    fn unanswered(&self, key: Key) {
        self.0.facts().messages[key.0 as usize].sends.ok = None;
    }

    /// Puts a message at the end of a queue.
    fn append(&self, key: Key, topic: u8, queue: u16) -> Copy {
        let copies = &mut self.0.facts().read_backs[0].copies;
        let ahead = copies.iter().map(|it| (it.place.topic, it.place.queue));
        let place = Place {
            topic,
            shard: 0,
            queue,
            offset: ahead.filter(|it| *it == (topic, queue)).count() as u32,
        };
        let intact = true;
        copies.push(Copy { place, key, intact });
        copies.sort();
        Copy { place, key, intact }
    }

    fn job(&self) -> Copy {
        self.append(self.sent(self.0.create(JOBS, false, 8), 0), JOBS, 0)
    }

    fn step(&self, message_group: u16, time: u64) -> Copy {
        let key = self.sent(self.0.create_step(message_group, 8), time);
        self.append(key, STEPS, 0)
    }

    fn dead(&self, copy: Copy) {
        let origin = copy.place.topic;
        let topic = (0..).find(|&it| it != origin && origin_of(it) == origin);
        self.append(copy.key, topic.unwrap(), 0);
    }

    fn receive_between(&self, copy: Copy, attempt: u16, asked: u64, time: u64) -> Delivery {
        let delivery = Delivery {
            group: group_of(copy.place.topic).unwrap(),
            copy,
            attempt,
            asked: at(asked),
            at: at(time),
        };
        self.0.facts().deliveries.push(delivery);
        delivery
    }

    fn receive(&self, copy: Copy, attempt: u16, time: u64) -> Delivery {
        self.receive_between(copy, attempt, time, time)
    }

    fn ack(&self, delivery: Delivery, begun: u64, ok: Option<u64>) {
        let ack = |time| Ack {
            group: delivery.group,
            place: delivery.copy.place,
            at: at(time),
        };
        self.0.facts().acks_begun.push(ack(begun));
        self.0.facts().acks.extend(ok.map(ack));
    }

    fn change(&self, delivery: Delivery, invisible: u64, begun: u64, ok: Option<u64>) {
        let change = Change {
            invisible: ms(invisible),
            begun: at(begun),
            ok: ok.map(at),
        };
        self.0.facts().changes.insert(delivery.lease(), change);
    }

    fn drain(&self) {
        self.0.facts().drained_groups = vec![LIVE, ORDERED, PICKY];
    }

    fn retain_for(&self, time: u64) {
        self.0.facts().rules.retention = Some(ms(time));
    }
}

fn told(events: impl FnOnce(&Story)) -> Report {
    let story = Story::new();
    events(&story);
    check(&story.0)
}

#[track_caller]
fn breaks(promise: Promise, events: impl FnOnce(&Story)) -> Report {
    let report = told(events);
    assert!(report.broken().contains(&promise), "{report}");
    report
}

#[track_caller]
fn holds(events: impl FnOnce(&Story)) {
    let report = told(events);
    assert!(report.holds(), "{report}");
}

#[test]
fn coverage_needs_every_path_on_messages_that_retention_cannot_excuse() {
    let story = Story::new();
    let missing = || coverage::missing(&story.0.facts(), at(END)).len();
    let mut left = missing();
    let mut covers = |paths| {
        left -= paths;
        assert_eq!(missing(), left);
    };
    let (first, second, job) = (story.step(0, 0), story.step(0, 20), story.job());
    story.receive(first, 1, 30);
    covers(0);
    let retry = story.receive(first, 2, 1100);
    covers(2);
    story.change(retry, 1500, 1100, Some(1100));
    let retry = story.receive(first, 3, 2600);
    covers(1);
    story.ack(retry, 2600, Some(2600));
    covers(1);
    for (copy, last) in [(second, 4), (job, 3)] {
        story.change(story.receive(copy, last, 9000), 0, 9000, None);
        covers(1);
    }
    story.0.facts().queues_grown.push(at(30));
    covers(0);
    story.0.facts().queues_grown.push(at(10));
    covers(1);
    let (fired, recalled) = (story.timer(), story.timer());
    story.receive(story.append(fired, REMINDERS, 0), 1, 5000);
    covers(1);
    for (key, result) in [(fired, Err(Failure::Contradicted)), (recalled, Ok(()))] {
        story.recall(key, result);
        covers(1);
    }
    assert_eq!(missing(), 0);
    story.retain_for(1000);
    assert_eq!(missing(), 7);
}
