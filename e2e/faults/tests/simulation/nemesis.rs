//! Seeded faults under load. Each waits for proof that it has happened, heals, and waits for commits.

use std::time::Duration;

use halfmq_faults::history::{Change, GROUPS, ORDERED};
use halfmq_faults::workload::Half;
use halfmq_replication::simulated::{Frozen, Weather, eventually, until};
use tokio::time::sleep;
use tracing::info;

use crate::case::{CALM, Case};

impl Case {
    pub async fn any_fault(&mut self) {
        match self.random.u32(..8) {
            0 => self.lose_power_everywhere().await,
            1 => self.lose_power_on_one().await,
            2 => self.lose_power_at_a_disk_operation().await,
            3 => self.reorder().await,
            4 => self.lose_replies().await,
            5 => self.wipe().await,
            6 => self.resize(8 - self.cluster().replicas()).await,
            _ => self.replace_leader().await,
        }
    }

    pub async fn leader(&self) -> u32 {
        eventually("a replica leads", || self.cluster().leader())
            .await
            .0
    }

    /// The leader, half of the time.
    async fn victim(&mut self) -> u32 {
        let (leader, running) = (self.cluster().leader(), self.cluster().running());
        let any = self.random.choice(running).expect("one runs");
        leader.filter(|_| self.random.bool()).map_or(any, |it| it.0)
    }

    async fn pause(&mut self, most_leases: f64) {
        let lease = self.cluster().lease();
        sleep(lease.mul_f64(most_leases * self.random.f64())).await;
    }

    /// Freezes a replica, or cuts the network in one of five ways.
    async fn disturb(&mut self) -> Option<Frozen> {
        let (place, how) = (self.victim().await, self.random.u32(..6));
        let other = (place + self.random.u32(1..5)) % self.cluster().replicas().max(2);
        let network = &self.cluster().network;
        info!(place, other, how, "disturbing");
        match how {
            0 => return Some(self.cluster().process(place)?.freeze().await),
            1 => network.partition(&[place]),
            2 => network.partition(&[place, other]),
            3 => (0..5).for_each(|to| network.cut(place, to)),
            4 => (0..5).for_each(|from| network.cut(from, place)),
            _ => {
                network.cut(place, other);
                network.cut(other, place);
            }
        }
        None
    }

    /// Holds their syncs, and waits until one of them has log entries that a power loss can take.
    pub async fn await_unsynced(&self, places: &[u32]) {
        let disks = Vec::from_iter(places.iter().map(|place| self.cluster().disk(*place)));
        disks.iter().for_each(|disk| disk.hold_log_syncs(true));
        until("a write is not synced", || {
            disks.iter().any(|it| it.has_unsynced_log())
        })
        .await;
    }

    /// Waits until a message has been hidden for long enough to be in a checkpoint, and still is.
    pub async fn await_a_lease(&self) {
        let invisible = GROUPS[usize::from(ORDERED)].invisible;
        let is_midway = |change: &Change| {
            let age = change.ok.map(|ok| self.history.now().since(ok));
            age.is_some_and(|age| (invisible / 4..change.invisible / 2).contains(&age))
        };
        until("a message is hidden", || {
            self.history.facts().changes.values().any(is_midway)
        })
        .await;
    }

    pub async fn lose_power_everywhere(&mut self) {
        let all = self.cluster().running();
        self.await_unsynced(&all).await;
        self.pause(0.1).await;
        info!("all lose power");
        self.cluster().power_off(&all).await;
        self.heal().await;
    }

    pub async fn lose_power_on_one(&mut self) {
        let place = self.victim().await;
        self.await_unsynced(&[place]).await;
        let frozen = self.disturb().await;
        self.pause(1.0).await;
        info!(place, "losing power");
        self.cluster().power_off(&[place]).await;
        self.pause(1.0).await;
        self.boot(place).await;
        self.pause(3.0).await;
        drop(frozen);
        self.heal().await;
    }

    /// And once more in the recovery, or soon after it.
    pub async fn lose_power_at_a_disk_operation(&mut self) {
        let place = self.victim().await;
        let (first, second) = (self.random.u32(..100), self.random.u32(..20));
        info!(
            place,
            first, second, "losing power after so many disk operations"
        );
        let disk = self.cluster().disk(place);
        disk.fail_after(first);
        until("the disk has failed", || disk.has_failed()).await;
        self.cluster().power_off(&[place]).await;
        let disk = self.cluster().disk(place);
        disk.fail_after(second);
        let _ = self.brokers.start(place).await;
        until("the disk has failed again", || disk.has_failed()).await;
        self.cluster().power_off(&[place]).await;
        self.heal().await;
    }

