//! A shard takes over other shards' topics, but not one that was deleted.

use halfmq_engine::*;

struct Shard {
    engine: Engine<MemoryKv>,
    index: u64,
}

impl Shard {
    fn new() -> Self {
        let engine = Engine::open(MemoryKv::default()).unwrap();
        Self { engine, index: 0 }
    }

    /// Log time is the entry's index.
    fn apply(&mut self, command: Command) -> Reply {
        self.index += 1;
        let replies = self.engine.apply(self.index, self.index, [command]);
        replies.unwrap().remove(0)
    }

    fn adopt(&mut self, name: &str, queues: u16, created_ms: u64) -> Reply {
        self.apply(Command::AdoptTopic {
            name: name.into(),
            kind: TopicKind::Transaction,
            queues,
            created_ms,
        })
    }

    fn bar(&mut self, name: &str, through_ms: u64) {
        let name = name.into();
        self.apply(Command::BarTopic { name, through_ms }).unwrap();
    }

    fn restart(&mut self) {
        self.engine = Engine::open(self.engine.flush().clone()).unwrap();
    }
}

#[test]
fn a_copy_has_the_settings_of_its_original_and_changes_no_existing_topic() {
    let mut shard = Shard::new();
    assert_eq!(shard.adopt("t", 7, 500), shard.adopt("t", 9, 600));
    let topic = shard.engine.topic_named("t").unwrap();
    assert_eq!(
        (topic.kind, topic.queues.len(), topic.created_ms),
        (TopicKind::Transaction, 7, 500)
    );
}

#[test]
fn a_deleted_topic_is_refused_and_its_successor_is_not() {
    let mut shard = Shard::new();
    shard.bar("t", 500);
    shard.bar("t", 100);
    shard.restart();
    assert_eq!(shard.adopt("t", 1, 500), Err(Refusal::UnknownTopic));
    assert!(shard.engine.topic_named("t").is_none());
    assert!(shard.adopt("t", 1, 501).is_ok());
}

#[test]
fn a_topic_created_again_is_later_even_on_a_slow_clock() {
    let mut shard = Shard::new();
    shard.bar("t", 500);
    let created = shard.apply(Command::CreateTopic {
        name: "t".into(),
        kind: TopicKind::Any,
        queues: 1,
        update: false,
    });
    created.unwrap();
    assert_eq!(shard.engine.topic_named("t").unwrap().created_ms, 501);
}

#[test]
fn a_shard_takes_topics_up_to_its_limit_and_keeps_them_over_a_restart() {
    let mut shard = Shard::new();
    for number in 0..MAX_TOPICS {
        shard.adopt(&number.to_string(), 1, 500).unwrap();
    }
    shard.restart();
    assert_eq!(shard.engine.topics().count(), 16_384);
    let (what, limit) = ("topics", MAX_TOPICS);
    let refusal = shard.adopt("more", 1, 500);
    assert_eq!(refusal, Err(Refusal::Limit { what, limit }));
}

#[test]
fn the_oldest_bar_makes_room() {
    let mut shard = Shard::new();
    for number in (0..=MAX_TOPICS + MAX_GROUPS).rev() {
        shard.bar(&number.to_string(), 500);
    }
    shard.restart();
    let is_barred = |number: usize| shard.engine.is_barred(&number.to_string(), 500);
    assert!(!is_barred(MAX_TOPICS + MAX_GROUPS));
    assert!((0..MAX_TOPICS + MAX_GROUPS).all(is_barred));
}
