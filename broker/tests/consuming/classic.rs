//! What classic consumers wait long for: memberships and locks that lapse, and retries.

use halfmq_protocol::admin::{CreateGroupRequest, FoundMessage, Group};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::send_back_request::Failed;
use halfmq_protocol::cluster::{
    Done, JoinRequest, LeaveRequest, ListMembersRequest, LockRequest, Locked, Member, Members,
    PullRequest, Pulled, QueryOffsetRequest, QueueName, SendBackRequest, StoredOffset,
};

use crate::node::*;

const GROUP: &str = "g";
const RETRIES: &str = "%RETRY%g";
const DEAD_LETTERS: &str = "%DLQ%g";

fn queue_for(client_id: &str) -> LockRequest {
    LockRequest {
        group: GROUP.into(),
        client_id: client_id.into(),
        queues: vec![QueueName {
            topic: TOPIC.into(),
            queue: 0,
        }],
        ..LockRequest::default()
    }
}

impl Node {
    /// A second at a time, as a running leader sees it.
    async fn live(&self, seconds: u32) {
        for _ in 0..seconds {
            self.pass(1000_u32).await;
            self.shard.lapse().await;
        }
    }

    async fn beat(&self, client_id: &str) {
        let join = JoinRequest {
            group: GROUP.into(),
            member: Some(Member {
                client_id: client_id.into(),
                ..Member::default()
            }),
        };
        self.call::<Done>(Kind::Join(join)).await;
    }

    async fn members(&self) -> Vec<String> {
        let list = ListMembersRequest {
            group: GROUP.into(),
            ids_only: true,
        };
        let listed: Members = self.call(Kind::ListMembers(list)).await;
        listed.members.into_iter().map(|it| it.client_id).collect()
    }

    async fn grants(&self, client_id: &str) -> bool {
        let locked: Locked = self.call(Kind::Lock(queue_for(client_id))).await;
        !locked.queues.is_empty()
    }

    async fn pull(&self, topic: &str, offset: u64) -> Option<FoundMessage> {
        let pull = PullRequest {
            topic: topic.into(),
            group: GROUP.into(),
            offset,
            max_messages: 1,
            ..PullRequest::default()
        };
        self.call::<Pulled>(Kind::Pull(pull)).await.messages.pop()
    }

    async fn send_back(&self, locator: u64, delay_level: i32, max_retries: u32) {
        let back = SendBackRequest {
            group: GROUP.into(),
            failed: Some(Failed::Locator(locator)),
            delay_level,
            max_retries: Some(max_retries),
            ..SendBackRequest::default()
        };
        self.call::<Done>(Kind::SendBack(Box::new(back))).await;
    }

    /// The locator of the retry at this offset, which must come after exactly this long.
    async fn retried_after(&self, ms: u32, offset: u64) -> u64 {
        self.pass(ms - 1).await;
        assert_eq!(self.pull(RETRIES, offset).await, None, "before {ms} ms");
        self.pass(1_u32).await;
        self.pull(RETRIES, offset).await.expect("a retry").locator
    }

    async fn first_offset(&self, group: &str) -> Option<u64> {
        let query = QueryOffsetRequest {
            topic: TOPIC.into(),
            group: group.into(),
            queue: 0,
            start_if_young: true,
        };
        self.call::<StoredOffset>(Kind::QueryOffset(query))
            .await
            .offset
    }
}

#[tokio::test]
async fn a_member_leaves_120_seconds_after_its_last_heartbeat_and_can_join_again() {
    let node = Node::new(1).await;
    node.beat("silent").await;
    for _ in 0..4 {
        node.beat("beating").await;
        node.live(30).await;
    }
    assert_eq!(node.members().await, ["beating", "silent"]);
    node.live(1).await;
    assert_eq!(node.members().await, ["beating"]);
    node.beat("silent").await;
    node.live(90).await;
    assert_eq!(node.members().await, ["silent"]);
}

