//! The replicas of one shard, and what can be done to their machines.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use halfmq_protocol::replica::request;
use halfmq_store::simulated::SimulatedDisk;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::network::address;
use super::process::Alarms;
use super::{
    Content, Contents, Fate, Message, Network, PATIENCE, Process, Rule, eventually, until,
};
use crate::{Halted, Leader, Replica, ReplicaOptions};

pub(super) const PLACES: Range<u32> = 0..5;

/// Dropping it ends its replicas, and fails the test if one of them has panicked, or if two
/// different entries were ever sent under one log id.
pub struct Cluster {
    pub network: Network,
    options: Mutex<ReplicaOptions>,
    random: Mutex<fastrand::Rng>,
    disks: Mutex<Vec<SimulatedDisk>>,
    alarms: Alarms,
    _one_entry_per_id: Rule,
}

fn one_entry_per_id(network: &Network, alarms: Alarms) -> Rule {
    let mut seen = HashMap::new();
    network.rule(move |message| {
        let entries = match message.content {
            Content::Request(request::Kind::Append(append)) => &append.entries[..],
            Content::Request(request::Kind::Snapshot(part)) => &part.entries[..],
            _ => &[],
        };
        for entry in entries {
            if seen.entry(entry.id).or_insert_with(|| entry.clone()) != entry {
                alarms
                    .lock()
                    .push(format!("two entries have the id {:?}", entry.id));
            }
        }
        Fate::Pass
    })
}

