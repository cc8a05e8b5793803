//! The leader's care of its group: who is a member, who leads next, and how all of them are.

mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use halfmq_protocol::admin::{ReplicaRole, ReplicaStatus, ShardStatus};
use halfmq_protocol::replica::Report;
use openraft::{ChangeMembers, LogIdOptionExt};

use self::plan::{Change, Group, Member};
use crate::leader::{HandoverError, Leader};

impl Leader {
    /// Makes the membership follow the config and the replicas that run, one step at a time.
    pub(crate) async fn govern(&self) {
        let heartbeat = self.copy.context.options.heartbeat;
        loop {
            // Under load no follower is ever level. One that reaches this within a heartbeat will do.
            let goal = self.committed_end();
            tokio::time::sleep(heartbeat).await;
            let changes = match self.group(goal).next_change() {
                None => continue,
                Some(Change::HandOver(node_id)) => return self.hand_over(node_id).await,
                Some(Change::AddLearner(node_id, replica)) => {
                    tracing::info!(replica, node_id, "adding a learner");
                    ChangeMembers::AddNodes(BTreeMap::from([(node_id, replica)]))
                }
                Some(Change::RemoveLearner(node_id)) => {
                    tracing::info!(node_id, "removing a learner");
                    ChangeMembers::RemoveNodes(BTreeSet::from([node_id]))
                }
                Some(Change::SetVoters(voters)) => {
                    tracing::info!(?voters, "changing the voters");
                    ChangeMembers::ReplaceAllVoters(voters)
                }
            };
            if let Err(error) = self.copy.raft.change_membership(changes, false).await {
                tracing::info!(%error, "the change of members is put off");
            }
        }
    }

    /// Succeeds if `replica` is this one. Else it ends the spell in that one's favour.
    pub async fn transfer_to(&self, replica: u32) -> Result<(), HandoverError> {
        if replica == self.copy.context.options.replica {
            return Ok(());
        }
        let successor = self
            .await_successor(|member| member.replica == replica)
            .await;
        match successor {
            Some(node_id) => self.hand_over(node_id).await,
            None if self.holds() => return Err(HandoverError::Unfit(replica)),
            None => {}
        }
        Err(HandoverError::UnderWay)
    }

    /// Hands over to any voter that is fit for it. Returns whether there was one.
    pub(crate) async fn resign(&self) -> bool {
        let wanted = self.copy.context.wanted_replicas();
        let successor = self
            .await_successor(|member| member.replica < wanted && !member.cut_off)
            .await;
        if let Some(node_id) = successor {
            self.hand_over(node_id).await;
        }
        successor.is_some()
    }

    /// Gives the voters that answer one lease to catch up.
    async fn await_successor(&self, suits: impl Fn(&Member) -> bool) -> Option<u64> {
        let (options, goal) = (&self.copy.context.options, self.committed_end());
        let deadline = tokio::time::Instant::now() + options.lease();
        while tokio::time::Instant::now() < deadline {
            let group = self.group(goal);
            let is_other = |member: &&Member| member.node_id != group.leader;
            let others = group.members.iter().filter(is_other);
            let suited = Vec::from_iter(others.filter(|m| m.voter && m.alive && suits(m)));
            match suited.iter().find(|member| member.caught_up) {
                None if !suited.is_empty() => tokio::time::sleep(options.heartbeat / 8).await,
                found => return found.map(|member| member.node_id),
            }
        }
        None
    }

    async fn hand_over(&self, node_id: u64) {
        tracing::info!(node_id, "handing the shard over");
        let _ = self.copy.raft.trigger().transfer_leader(node_id).await;
        self.ended.cancel();
    }

    pub(crate) fn committed_end(&self) -> u64 {
        self.copy.metrics(|m| m.local_committed.next_index())
    }

    /// Its own report, and those of the replicas that answer.
    fn reports(&self) -> Vec<Report> {
        let context = &self.copy.context;
        [vec![context.report()], context.peers.alive()].concat()
    }

    fn group(&self, goal: u64) -> Group {
        let (context, reports) = (&self.copy.context, self.reports());
        let m = self.copy.metrics(Clone::clone);
        let (membership, matched) = (m.membership_config, m.replication.unwrap_or_default());
        let group = context.home.identity().group;
        let working = reports
            .iter()
            .filter(|r| r.problem.is_empty() && [0, group].contains(&r.group));
        let member = |(&node_id, &replica): (&u64, &u32)| {
            let report = working.clone().find(|report| report.node_id == node_id);
            let log_end = matched.get(&node_id).copied().flatten().next_index();
            Member {
                node_id,
                replica,
                voter: membership.voter_ids().any(|id| id == node_id),
                alive: report.is_some(),
                caught_up: node_id == m.id || (report.is_some() && log_end >= goal),
                cut_off: report.is_some_and(|report| report.cut_off),
                log_end,
            }
        };
        // Damage met while feeding a learner would stop a lone voter, which has nobody to rebuild from.
        let may_add =
            membership.voter_ids().count() > 1 || self.copy.is_verified.load(Ordering::Relaxed);
        let outsiders = working
            .clone()
            .filter(|report| may_add && membership.get_node(&report.node_id).is_none());
        Group {
            leader: m.id,
            wanted: context.wanted_replicas(),
            unfinished: membership.get_joint_config().get(1).cloned(),
            committed: membership.log_id() == m.committed_membership_config.log_id(),
            members: membership.nodes().map(member).collect(),
            outsiders: outsiders
                .map(|report| (report.node_id, report.replica))
                .collect(),
        }
    }

    pub fn status(&self) -> ShardStatus {
        let (context, committed_end) = (&self.copy.context, self.committed_end());
        let (group, own_group) = (self.group(committed_end), context.home.identity().group);
        let mut replicas = BTreeMap::new();
        for report in self.reports() {
            let problem = match [0, own_group].contains(&report.group) {
                true => report.problem,
                false => {
                    "it holds another shard's data; if that is not needed, empty its volume".into()
                }
            };
            let status = ReplicaStatus {
                replica: report.replica,
                node_id: report.node_id,
                role: ReplicaRole::Outsider.into(),
                address: report.address,
                reachable: true,
                lag_entries: 0,
                disk_free_bytes: report.disk_free_bytes,
                disk_total_bytes: report.disk_total_bytes,
                disk_low: report.disk_low,
                problem,
            };
            replicas.insert((report.replica, report.node_id), status);
        }
        for member in &group.members {
            let status = replicas
                .entry((member.replica, member.node_id))
                .or_insert_with(|| ReplicaStatus {
                    replica: member.replica,
                    node_id: member.node_id,
                    address: context.peers.address_of(member.node_id).unwrap_or_default(),
                    ..ReplicaStatus::default()
                });
            if member.node_id == group.leader {
                status.set_role(ReplicaRole::Leader);
                continue;
            }
            status.lag_entries = committed_end.saturating_sub(member.log_end);
            status.set_role(if member.voter {
                ReplicaRole::Follower
            } else {
                ReplicaRole::Learner
            });
        }
        ShardStatus {
            shard: context.options.shard,
            error: String::new(),
            leader: context.options.replica,
            term: self.term(),
            first_index: self.log().range().start,
            committed_index: committed_end.saturating_sub(1),
            wanted_replicas: group.wanted,
            settled: group.is_settled(),
            replicas: replicas.into_values().collect(),
        }
    }
}
