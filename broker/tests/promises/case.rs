//! One case: each operation is played on the shard and on the model, and the two are compared.

mod calls;
mod checks;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use halfmq_protocol::admin::{Decider, SettleAction, TransactionState as State};
use halfmq_store::LogOptions;
use halfmq_store::simulated::SimulatedDisk;

use crate::checkers::{self, Verdict, p8_retention};
use crate::coverage::{Coverage, Reached};
use crate::disk::{self, Files};
use crate::model::{EXPIRY_STEP_MS, Model, Serial, Transaction};
use crate::node::Node;
use crate::policy::{millis, random_config};
use crate::producers::Producers;
use crate::snapshot::{Ids, Snapshot};
use crate::workload::{Call, Op, Workload};
use crate::worlds::Worlds;

const STEPS: usize = 100;
const START_MS: u64 = 1_800_000_000_000;

/// The disk has failed, and the node serves nothing until the crash that follows.
struct Down;

type Step = Result<(), Down>;

/// What a case has done. It is printed, with the seed, if the case panics.
pub struct Trace {
    seed: u64,
    lines: Vec<String>,
}

impl Trace {
    pub fn new(seed: u64) -> Self {
        let lines = Vec::new();
        Self { seed, lines }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.lines.join("\n"));
            eprintln!("Play this case again with HALFMQ_TEST_SEED={}", self.seed);
        }
    }
}

pub struct Case {
    pub node: Node,
    pub disk: SimulatedDisk,
    /// Every segment as it was last seen, including those that retention has deleted.
    pub archive: Files,
    pub log_options: LogOptions,
    pub workload: Workload,
    worlds: Worlds,
    producers: Producers,
    ids: Ids,
    /// The disk is about to fail, so a request may get no answer.
    failing: bool,
    sealed_ms: BTreeMap<PathBuf, u64>,
    /// Forwarded sends that have been made, and those of them that got no answer.
    forwarded: BTreeSet<Serial>,
    unanswered: BTreeSet<Serial>,
    coverage: Coverage,
    trace: Trace,
}

impl Case {
    pub async fn start(seed: u64, trace: Trace) -> Self {
        let mut workload = Workload::new(seed);
        let model = Model::new(START_MS, Rc::new(random_config(&mut workload.rng)));
        let segment_bytes = workload.pick(&[200, 1000, 4000, 1 << 20]);
        let log_options = LogOptions { segment_bytes };
        let (mut disk, mut coverage) = (SimulatedDisk::default(), Coverage::default());
        let node = storage::boot(&mut disk, &model, log_options, &mut workload, &mut coverage);
        let node = node.await;
        node.create_topics_and_groups().await;
        let mut case = Self {
            node,
            disk,
            archive: Files::new(),
            log_options,
            workload,
            worlds: Worlds::new(model),
            producers: Producers::default(),
            ids: Ids::default(),
            failing: false,
            sealed_ms: BTreeMap::new(),
            forwarded: BTreeSet::new(),
            unanswered: BTreeSet::new(),
            coverage,
            trace,
        };
        case.play([Op::Connect, Op::Connect]).await;
        case
    }

    pub async fn play_randomly(&mut self, allowed: impl Fn(&Op) -> bool) {
        for _ in 0..STEPS {
            let ops = self.workload.next(self.worlds.any());
            self.play(ops.into_iter().filter(&allowed)).await;
        }
        self.play([Op::Audit]).await;
    }

    pub async fn flood(&mut self, halves: usize) {
        let ops = self.workload.flood(self.worlds.any(), halves);
        self.play(ops).await;
    }

    /// Lets the unsettled halves outlive their segments, delivers them all, and lets that expire.
    pub async fn wind_down(&mut self) {
        let retention_ms = millis(self.worlds.any().config.retention);
        let expire = [
            Op::Pass(retention_ms + EXPIRY_STEP_MS),
            Op::Cut,
            Op::Checkpoint,
        ];
        // The first time seals the last segment, and the second deletes it.
        let expire_all = [expire.clone(), expire].concat();
        self.play(expire_all.clone()).await;

        let unsettled = self.worlds.any().transactions.clone();
        let (conflicted, undecided): (Vec<_>, Vec<_>) =
            (unsettled.iter()).partition(|t| t.state == State::Conflicted);
        let commit = |t: &&Transaction| Call::Settle(t.serial(), SettleAction::Commit);
        self.play([Op::Calls(undecided.iter().map(commit).collect())])
            .await;
        for t in conflicted {
            let republish = Call::Settle(t.serial(), SettleAction::Republish);
            self.play([Op::Calls(vec![republish])]).await;
        }
        self.play([Op::Pass(retention_ms), Op::Cut, Op::Checkpoint, Op::Audit])
            .await;

        self.play(expire_all).await;
        self.insist(p8_retention::no_body_is_left(&disk::all_files(&self.disk)));
    }