impl Cluster {
    /// Five empty disks, on which nothing runs yet. Each replica gets its own place, address and
    /// transport in place of those in `options`. The calling runtime carries the messages.
    pub fn new(seed: u64, options: ReplicaOptions) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (network, alarms) = (Network::new(random.u64(..)), Alarms::default());
        Self {
            _one_entry_per_id: one_entry_per_id(&network, alarms.clone()),
            network,
            options: Mutex::new(options),
            random: Mutex::new(random),
            disks: Mutex::new(PLACES.map(|_| SimulatedDisk::default()).collect()),
            alarms,
        }
    }

    pub fn lease(&self) -> Duration {
        self.options.lock().lease()
    }

    /// How many replicas the shard should have.
    pub fn replicas(&self) -> u32 {
        self.options.lock().replicas
    }

    /// Tells those that run, and those that start later.
    pub fn set_replicas(&self, replicas: u32) {
        self.options.lock().replicas = replicas;
        for place in self.running() {
            self.replica(place).set_replicas(replicas);
        }
    }

    pub async fn start(&self, place: u32) -> Result<Process, Halted> {
        assert!(self.process(place).is_none(), "replica {place} runs");
        let options = ReplicaOptions {
            replica: place,
            address: address(place),
            transport: Some(self.network.transport(place)),
            ..self.options.lock().clone()
        };
        let (seed, lease) = (self.random.lock().u64(..), options.lease());
        let process = Process::start(&self.disk(place), options, seed, self.alarms.clone()).await?;
        self.network.attach(place, process.clone());
        // This is what the nameservers do.
        let (replica, network) = (process.replica.clone(), self.network.clone());
        process.runtime.spawn(async move {
            loop {
                let runs = |other: &u32| *other != place && network.process(*other).is_some();
                replica.discover(PLACES.filter(runs).map(address));
                sleep(lease).await;
            }
        });
        Ok(process)
    }

    /// Ends the process at once. Its disk keeps what was not synced.
    pub async fn kill(&self, place: u32) {
        self.replace_disk(place, SimulatedDisk::backup).await;
    }

    /// Cuts the power of all these at the same moment. A random part of what was not synced is lost.
    pub async fn power_off(&self, places: &[u32]) {
        places
            .iter()
            .for_each(|place| self.disk(*place).fail_after(0));
        for &place in places {
            let seed = self.random.lock().u64(..);
            self.replace_disk(place, |disk| disk.power_cycle(seed))
                .await;
        }
    }

    pub async fn wipe(&self, place: u32) {
        self.replace_disk(place, |_| SimulatedDisk::default()).await;
    }

    /// Ends the process, if it runs, and makes its next disk from the one that it leaves.
    pub async fn replace_disk(
        &self,
        place: u32,
        next: impl FnOnce(&SimulatedDisk) -> SimulatedDisk,
    ) {
        let disk = self.disk(place);
        if let Some(ended) = self.end(place) {
            ended.await;
        }
        self.disks.lock()[place as usize] = next(&disk);
    }

    fn end(&self, place: u32) -> Option<impl Future<Output = ()> + use<>> {
        let ended = self.process(place).map(|process| process.end());
        self.network.detach(place);
        self.disk(place).fail_after(0);
        ended
    }

    pub fn disk(&self, place: u32) -> SimulatedDisk {
        self.disks.lock()[place as usize].clone()
    }

    pub fn process(&self, place: u32) -> Option<Process> {
        self.network.process(place)
    }

    /// # Panics
    /// Unless it runs.
    pub fn replica(&self, place: u32) -> Arc<Replica> {
        self.process(place).expect("the replica runs").replica
    }

    pub fn running(&self) -> Vec<u32> {
        PLACES
            .filter(|place| self.process(*place).is_some())
            .collect()
    }

    /// The latest spell that goes on, and whose it is.
    pub fn leader(&self) -> Option<(u32, Arc<Leader>)> {
        self.check();
        let spell = |place| Some((place, self.process(place)?.replica.leader()?));
        PLACES
            .filter_map(spell)
            .max_by_key(|(_, leader)| leader.epoch())
    }

    /// Makes this replica the leader. While the rule stands, no other can be elected.
    pub async fn elect(&self, place: u32) -> Rule {
        let deadline = Instant::now() + PATIENCE;
        loop {
            assert!(Instant::now() < deadline, "replica {place} never leads");
            let favoured = self
                .network
                .rule(move |Message { from, content, .. }| match content {
                    Content::Request(request::Kind::Vote(_) | request::Kind::PreVote(_))
                        if from != place =>
                    {
                        Fate::Lose
                    }
                    _ => Fate::Pass,
                });
            let attempt_ends = Instant::now() + 4 * self.lease();
            while Instant::now() < attempt_ends {
                match self.leader() {
                    Some((leads, _)) if leads == place => return favoured,
                    Some((_, leader)) => drop(leader.transfer_to(place).await),
                    None => {}
                }
                sleep(self.lease() / 32).await;
            }
            // Its log may be too short to win with, until another leader has added to it.
            drop(favoured);
            eventually("any replica leads", || self.leader()).await;
        }
    }

    /// Waits until the voters are the wanted replicas, and all are caught up.
    pub async fn settle(&self) {
        until("the shard has settled", || {
            let Some(status) = self.leader().map(|(_, leader)| leader.status()) else {
                return false;
            };
            let is_in = |place| {
                let report = self.replica(place).report();
                let mut members = status.replicas.iter();
                report.ready
                    && members.any(|it| {
                        it.node_id == report.node_id && it.reachable && it.lag_entries < 16
                    })
            };
            status.settled && (0..self.replicas()).all(is_in)
        })
        .await;
    }

    /// Waits until the wanted replicas have applied the same entries, and compares all they hold.
    pub async fn assert_agreement(&self) {
        let contents = eventually("the replicas have applied the same entries", || {
            let end = |place| Some(self.replica(place).open_copy()?.files.applied_end());
            let (_, leader) = self.leader()?;
            let (places, goal) = (0..self.replicas(), leader.log().range().end);
            places
                .clone()
                .all(|place| end(place) == Some(goal))
                .then_some(())?;
            let contents = places.map(|place| Contents::of(&self.replica(place)));
            let contents = contents
                .collect::<Result<Vec<_>, _>>()
                .expect("all can be read");
            contents
                .iter()
                .all(|it| it.indexes.end == goal)
                .then_some(contents)
        });
        let contents = contents.await;
        for (one, its) in contents.iter().enumerate() {
            for (other, theirs) in contents[..one].iter().enumerate() {
                assert_eq!(its.difference(theirs), None, "replicas {one} and {other}");
            }
        }
    }

    fn check(&self) {
        let first = self.alarms.lock().first().cloned();
        assert_eq!(first, None);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        PLACES.for_each(|place| drop(self.end(place)));
        if !std::thread::panicking() {
            self.check();
        }
    }
}
