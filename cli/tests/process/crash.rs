//! SIGKILL under load, against a model of what the broker acknowledged.
//!
//! `HALFMQ_TEST_SEED` repeats a run's choices, though not its thread timing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::future::join_all;
use halfmq::client::{self, Client, Consumer, Draft, Error, MAX_BATCH, Session};
use halfmq_protocol::rocketmq::TransactionResolution;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

const KILLS: u32 = 20;
const PRODUCERS: usize = 16;

/// What the application's own database says.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Local {
    /// No transaction: the message is a normal one.
    Normal,
    /// The half is on its way.
    NotBegun,
    Committed,
    RolledBack,
    /// It never ends, so every check is answered "unknown".
    Open,
}

struct Record {
    local: Local,
    body: Vec<u8>,
    send_acknowledged: bool,
    /// The life of the broker in which it acknowledged the decision, and the consumer's ack.
    decided_in: Option<u32>,
    consumed_in: Option<u32>,
}

impl Local {
    fn resolution(self) -> TransactionResolution {
        match self {
            Self::Committed => Commit,
            Self::RolledBack => Rollback,
            Self::Normal | Self::NotBegun | Self::Open => Unknown,
        }
    }

    fn may_be_seen(self) -> bool {
        matches!(self, Self::Normal | Self::Committed)
    }
}

#[derive(Default)]
struct Model {
    /// By message id.
    records: HashMap<String, Record>,
    sends_acknowledged: usize,
    settled_by_checks: usize,
}

impl Model {
    fn record(&mut self, message_id: &str) -> &mut Record {
        let record = self.records.get_mut(message_id);
        record.unwrap_or_else(|| panic!("the broker made up message {message_id}"))
    }

    fn ids_where(&self, holds: impl Fn(&Record) -> bool) -> HashSet<String> {
        let matching = self.records.iter().filter(|(_, record)| holds(record));
        matching.map(|(id, _)| id.clone()).collect()
    }
}

/// The clients of one broker process. Each works until the process dies under it.
struct Life<'a> {
    number: u32,
    client: Client,
    model: &'a Mutex<Model>,
}

impl Life<'_> {
    async fn produce(&self, mut rng: fastrand::Rng) -> client::Result<()> {
        loop {
            let local = match rng.u32(..100) {
                ..60 => Local::Committed,
                60..85 => Local::RolledBack,
                85..99 => Local::Normal,
                _ => Local::Open,
            };
            let mut body = vec![0; rng.usize(1..4096)];
            rng.fill(&mut body);
            let leaves_it_to_a_check = rng.u32(..10) == 0;
            self.transact(local, body, leaves_it_to_a_check).await?;
        }
    }

    async fn transact(&self, local: Local, body: Vec<u8>, silent: bool) -> client::Result<()> {
        let is_half = local != Local::Normal;
        let draft = Draft {
            is_half,
            ..Draft::normal(TOPIC, body.clone())
        };
        let id = draft.message_id.clone();
        let record = Record {
            local: if is_half { Local::NotBegun } else { local },
            body,
            send_acknowledged: false,
            decided_in: None,
            consumed_in: None,
        };
        self.model.lock().records.insert(id.clone(), record);

        let sent = self.client.send(draft).await;
        {
            let mut model = self.model.lock();
            model.sends_acknowledged += usize::from(sent.is_ok());
            let record = model.record(&id);
            record.send_acknowledged = sent.is_ok();
            // An application does not run its transaction when the half fails.
            let abandoned = is_half && sent.is_err();
            record.local = if abandoned { Local::RolledBack } else { local };
        }
        let half = sent?;
        if local.resolution() != Unknown && !silent {
            self.client.decide(&half, local.resolution()).await?;
            self.model.lock().record(&id).decided_in = Some(self.number);
        }
        Ok(())
    }

    async fn answer_checks(&self, mut session: Session) -> client::Result<()> {
        loop {
            let check = session.next_check().await?;
            let id = &check.half.message_id;
            let resolution = {
                let mut model = self.model.lock();
                let record = model.record(id);
                // Answering again would repair the loss, and so hide it.
                let forgotten = record.decided_in.is_some_and(|life| life < self.number);
                assert!(!forgotten, "the acknowledged decision on {id} was lost");
                assert_eq!(check.message.body, record.body);
                record.local.resolution()
            };
            self.client.answer(&check, resolution).await?;
            if resolution != Unknown {
                let mut model = self.model.lock();
                let earlier = model.record(id).decided_in.replace(self.number);
                model.settled_by_checks += usize::from(earlier.is_none());
            }
        }
    }

    async fn consume(&self, mut consumer: Consumer) -> client::Result<()> {
        loop {
            let batch = consumer.receive(MAX_BATCH, DEADLINE).await?;
            for delivery in &batch {
                let mut model = self.model.lock();
                let id = &delivery.message_id;
                let record = model.record(id);
                assert!(record.local.may_be_seen(), "{id} is {:?}", record.local);
                assert_eq!(record.consumed_in, None, "the ack of {id} was lost");
            }
            consumer.ack(&batch).await?;
            for delivery in &batch {
                self.model.lock().record(&delivery.message_id).consumed_in = Some(self.number);
            }
        }
    }

    async fn end_under_load(&self, node: &mut Node, rng: &mut fastrand::Rng) {
        let session = producer(&self.client).await;
        let live = consumer(&node.client().await, "live").await;
        let producers = join_all((0..PRODUCERS).map(|_| self.produce(rng.fork())));
        // The broker checkpoints every 2 s, so a third of the kills fall near or after a checkpoint.
        let range_ms = if self.number % 3 == 1 {
            1800..3000
        } else {
            0..1000
        };
        let lifetime = Duration::from_millis(rng.u64(range_ms));
        let before = self.model.lock().sends_acknowledged;
        let killer = async {
            let flows = async || self.model.lock().sends_acknowledged > before;
            eventually("the load to flow", flows).await;
            sleep(lifetime).await;
            node.kill();
        };
        let (mut ends, checker, consumer, ()) = tokio::join!(
            producers,
            self.answer_checks(session),
            self.consume(live),
            killer
        );
        ends.extend([checker, consumer]);
        for end in ends {
            assert!(
                matches!(end, Err(Error::NoAnswer { .. })),
                "only the kill may stop a client: {end:?}"
            );
        }
    }
}

