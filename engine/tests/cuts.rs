//! What a cut counts as unread, and how far it frees the log.

use std::ops::Range;

use halfmq_engine::*;

const TOPIC: TopicId = TopicId(1);
const GROUPS: [GroupId; 3] = [GroupId(2), GroupId(3), GroupId(4)];

/// Has a topic of two queues, and three groups. Log time is the entry's index.
struct Shard {
    engine: Engine<MemoryKv>,
    index: u64,
}

impl Shard {
    fn new() -> Self {
        let engine = Engine::open(MemoryKv::default()).unwrap();
        let mut shard = Self { engine, index: 0 };
        shard.apply(Command::CreateTopic {
            name: "orders".into(),
            kind: TopicKind::Any,
            queues: 2,
            update: false,
        });
        for name in ["a", "b", "c"] {
            shard.apply(Command::CreateGroup {
                name: name.into(),
                settings: Default::default(),
                update: false,
            });
        }
        shard
    }

    fn apply(&mut self, command: Command) {
        self.index += 1;
        let replies = self.engine.apply(self.index, self.index, [command]);
        replies.unwrap().remove(0).unwrap();
    }

    fn send(&mut self, queue: u16, count: u64) {
        let envelope = Envelope {
            topic: TOPIC,
            queue,
            ..Envelope::default()
        };
        for _ in 0..count {
            let request = None;
            self.apply(Command::Send { envelope, request });
        }
    }

    /// The group finishes with these offsets, and leaves those between them unfinished.
    fn ack(&mut self, group: GroupId, queue: u16, offsets: &[Range<u64>]) {
        let subscription = Subscription {
            topic: TOPIC,
            group,
        };
        self.apply(Command::Subscribe { subscription });
        self.apply(Command::Deliver(DeliverCommand {
            subscription,
            epoch: self.engine.progress(subscription).unwrap().epoch,
            queue,
            cursor: offsets.last().map_or(0, |last| last.end),
            skipped: offsets.to_vec(),
            dropped: Vec::new(),
            leased: Vec::new(),
        }));
    }

    /// Returns how many commands it took.
    fn cut(&mut self, before_ms: u64) -> usize {
        let mut cuts = 0;
        while self.engine.needs_cut(before_ms).unwrap() {
            self.apply(Command::Cut { before_ms });
            cuts += 1;
        }
        cuts
    }

    fn unread(&self) -> Vec<(GroupId, u64)> {
        let readers = self.engine.topic(TOPIC).unwrap().readers.iter();
        readers.map(|it| (it.group, it.expired_unread)).collect()
    }

    fn unread_in_events(&mut self) -> u64 {
        let count = |event| match event {
            Event::ExpiredUnread(_, _, messages) => messages,
            _ => 0,
        };
        self.engine.take_events().into_iter().map(count).sum()
    }
}

#[test]
fn each_reader_is_charged_once_for_what_it_had_not_acknowledged() {
    let [partial, idle, late] = GROUPS;
    let mut shard = Shard::new();
    shard.send(0, 10);
    shard.send(1, 5);
    let first_part_ms = shard.index + 1;
    shard.send(0, 10);
    shard.ack(partial, 0, &[0..2, 4..6, 8..13]);
    shard.ack(idle, 0, &[]);

    shard.cut(first_part_ms);
    assert_eq!(shard.unread(), [(partial, 4 + 5), (idle, 15)]);
    assert_eq!(shard.unread_in_events(), 24);

    shard.engine = Engine::open(shard.engine.flush().clone()).unwrap();
    shard.ack(late, 1, &[]);
    shard.ack(partial, 1, &[]);
    shard.cut(shard.index);
    assert_eq!(shard.unread(), [(partial, 9 + 7), (idle, 25), (late, 10)]);
}

#[test]
fn a_backlog_that_takes_several_cuts_is_counted_whole() {
    let mut shard = Shard::new();
    shard.ack(GROUPS[0], 1, &[]);
    shard.send(0, 70_000);
    assert!(shard.cut(shard.index + 1) > 1);
    assert_eq!(shard.unread(), [(GROUPS[0], 70_000)]);
}

#[test]
fn deleting_a_topic_counts_nothing() {
    let mut shard = Shard::new();
    shard.ack(GROUPS[0], 0, &[]);
    shard.send(0, 10);
    shard.apply(Command::DeleteTopic { topic: TOPIC });
    assert!(shard.cut(shard.index) > 0);
    assert_eq!(shard.unread_in_events(), 0);
}

#[test]
fn a_mark_lets_a_cut_free_the_log_exactly_up_to_it() {
    let mut shard = Shard::new();
    shard.send(0, 10);
    let kept = shard.index + 1;
    shard.send(0, 7);
    let mark = Command::Mark {
        time_ms: kept - 1,
        index: kept,
    };
    shard.apply(mark);
    shard.cut(kept);
    assert_eq!(shard.engine.floor(), Locator::new(kept, 0));
    assert_eq!(shard.engine.topic(TOPIC).unwrap().messages(), 7);
}

#[test]
fn a_mark_behind_an_earlier_cut_takes_effect_at_the_next() {
    let mut shard = Shard::new();
    shard.send(0, 20);
    shard.cut(15);
    assert_eq!(shard.engine.floor(), Locator(0));
    shard.apply(Command::Mark {
        time_ms: 9,
        index: 10,
    });
    shard.cut(shard.engine.cut_ms() + 1);
    assert_eq!(shard.engine.floor(), Locator::new(10, 0));
}
