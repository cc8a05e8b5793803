use std::io;
use std::time::Duration;

use halfmq_protocol::replica::Ballot;
use tokio::time::Instant;

use crate::entry::Vote;

/// A leader's lease rests on its followers voting for no other meanwhile, and Raft forgets that
/// promise when it starts. So a follower then keeps out of elections for one lease.
#[derive(Clone, Copy)]
pub(crate) struct Abstention {
    until: Instant,
}

impl Abstention {
    pub fn begin(node_id: u64, last_vote: Option<Vote>, lease: Duration) -> Self {
        let followed = last_vote.is_some_and(|vote| vote.won && vote.node_id != node_id);
        Self {
            until: Instant::now() + lease * u32::from(followed),
        }
    }

    /// For its own ballots and for those of others. In a handover the leader gives its lease up.
    pub fn check(self, ballot: &Ballot) -> io::Result<()> {
        match ballot.handover || Instant::now() >= self.until {
            true => Ok(()),
            false => Err(io::Error::other(
                "the replica has just started, and does not vote yet",
            )),
        }
    }
}
