//! The next safe step from the members that a shard has to those that it should have.

use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub node_id: u64,
    pub replica: u32,
    pub voter: bool,
    /// It answers under this id, and takes part in Raft.
    pub alive: bool,
    pub caught_up: bool,
    pub cut_off: bool,
    pub log_end: u64,
}

pub(super) struct Group {
    pub leader: u64,
    pub wanted: u32,
    /// The voters that an earlier change was on its way to.
    pub unfinished: Option<BTreeSet<u64>>,
    /// Whether the last change is committed.
    pub committed: bool,
    pub members: Vec<Member>,
    /// The node id and replica number of those that could join.
    pub outsiders: Vec<(u64, u32)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    AddLearner(u64, u32),
    RemoveLearner(u64),
    SetVoters(BTreeSet<u64>),
    HandOver(u64),
}

impl Group {
    /// Only then may one more replica be taken away.
    pub fn is_settled(&self) -> bool {
        let mut replicas = Vec::from_iter(self.members.iter().map(|member| member.replica));
        replicas.sort_unstable();
        self.committed
            && self.unfinished.is_none()
            && self
                .members
                .iter()
                .all(|member| member.voter && member.alive)
            && replicas.into_iter().eq(0..self.wanted)
    }

    pub fn next_change(&self) -> Option<Change> {
        if !self.committed {
            return None;
        }
        (self.unfinished.clone().map(Change::SetVoters))
            .or_else(|| self.better_leader().map(Change::HandOver))
            .or_else(|| self.change_of_learners())
            .or_else(|| self.change_of_voters())
    }