    pub async fn finish(self) -> Coverage {
        self.node.replica.stop().await.unwrap();
        self.coverage
    }

    async fn play(&mut self, ops: impl IntoIterator<Item = Op>) {
        let mut down = false;
        for op in ops {
            if down && op != Op::Crash {
                continue;
            }
            if !matches!(op, Op::Calls(_)) {
                self.note(format!("{op:?}"));
            }
            down = self.step(op).await.is_err();
            assert!(self.failing || !down, "the node failed on a sound disk");
            let now_ms = self.now_ms();
            for path in disk::sealed_segments(&self.disk) {
                self.sealed_ms.entry(path).or_insert(now_ms);
            }
        }
    }

    async fn step(&mut self, op: Op) -> Step {
        match op {
            Op::Calls(calls) => self.call(calls).await?,
            Op::Pass(ms) => self.pass(ms),
            Op::EditConfig => self.edit_config(),
            Op::Connect => self.connect(),
            Op::Leave => self.leave(),
            Op::LoseGateway => self.lose_gateway(),
            Op::CheckRound => self.check_round().await?,
            Op::Receipts => self.send_receipts().await?,
            Op::AnswerChecks => self.answer_checks().await?,
            Op::Consume => self.consume().await?,
            Op::Cut => self.cut().await?,
            Op::Checkpoint => self.checkpoint().await?,
            Op::Restart => self.restart().await,
            Op::FailAfter(changes) => {
                self.failing = true;
                self.disk.fail_after(changes);
            }
            Op::Crash => self.crash().await,
            Op::Audit => self.audit().await,
        }
        Ok(())
    }

    fn pass(&mut self, ms: u64) {
        self.worlds.update(|model| model.now_ms += ms);
        self.node.replica.clock().advance_to(self.now_ms());
    }

    fn edit_config(&mut self) {
        let config = Rc::new(random_config(&mut self.workload.rng));
        config.validate().unwrap();
        self.note(format!("  {:?}", config.transaction_check));
        self.note(format!("  retention {:?}", config.retention));
        self.node.config.apply(&config);
        self.worlds.update(|model| model.config = config.clone());
    }

    async fn audit(&mut self) {
        let many = self.worlds.any().transactions.len();
        let page_size = self.workload.pick(&[1, 3, 1000]).max(many / 20);
        let filtered = self.workload.one_in(3);
        let seen = Snapshot::take(&self.node, &mut self.ids, page_size, filtered).await;
        self.worlds.require(|model| {
            model.keep_expendable(|serial| seen.transactions.contains_key(&serial));
            model.settle_lost_receive(&seen.receivable);
            checkers::state(model, &seen)
        });

        let (model, coverage) = (self.worlds.any(), &mut self.coverage);
        for shown in seen.transactions.values() {
            let (state, decider) = (shown.state(), shown.decider());
            coverage.note(Reached::Parked, state == State::Parked);
            coverage.note(Reached::Conflicted, state == State::Conflicted);
            coverage.note(Reached::Discarded, decider == Decider::Discard);
            coverage.note(Reached::Expired, decider == Decider::Expiry);
            coverage.note(Reached::DecidedByCheck, decider == Decider::Check);
            coverage.note(Reached::Republished, shown.republished);
            let is_late = state == State::Committed && shown.stored_ms < model.cut_ms;
            coverage.note(Reached::CommittedAfterItsRetention, is_late);
        }
        let any_expired = model.queues.iter().flatten().any(|q| q.expired > 0);
        coverage.note(Reached::MessageExpired, any_expired);
        coverage.note(Reached::ListingPaged, !filtered && seen.pages.len() > 1);
    }

    fn now_ms(&self) -> u64 {
        self.worlds.any().now_ms
    }

    fn note(&mut self, line: String) {
        let ms = self.now_ms() - START_MS;
        self.trace.lines.push(format!("{ms:>12} {line}"));
    }

    /// For a verdict that is the same in every world.
    fn insist(&self, verdict: Verdict) {
        verdict.unwrap_or_else(|broken| panic!("\n{broken}\n"));
    }
}
