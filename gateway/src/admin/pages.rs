//! Listings that span the shards. A page comes from one shard, and its token is that shard's number
//! and that shard's own token.

use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Failure, Fault, reply};
use tonic::Status;

use super::{AdminService, PATIENCE, status};

impl AdminService {
    /// Returns the shard that a client's token names, and leaves that shard's own token.
    pub(super) fn open_token(&self, token: &mut String) -> Result<u32, Status> {
        if token.is_empty() {
            return Ok(0);
        }
        let bad = || Status::invalid_argument("the page token is bad; start again without one");
        let shard = self.0.shards.owner_of(token).ok_or_else(bad)?;
        *token = token.split_once('-').ok_or_else(bad)?.1.to_owned();
        Ok(shard)
    }

    /// Turns a shard's token into a client's. After a shard's last page comes the next shard.
    pub(super) fn wrap_token(&self, shard: u32, token: &mut String) {
        if !token.is_empty() {
            *token = format!("{shard}-{token}");
        } else if shard + 1 < self.0.shards.count() {
            *token = format!("{}-", shard + 1);
        }
    }

    /// The page is empty if only other shards have the topic.
    pub(super) async fn page<T>(&self, shard: u32, topic: &str, request: Kind) -> Result<T, Status>
    where
        T: Default + TryFrom<reply::Kind, Error = Failure>,
    {
        match self.0.shards.call(shard, request, PATIENCE).await {
            Err(failure) if failure.fault() == Fault::UnknownTopic => {
                self.whole_topic(topic).await.map(|_| T::default())
            }
            page => page.map_err(status),
        }
    }
}