#[tokio::test]
async fn twenty_kills_lose_double_and_leak_nothing() {
    let seed =
        std::env::var("HALFMQ_TEST_SEED").map_or(fastrand::u64(..), |it| it.parse().unwrap());
    println!("HALFMQ_TEST_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let checks = json!({"timeout": "300ms", "interval": "2s", "maxChecks": 1000});
    let (mut node, _) = Node::standalone(json!({"transactionCheck": checks})).await;
    let model = &Mutex::new(Model::default());

    for number in 0..KILLS {
        let client = node.client().await;
        let life = Life {
            number,
            client,
            model,
        };
        life.end_under_load(&mut node, &mut rng).await;
        if number % 4 == 3 {
            // And once more, while it recovers.
            node.spawn();
            sleep(Duration::from_millis(rng.u64(..200))).await;
            node.kill();
        }
        node.start().await;
    }

    let last = Life {
        number: KILLS,
        client: node.client().await,
        model,
    };
    let client = &last.client;
    let open = model.lock().ids_where(|it| it.local == Local::Open);
    let only_open_ones_remain = async || {
        let listing = admin::transactions(client).await;
        listing.iter().all(|it| open.contains(&it.message_id))
    };
    tokio::select! {
        end = last.answer_checks(producer(client).await) => panic!("the checker stopped: {end:?}"),
        () = eventually("checks to settle the rest", only_open_ones_remain) => {}
    }

    let deliveries = drain(&mut consumer(client, "audit").await).await;
    let [pending, parked, conflicted] = promises::gauges_match_the_listing(&[&node], client).await;
    let committed_total = node.outcomes("committed").await;
    let model = model.lock();
    let owed = model.ids_where(|it| it.local.may_be_seen() && it.send_acknowledged);
    let allowed = model.ids_where(|it| it.local.may_be_seen());
    promises::nothing_is_lost(&deliveries, &owed);
    promises::nothing_is_leaked(&deliveries, |id| allowed.contains(id));
    promises::nothing_is_doubled(&deliveries);
    promises::offsets_are_dense(&deliveries);
    for delivery in &deliveries {
        assert_eq!(delivery.body, model.records[&delivery.message_id].body);
    }
    let committed = model.ids_where(|it| it.local == Local::Committed);
    assert_eq!(committed_total, committed.len() as u64);
    assert_eq!([pending, parked, conflicted], [open.len() as u64, 0, 0]);

    let cut_short = model.records.len() - model.sends_acknowledged;
    let consumed = model.ids_where(|it| it.consumed_in.is_some()).len();
    println!(
        "{} sends acknowledged, {cut_short} cut short, {} settled by checks, {consumed} consumed live",
        model.sends_acknowledged, model.settled_by_checks
    );
    assert!(cut_short > 0 && model.settled_by_checks > 0 && consumed > 0);
}
