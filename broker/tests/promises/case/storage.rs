//! Cuts, checkpoints, restarts and crashes.

use halfmq_store::LogOptions;
use halfmq_store::simulated::SimulatedDisk;

use super::{Case, Down, Step};
use crate::checkers::p8_retention;
use crate::coverage::{Coverage, Reached};
use crate::model::{Change, Model};
use crate::node::Node;
use crate::producers::Producers;
use crate::workload::Workload;
use crate::{alarms, disk};

/// About as many changes as a start makes to the disk.
const CHANGES_IN_A_START: u32 = 45;

/// Starts a node, perhaps after some starts that crash.
pub(super) async fn boot(
    disk: &mut SimulatedDisk,
    model: &Model,
    log: LogOptions,
    workload: &mut Workload,
    coverage: &mut Coverage,
) -> Node {
    while workload.one_in(4) {
        disk.fail_after(workload.rng.u32(..CHANGES_IN_A_START));
        let started = Node::start(disk, &model.config, model.now_ms, log).await;
        coverage.note(Reached::CrashInRecovery, started.is_err());
        stop_dead(disk, started.as_ref().ok(), workload).await;
    }
    let newest = disk::segments(disk).pop_last();
    let started = Node::start(disk, &model.config, model.now_ms, log).await;
    let node = started.unwrap_or_else(|halted| panic!("P1: the node cannot recover: {halted}"));
    let was_trimmed = |(path, old): (_, Vec<u8>)| !disk::segments(disk)[&path].starts_with(&old);
    coverage.note(Reached::TornTail, newest.is_some_and(was_trimmed));
    alarms::clear();
    node
}

/// Mostly a power cut. Else a kill, whose unsynced writes stay for a later power cut to take.
async fn stop_dead(disk: &mut SimulatedDisk, node: Option<&Node>, workload: &mut Workload) {
    let after_power_cut = disk.power_cycle(workload.rng.u64(..));
    if let Some(node) = node {
        // This only ends its tasks: the disk takes no more changes.
        let _ = node.replica.stop().await;
    }
    match workload.one_in(4) {
        true => disk.fail_after(u32::MAX),
        false => *disk = after_power_cut,
    }
}

impl Case {
    pub(super) async fn cut(&mut self) -> Step {
        if self.node.shard.cut().await.is_err() {
            self.worlds.unanswered(&Change::Cut);
            return Err(Down);
        }
        self.worlds.branch(|_| vec![vec![Change::Cut]]);
        self.audit().await;
        Ok(())
    }

    pub(super) async fn checkpoint(&mut self) -> Step {
        let (segments, side) = (disk::segments(&self.disk), disk::side_files(&self.disk));
        let done = self.node.replica.checkpoint().await;
        let (segments_now, side_now) = (disk::segments(&self.disk), disk::side_files(&self.disk));
        let lacks =
            |files: &disk::Files, of: &disk::Files| of.keys().any(|p| !files.contains_key(p));
        let (deleted, saved) = (lacks(&segments_now, &segments), lacks(&side, &side_now));
        let coverage = &mut self.coverage;
        coverage.note(Reached::SegmentDeleted, deleted);
        coverage.note(Reached::SideFileWritten, saved);
        coverage.note(Reached::SideFileDeleted, lacks(&side_now, &side));
        coverage.note(Reached::CrashInCheckpoint, done.is_err());
        coverage.note(
            Reached::CrashInReclaiming,
            done.is_err() && (deleted || saved),
        );
        self.archive.extend(segments);
        done.map_err(|halted| {
            self.note(format!("  {halted}"));
            Down
        })?;

        (self.sealed_ms).retain(|path, _| segments_now.contains_key(path));
        let sealed_ms = &self.sealed_ms;
        self.worlds.require(|model| {
            Vec::from_iter(p8_retention::old_segments_are_deleted(model, sealed_ms).err())
        });
        Ok(())
    }

    pub(super) async fn restart(&mut self) {
        self.node.replica.stop().await.unwrap();
        self.coverage.note(Reached::CleanRestart, true);
        self.reopen().await;
    }

    pub(super) async fn crash(&mut self) {
        stop_dead(&mut self.disk, Some(&self.node), &mut self.workload).await;
        self.failing = false;
        // A power cut can undo the sealing of the last segment.
        let sealed = disk::sealed_segments(&self.disk);
        self.sealed_ms.retain(|path, _| sealed.contains(path));

        let size = |model: &Model| (model.transactions.len(), model.retained().count());
        let sizes = Vec::from_iter(self.worlds.all().iter().map(size));
        self.reopen().await;
        let (size, coverage) = (size(self.worlds.any()), &mut self.coverage);
        // The first world is the one in which nothing happened that went unanswered.
        let was_open = sizes.iter().any(|other| *other != sizes[0]);
        coverage.note(Reached::UnansweredHappened, size != sizes[0]);
        coverage.note(
            Reached::UnansweredDidNotHappen,
            was_open && size == sizes[0],
        );
    }

    async fn reopen(&mut self) {
        let outage_ms = self.workload.pick(&[0, 0, 300, 20_000, 3_600_000]);
        self.pass(outage_ms);
        self.worlds.update(Model::restart);
        self.producers = Producers::default();
        let (model, log) = (self.worlds.any(), self.log_options);
        let (workload, coverage) = (&mut self.workload, &mut self.coverage);
        self.node = boot(&mut self.disk, model, log, workload, coverage).await;
        self.audit().await;
        for _ in 0..self.workload.rng.u8(..5) {
            self.connect();
        }
    }
}
