//! The named runs. The workload goes on throughout each, and the checker judges all of it.

mod failover;
mod full_disk;
mod storage;

use std::time::Duration;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::Suite::{Long, Short, Soak};
use super::cluster::Setup;
use super::run::Run;
use super::{soak, volume};
use crate::history::Rules;
use crate::workload::PATIENCE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    Short,
    Long,
    Soak,
}

impl Suite {
    pub fn name(self) -> &'static str {
        match self {
            Short => "short",
            Long => "long",
            Soak => "soak",
        }
    }
}

pub struct Scenario {
    pub name: &'static str,
    pub suite: Suite,
    adjustments: &'static [fn(&mut Setup)],
    pub play: fn(&mut Run) -> LocalBoxFuture<'_, Result<()>>,
}

impl Scenario {
    pub fn setup(&self) -> Setup {
        let mut setup = Setup {
            shards: 1,
            replicas: 3,
            places: 3,
            segment_bytes: 16 << 10,
            volume: volume::Kind::Directory,
            fake_clocks: false,
            rules: Rules::default(),
            patience: PATIENCE,
        };
        self.adjustments
            .iter()
            .for_each(|adjust| adjust(&mut setup));
        setup
    }
}

fn one_replica(setup: &mut Setup) {
    setup.replicas = 1;
}

fn room_for_five(setup: &mut Setup) {
    setup.places = 5;
}

fn two_shards(setup: &mut Setup) {
    setup.shards = 2;
}

/// The scenario decides when it is in force.
fn brief_retention(setup: &mut Setup) {
    setup.rules.retention = Some(Duration::from_secs(3));
}

fn small_disks(setup: &mut Setup) {
    setup.volume = volume::Kind::Small;
    setup.segment_bytes = 1 << 20;
}

fn fragile_disks(setup: &mut Setup) {
    setup.volume = volume::Kind::Fragile;
    setup.segment_bytes = 1 << 20;
}

fn fake_clocks(setup: &mut Setup) {
    setup.fake_clocks = true;
}

/// Under full load, copying a replica takes a while.
fn much_data(setup: &mut Setup) {
    setup.patience *= 4;
    setup.segment_bytes = 8 << 20;
}

macro_rules! scenarios {
    ($($suite:ident $name:literal $play:path, $adjustments:tt;)*) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario {
            name: $name,
            suite: $suite,
            adjustments: &$adjustments,
            play: |run| Box::pin($play(run)),
        }),*];
    };
}

scenarios! {
    Short "election-mid-transaction" failover::election_mid_transaction, [];
    Short "wipe-after-retention" storage::wipe_after_retention, [brief_retention];
    Short "frozen-leader" failover::frozen_leader, [];
    Short "disk-filled-by-file" full_disk::filled_by_file, [small_disks];
    Long "random" failover::random, [two_shards, room_for_five];
    Long "partitions" failover::partitions, [];
    Long "kills" failover::kills, [];
    Long "resize" storage::resize, [one_replica, room_for_five];
    Long "resize-partitioned" storage::resize_partitioned, [room_for_five];
    Long "damaged-state" storage::damaged_state, [brief_retention];
    Long "damaged-log" storage::damaged_log, [];
    Long "kill-in-snapshot" storage::kill_in_snapshot, [brief_retention];
    Long "wiped-voter" storage::wiped_voter, [];
    Long "no-faults" failover::no_faults, [two_shards];
    Long "late-decisions" failover::late_decisions, [];
    Long "new-leader-reads" failover::new_leader_reads, [];
    Long "lost-replies" failover::lost_replies, [];
    Long "vanished-producers" failover::vanished_producers, [];
    Long "failed-sync" storage::failed_sync, [fragile_disks];
    Long "clock-jumps" storage::clock_jumps, [fake_clocks];
    Long "disk-filled-by-file-alone" full_disk::filled_by_file, [small_disks, one_replica];
    Long "disk-filled-by-sends" full_disk::filled_by_sends, [small_disks];
    Long "disk-filled-by-sends-alone" full_disk::filled_by_sends, [small_disks, one_replica];
    Long "disk-freed-by-retention" full_disk::freed_by_retention, [small_disks, brief_retention];
    Soak "soak" soak::soak, [two_shards, room_for_five, much_data];
}