    /// Freezes the leader, or cuts it off, until another leads.
    async fn replace_leader(&mut self) {
        let (old, freezes) = (self.leader().await, self.random.bool());
        info!(old, freezes, "replacing the leader");
        let cluster = self.cluster();
        let frozen = match freezes {
            true => Some(cluster.process(old).expect("it leads").freeze().await),
            false => None,
        };
        if !freezes {
            cluster.network.partition(&[old]);
        }
        until("another leads", || {
            cluster.leader().is_some_and(|it| it.0 != old)
        })
        .await;
        self.pause(1.0).await;
        drop(frozen);
        self.heal().await;
    }

    /// Messages of one leader arrive under the next.
    pub async fn reorder(&mut self) {
        let (network, lease) = (self.cluster().network.clone(), self.cluster().lease());
        let weather = Weather {
            delay: Duration::from_millis(self.random.u64(3..15)),
            very_late: 5 * lease,
            late: 0.005,
            duplicated: 0.2,
            lost: 0.01,
        };
        info!(?weather);
        let before = network.mishaps();
        network.set_weather(weather);
        self.replace_leader().await;
        let successor = self.victim().await;
        if let Some((_, leader)) = self.cluster().leader() {
            let _ = leader.transfer_to(successor).await;
        }
        until("each kind of mishap has happened", || {
            let now = network.mishaps();
            now.overtaken > before.overtaken
                && now.late > before.late
                && now.duplicated > before.duplicated
                && now.lost_requests > before.lost_requests
                && now.lost_replies > before.lost_replies
        })
        .await;
        network.set_weather(CALM);
        self.heal().await;
    }

    /// A leader answers sends in vain, and dies. The next one gets them again.
    pub async fn lose_replies(&mut self) {
        let (gateway, history) = (self.gateways[0].clone(), self.history.clone());
        let before = gateway.state.lock().answered_by_two_leaders;
        while gateway.state.lock().answered_by_two_leaders == before {
            let (old, lost) = (
                self.leader().await,
                gateway.state.lock().lost_answers_to_sends,
            );
            info!(old, "losing replies, and then the leader");
            gateway.state.lock().loss = 1.0;
            let send = Half::send(&history, &*gateway, history.create(1, false, 20));
            let fail_over = async {
                until("an answer is lost", || {
                    gateway.state.lock().lost_answers_to_sends > lost
                })
                .await;
                self.cluster().kill(old).await;
                gateway.state.lock().loss = 0.2;
            };
            let _ = tokio::join!(send, fail_over);
            self.heal().await;
        }
        gateway.state.lock().loss = 0.0;
    }

    /// Disturbs the shard twice, at moments when its members are changing.
    async fn disturb_until_settled(&mut self) {
        for _ in 0..2 {
            self.pause(0.7).await;
            let frozen = self.disturb().await;
            self.pause(2.5).await;
            drop(frozen);
            self.cluster().network.heal();
        }
        self.heal().await;
        self.cluster().settle().await;
    }

    pub async fn wipe(&mut self) {
        self.cluster().settle().await;
        let place = self.victim().await;
        info!(place, "wiping");
        self.cluster().wipe(place).await;
        let old_id = self.node_ids.remove(&place);
        self.boot(place).await;
        self.disturb_until_settled().await;
        assert_ne!(self.node_ids.get(&place).copied(), old_id);
    }

    /// A replica that is removed keeps its volume, and may come back with it.
    pub async fn resize(&mut self, replicas: u32) {
        let before = self.cluster().replicas();
        info!(before, replicas, "resizing");
        self.cluster().set_replicas(replicas);
        for place in before..replicas {
            self.boot(place).await;
        }
        self.disturb_until_settled().await;
        for place in replicas..before {
            self.cluster().kill(place).await;
        }
    }

    /// After this, an empty replica needs a snapshot.
    pub async fn await_retention(&self) {
        let has_whole_log = |place| {
            let files = self.cluster().disk(place).files();
            files
                .keys()
                .any(|path| path.ends_with(format!("{:020}.log", 0)))
        };
        let running = self.cluster().running();
        until("all have deleted a segment", || {
            !running.iter().copied().any(has_whole_log)
        })
        .await;
    }
}
