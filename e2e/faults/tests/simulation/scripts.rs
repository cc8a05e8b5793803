//! Exact steps on a quiet shard, which chance would seldom take.

use halfmq_engine::Locator;
use halfmq_faults::history::{Decision, Failure};
use halfmq_faults::workload::{Connection, Half, TOPICS};
use halfmq_protocol::admin::TransactionState;
use halfmq_replication::simulated::{Fate, eventually, until};
use halfmq_store::simulated::SimulatedDisk;
use tokio::time::sleep;

use crate::case::Case;

/// Repeats a call until its outcome is known.
async fn known<T>(call: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    loop {
        match call().await {
            Err(Failure::Unknown) => {}
            outcome => return outcome,
        }
    }
}

impl Case {
    /// No disk syncs the message. If it is answered all the same, the checker finds it lost.
    pub async fn lose_power_before_a_send_is_synced(&mut self) {
        let (cluster, history) = (self.cluster(), &self.history);
        let all = cluster.running();
        cluster.assert_agreement().await;
        all.iter()
            .for_each(|place| cluster.disk(*place).hold_log_syncs(true));
        let send = Half::send(history, &*self.gateways[0], history.create(1, false, 20));
        let wait = async {
            self.await_unsynced(&all).await;
            sleep(cluster.lease()).await;
        };
        tokio::select! {
            () = wait => {}
            _ = send => {}
        }
        for place in all {
            cluster
                .replace_disk(place, SimulatedDisk::power_cycle_to_last_sync)
                .await;
        }
        self.heal().await;
    }

    async fn half(&self) -> Half {
        let key = self.history.create(0, true, 20);
        known(async || Half::send(&self.history, &*self.gateways[0], key).await)
            .await
            .unwrap()
    }

    pub async fn replay_decisions_after_a_failover(&mut self) {
        let (cluster, history, gateway) = (self.cluster(), &*self.history, &*self.gateways[0]);
        let decide = async |half: &Half, decision| {
            known(async || half.decide(history, gateway, decision, false).await).await
        };
        let favoured = cluster.elect(0).await;
        let decided = self.half().await;
        assert_eq!(decide(&decided, Decision::Rollback).await, Ok(()));

        // The leader logs a half that reaches no other replica.
        let (_, old) = eventually("it leads", || cluster.leader()).await;
        let (lost, index) = (history.create(0, true, 20), old.log().range().end);
        let unheard = cluster
            .network
            .rule(|it| if it.from == 0 { Fate::Lose } else { Fate::Pass });
        tokio::select! {
            () = until("it is logged", || old.log().range().end > index) => {}
            sent = Half::send(history, gateway, lost) => assert_eq!(sent.err(), Some(Failure::Unknown)),
        }
        let lost_entry = old.log().entry(index).unwrap();
        drop(favoured);
        until("another leads", || {
            cluster.leader().is_some_and(|it| it.0 != 0)
        })
        .await;
        let other = self.half().await;
        drop(unheard);
        cluster.assert_agreement().await;
        assert!(
            old.log()
                .entry(index)
                .unwrap()
                .is_some_and(|it| Some(it) != lost_entry)
        );

        // Its locator now holds another record. Had that been a half, its id would be the same.
        let (shard, _) = other.id.rsplit_once('-').unwrap();
        let lost_id = format!("{shard}-{:X}", Locator::new(index, 0).0);
        for id in [&lost_id, &other.id] {
            for decision in [Decision::Commit, Decision::Rollback] {
                let message_id = lost.message_id();
                let end = async || {
                    gateway
                        .end(TOPICS[0], &message_id, id, Some(decision), false)
                        .await
                };
                assert_eq!(known(end).await, Err(Failure::NotFound));
            }
        }
        assert_eq!(decide(&decided, Decision::Rollback).await, Ok(()));
        assert_eq!(
            decide(&decided, Decision::Commit).await,
            Err(Failure::Contradicted)
        );
        let untouched = known(async || gateway.lookup(&other.id).await)
            .await
            .unwrap();
        assert_eq!(untouched.state(), TransactionState::Pending);
        assert_eq!(decide(&other, Decision::Commit).await, Ok(()));
    }
}