#[tokio::test]
async fn a_lock_lasts_60_seconds_from_its_renewal_whatever_rivals_ask_and_though_its_holder_left() {
    let node = Node::new(1).await;
    node.beat("a").await;
    assert!(node.grants("a").await);
    node.live(50).await;
    assert!(node.grants("a").await);
    let leave = LeaveRequest {
        group: GROUP.into(),
        client_id: "a".into(),
        ..LeaveRequest::default()
    };
    node.call::<Done>(Kind::Leave(leave)).await;
    for _ in 0..3 {
        node.live(20).await;
        assert!(!node.grants("b").await);
    }
    node.live(1).await;
    assert!(node.grants("b").await);

    // The earlier holder can neither take it back nor end it.
    node.call::<Done>(Kind::Unlock(queue_for("a"))).await;
    node.live(60).await;
    assert!(!node.grants("a").await);
}

#[tokio::test]
async fn a_new_leader_takes_members_and_locks_as_just_renewed_and_revives_none_that_lapsed() {
    let mut node = Node::new(1).await;
    node.beat("lapsed").await;
    node.live(70).await;
    node.beat("a").await;
    assert!(node.grants("a").await);
    node.live(55).await;
    node.lose_power().await;

    node.live(60).await;
    assert!(!node.grants("b").await);
    node.live(1).await;
    assert!(node.grants("b").await);
    node.live(59).await;
    assert_eq!(node.members().await, ["a"]);
    node.live(1).await;
    assert_eq!(node.members().await, [""; 0]);
}

#[tokio::test]
async fn a_jump_of_the_clock_ends_no_lock_and_no_membership() {
    let node = Node::new(1).await;
    node.beat("a").await;
    assert!(node.grants("a").await);
    node.pass(600_000_u32).await;
    node.live(30).await;
    assert_eq!(node.members().await, ["a"]);
    assert!(!node.grants("b").await);
}

#[tokio::test]
async fn retries_wait_for_upstreams_levels_from_the_third_and_end_after_the_sixteenth() {
    let mut node = Node::new(1).await;
    let mut locator = node.send(message("m", "")).await.locator;
    let minutes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120].map(|it| it * 60);
    for (offset, seconds) in (0..).zip([10, 30].into_iter().chain(minutes)) {
        node.send_back(locator, 0, 16).await;
        if offset == 3 {
            node.lose_power().await;
        }
        locator = node.retried_after(seconds * 1000, offset).await;
        // The longest waits are longer than retention.
        node.reclaim().await;
    }
    assert_eq!(node.pull(DEAD_LETTERS, 0).await, None);
    node.send_back(locator, 0, 16).await;
    let dead = node.pull(DEAD_LETTERS, 0).await.unwrap().message.unwrap();
    assert_eq!(
        (&*dead.message_id, &*dead.origin_topic, dead.reconsume_times),
        ("m", TOPIC, 17)
    );
}

#[tokio::test]
async fn a_groups_own_backoff_and_attempts_apply_unless_the_consumer_chooses() {
    let node = Node::new(1).await;
    node.set_group(GROUP, false, 3).await;
    let mut locator = node.send(message("m", "")).await.locator;
    for (offset, ms) in (0..).zip(BACKOFF_MS) {
        node.send_back(locator, 0, 16).await;
        locator = node.retried_after(ms, offset).await;
    }
    node.send_back(locator, 2, 3).await;
    node.retried_after(5000, 2).await;
    assert_eq!(node.pull(DEAD_LETTERS, 0).await, None);
    node.send_back(locator, 0, 16).await;
    assert!(node.pull(DEAD_LETTERS, 0).await.is_some());
}

#[tokio::test]
async fn a_group_starts_at_a_first_message_that_is_at_most_an_hour_older_than_it() {
    let node = Node::new(1).await;
    node.send(message("m", "")).await;
    node.pass(3_600_000_u32).await;
    let in_time = CreateGroupRequest {
        name: "in-time".into(),
        ..CreateGroupRequest::default()
    };
    node.call::<Group>(Kind::CreateGroup(in_time)).await;
    node.pass(1_u32).await;
    assert_eq!(node.first_offset("in-time").await, Some(0));
    assert_eq!(node.first_offset("late").await, None);
}
