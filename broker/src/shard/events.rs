//! What the leader does about the engine's events. It happens at apply, so it does not depend on
//! the client still waiting for its answer.

use halfmq_engine::{Decision, Event};

use super::Shard;

impl Shard {
    pub(super) fn react(&self, event: Event) {
        let (topic, locator) = match event {
            Event::Arrived(topic) => return self.consumers.wake(topic),
            Event::ExpiredUnread(topic, group, messages) => {
                return self.unread.add(topic, group, messages);
            }
            Event::Parked(topic, locator)
            | Event::Discarded(topic, locator)
            | Event::Expired(topic, locator)
            | Event::Contradicted(topic, locator, _) => (topic, locator),
        };
        let what = match event {
            Event::Arrived(_) | Event::ExpiredUnread(..) => return,
            Event::Parked(..) => {
                "transaction parked: it is out of checks; settle or resume it with `halfmq tx`"
            }
            Event::Discarded(..) => "transaction rolled back: it is out of checks",
            Event::Expired(..) => "transaction dropped: nobody settled it within parkedRetention",
            Event::Contradicted(.., Decision::Commit) => {
                "commit refused: the transaction was rolled back first; see `halfmq tx show`"
            }
            Event::Contradicted(.., Decision::Rollback) => {
                "rollback refused: the transaction was committed first"
            }
        };
        let topic = self.leader.engine().topic(topic).map(|t| t.name.clone());
        tracing::error!(topic, transaction = self.ids.transaction(locator), "{what}");
    }
}