    fn at(&self, replica: u32) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(move |member| member.replica == replica)
    }

    fn is_replaced(&self, member: &Member) -> bool {
        !member.alive
            && self
                .outsiders
                .iter()
                .any(|(_, replica)| *replica == member.replica)
    }

    fn leader_is_wanted(&self) -> bool {
        (0..self.wanted).any(|replica| self.at(replica).any(|member| member.node_id == self.leader))
    }

    /// A leader that is to be removed goes first, and so does one that clients cannot reach.
    fn better_leader(&self) -> Option<u64> {
        let must_go = !self.leader_is_wanted();
        let is_cut_off = self
            .members
            .iter()
            .any(|m| m.node_id == self.leader && m.cut_off);
        let is_better = |member: &&Member| {
            let is_fit = member.voter && member.caught_up && member.replica < self.wanted;
            is_fit && member.node_id != self.leader && (must_go || (is_cut_off && !member.cut_off))
        };
        self.members
            .iter()
            .find(is_better)
            .map(|member| member.node_id)
    }

    fn change_of_learners(&self) -> Option<Change> {
        let is_needless = |member: &&Member| {
            let has_voter = self
                .at(member.replica)
                .any(|other| other.voter && other.alive);
            !member.voter
                && (member.replica >= self.wanted || has_voter || self.is_replaced(member))
        };
        if let Some(learner) = self.members.iter().find(is_needless) {
            return Some(Change::RemoveLearner(learner.node_id));
        }
        let is_needed = |(_, replica): &&(u64, u32)| {
            *replica < self.wanted && !self.at(*replica).any(|m| m.alive)
        };
        let needed = self.outsiders.iter().find(is_needed);
        needed.map(|(node_id, replica)| Change::AddLearner(*node_id, *replica))
    }

    /// The size changes only once every wanted replica can vote, so it is never even. Until then,
    /// voters are only replaced.
    fn change_of_voters(&self) -> Option<Change> {
        let best = |replica| {
            let learner = self
                .at(replica)
                .find(|member| !member.voter && member.caught_up);
            learner.or_else(|| self.at(replica).find(|member| member.voter))
        };
        let voters = self.members.iter().filter(|member| member.voter);
        let resized = (0..self.wanted).map(best).collect::<Option<Vec<_>>>();
        // Both the old voters and the new must commit the change, or the shard would stop.
        let has_majority =
            |new: &Vec<&Member>| 2 * new.iter().filter(|m| m.caught_up).count() > new.len();
        let resized = resized.filter(|new| has_majority(new) && self.leader_is_wanted());
        let replaced = || voters.clone().map(|voter| best(voter.replica)).collect();
        let new = resized.or_else(replaced).filter(has_majority)?;
        let new = BTreeSet::from_iter(new.iter().map(|member| member.node_id));
        let old = BTreeSet::from_iter(voters.map(|member| member.node_id));
        (new != old).then_some(Change::SetVoters(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members are `(node id, state)`, and an id's last digit is its replica number. The first leads.
    /// `V` and `L` are a voter and a learner that are caught up, `v` and `l` lag, `x` is a dead voter.
    fn group(wanted: u32, members: &[(u64, char)], outsiders: &[u64]) -> Group {
        let member = |&(node_id, state): &(u64, char)| Member {
            node_id,
            replica: node_id as u32 % 10,
            voter: "Vvx".contains(state),
            alive: state != 'x',
            caught_up: state.is_uppercase(),
            cut_off: false,
            log_end: 0,
        };
        Group {
            leader: members[0].0,
            wanted,
            unfinished: None,
            committed: true,
            members: members.iter().map(member).collect(),
            outsiders: outsiders.iter().map(|id| (*id, *id as u32 % 10)).collect(),
        }
    }

    fn next(wanted: u32, members: &[(u64, char)], outsiders: &[u64]) -> Option<Change> {
        group(wanted, members, outsiders).next_change()
    }

    fn voters<const N: usize>(ids: [u64; N]) -> Option<Change> {
        Some(Change::SetVoters(ids.into()))
    }

    #[test]
    fn a_shard_grows_only_once_every_new_replica_has_caught_up() {
        assert_eq!(
            next(3, &[(10, 'V')], &[11, 12]),
            Some(Change::AddLearner(11, 1))
        );
        assert_eq!(next(3, &[(10, 'V'), (11, 'L')], &[]), None);
        assert_eq!(next(3, &[(10, 'V'), (11, 'L'), (12, 'l')], &[]), None);
        assert_eq!(
            next(3, &[(10, 'V'), (11, 'L'), (12, 'L')], &[]),
            voters([10, 11, 12])
        );
    }

    #[test]
    fn a_wiped_replica_replaces_its_old_self_also_while_the_shard_cannot_grow() {
        let old = [(10, 'V'), (11, 'V'), (12, 'x')];
        assert!(group(3, &[old[0], old[1], (12, 'v')], &[]).is_settled());
        assert!(!group(3, &old, &[]).is_settled());
        assert_eq!(next(3, &old, &[22]), Some(Change::AddLearner(22, 2)));
        let learning = [old[0], old[1], old[2], (22, 'L')];
        assert_eq!(next(3, &learning, &[]), voters([10, 11, 22]));
        assert_eq!(next(5, &learning, &[]), voters([10, 11, 22]));
    }

    #[test]
    fn a_second_process_does_not_displace_a_replica_that_answers() {
        assert_eq!(
            next(3, &[(10, 'V'), (11, 'V'), (12, 'v')], &[20, 22, 23]),
            None
        );
        let returned = [(10, 'V'), (11, 'V'), (12, 'v'), (22, 'L')];
        assert_eq!(next(3, &returned, &[]), Some(Change::RemoveLearner(22)));
    }

    #[test]
    fn a_shard_shrinks_only_to_voters_that_can_commit_and_under_a_leader_that_stays() {
        let five = |first, second, third| [first, second, third, (13, 'V'), (12, 'x')];
        assert_eq!(
            next(3, &five((10, 'V'), (11, 'V'), (14, 'V')), &[]),
            voters([10, 11, 12])
        );
        assert_eq!(next(3, &five((10, 'V'), (11, 'x'), (14, 'V')), &[]), None);
        assert_eq!(
            next(3, &five((14, 'V'), (10, 'v'), (11, 'V')), &[]),
            Some(Change::HandOver(11))
        );
        assert_eq!(next(3, &five((14, 'V'), (10, 'v'), (11, 'v')), &[]), None);
    }

    #[test]
    fn a_leader_that_no_nameserver_answers_hands_over_only_to_a_replica_that_one_does() {
        let mut group = group(3, &[(10, 'V'), (11, 'V'), (12, 'V')], &[]);
        (group.members[0].cut_off, group.members[1].cut_off) = (true, true);
        assert_eq!(group.next_change(), Some(Change::HandOver(12)));
        group.members[2].cut_off = true;
        assert_eq!(group.next_change(), None);
    }
}
