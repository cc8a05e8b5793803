//! Reading, creating and deleting what every shard has a part of: a topic or a group.

use futures::future::join_all;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Done, Failure, Fault, reply};
use tonic::Status;

use super::{AdminService, PATIENCE, status};

impl AdminService {
    /// The parts, by shard. Some shards may refuse with `lacking`, though not all, and all must answer.
    pub(super) async fn parts<T>(
        &self,
        request: Kind,
        lacking: Fault,
    ) -> Result<Vec<(u32, T)>, Status>
    where
        T: TryFrom<reply::Kind, Error = Failure>,
    {
        let shards = &self.0.shards;
        let calls = (0..shards.count()).map(|shard| shards.call(shard, request.clone(), PATIENCE));
        let (mut found, mut unknown) = (Vec::new(), Failure::default());
        for (shard, part) in (0..).zip(join_all(calls).await) {
            match part {
                Ok(part) => found.push((shard, part)),
                Err(failure) if failure.fault() == lacking => unknown = failure,
                Err(failure) => return Err(status(failure)),
            }
        }
        if found.is_empty() {
            Err(status(unknown))
        } else {
            Ok(found)
        }
    }

    /// A shard that has it goes first: settings that it refuses must not reach one that lacks it.
    pub(super) async fn create_everywhere<T>(
        &self,
        find: Kind,
        create: Kind,
    ) -> Result<Vec<T>, Status>
    where
        T: TryFrom<reply::Kind, Error = Failure>,
    {
        let shards = &self.0.shards;
        let live = shards.live();
        let finds = live
            .iter()
            .map(|shard| shards.call::<T>(*shard, find.clone(), PATIENCE));
        let holder = join_all(finds).await.iter().position(Result::is_ok);
        if let Some(at) = holder {
            let created = shards.call::<T>(live[at], create.clone(), PATIENCE);
            created.await.map_err(status)?;
        }
        shards.call_all(create, PATIENCE).await.map_err(status)
    }

    pub(super) async fn delete_everywhere(&self, delete: Kind) -> Result<(), Status> {
        let shards = &self.0.shards;
        let calls = (0..shards.count()).map(|shard| shards.call(shard, delete.clone(), PATIENCE));
        for deleted in join_all(calls).await {
            let _: Done = deleted.map_err(|failure| {
                self.partly(failure, "other shards may have deleted their part, so delete it again or create it again")
            })?;
        }
        Ok(())
    }

    /// A failure on one shard, with what that means when there are others.
    pub(super) fn partly(&self, mut failure: Failure, consequence: &str) -> Status {
        if self.0.shards.count() > 1 {
            failure.message = format!("{}; {consequence}", failure.message);
        }
        status(failure)
    }
}
