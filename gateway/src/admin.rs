//! The admin API: each call goes to the shard that owns its subject, or to all of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use halfmq_config::{limits, names};
use halfmq_protocol::admin::admin_server::Admin;
use halfmq_protocol::admin::*;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{self, Done, Failure, Fault};
use tonic::{Code, Request, Response, Status};

use crate::Gateway;

const PATIENCE: Duration = Duration::from_secs(5);
/// Short, since the status is wanted most when a shard is away.
const STATUS_PATIENCE: Duration = Duration::from_secs(2);
/// The replica may have to catch up first, and the gateway to find it afterwards.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(15);

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct AdminService(pub Arc<Gateway>);

fn status(failure: Failure) -> Status {
    let code = match failure.fault() {
        Fault::Internal => Code::Internal,
        Fault::Invalid | Fault::BadReceipt | Fault::WrongType => Code::InvalidArgument,
        Fault::UnknownTopic | Fault::UnknownGroup | Fault::UnknownTransaction => Code::NotFound,
        Fault::AlreadyExists => Code::AlreadyExists,
        Fault::NotAllowed => Code::FailedPrecondition,
        Fault::Overloaded | Fault::DiskFull => Code::ResourceExhausted,
        Fault::Unavailable => Code::Unavailable,
    };
    Status::new(code, failure.message)
}

fn check_topic(name: &str) -> Result<(), Status> {
    names::check_topic(name).map_err(Status::invalid_argument)
}

/// Adds up each shard's part of a topic. The result is ordered by name.
fn merge(parts: impl IntoIterator<Item = Topic>) -> Vec<Topic> {
    let mut topics = BTreeMap::<String, Topic>::new();
    for part in parts {
        let Some(topic) = topics.get_mut(&part.name) else {
            topics.insert(part.name.clone(), part);
            continue;
        };
        topic.messages += part.messages;
        topic.pending += part.pending;
        topic.parked += part.parked;
        topic.conflicted += part.conflicted;
        topic.created_ms = topic.created_ms.max(part.created_ms);
        let times = [topic.oldest_pending_ms, part.oldest_pending_ms];
        topic.oldest_pending_ms = times.into_iter().filter(|ms| *ms > 0).min().unwrap_or(0);
    }
    topics.into_values().collect()
}

impl AdminService {
    async fn part_of(&self, shard: u32, name: &str) -> Result<Topic, Failure> {
        let describe = Kind::DescribeTopic(DescribeTopicRequest { name: name.into() });
        self.0.shards.call(shard, describe, PATIENCE).await
    }

    /// Some shards may lack the topic, but all must answer.
    async fn whole_topic(&self, name: &str) -> Result<Topic, Status> {
        let parts = (0..self.0.shards.count()).map(|shard| self.part_of(shard, name));
        let (mut found, mut unknown) = (Vec::new(), Failure::default());
        for part in join_all(parts).await {
            match part {
                Ok(part) => found.push(part),
                Err(failure) if failure.fault() == Fault::UnknownTopic => unknown = failure,
                Err(failure) => return Err(status(failure)),
            }
        }
        merge(found).pop().ok_or_else(|| status(unknown))
    }

    /// A live shard that has the topic.
    async fn holder_of(&self, name: &str) -> Option<u32> {
        let live = self.0.shards.live();
        let parts = join_all(live.iter().map(|shard| self.part_of(*shard, name))).await;
        parts.iter().position(Result::is_ok).map(|at| live[at])
    }

    async fn one_transaction(&self, id: &str, request: Kind) -> Reply<Transaction> {
        let shard = self.0.shards.owner_of(id).ok_or_else(|| {
            Status::not_found("no transaction has this id; `halfmq tx list` shows the ids")
        })?;
        let reply = self.0.shards.call(shard, request, PATIENCE).await;
        reply.map(Response::new).map_err(status)
    }
}

#[tonic::async_trait]
impl Admin for AdminService {
    async fn get_node(&self, _: Request<GetNodeRequest>) -> Reply<Node> {
        let (config_hash, config_error) = self.0.config.status();
        Ok(Response::new(Node {
            role: self.0.role.name().to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            cluster: self.0.config.get().cluster.name.clone(),
            config_hash,
            config_error: config_error.unwrap_or_default(),
            live_shards: self.0.shards.live(),
        }))
    }

    async fn get_cluster_status(
        &self,
        _: Request<GetClusterStatusRequest>,
    ) -> Reply<ClusterStatus> {
        let shards = &self.0.shards;
        let calls = (0..shards.count()).map(|shard| async move {
            let request = Kind::Status(GetClusterStatusRequest {});
            let reply = shards.call(shard, request, STATUS_PATIENCE).await;
            reply.unwrap_or_else(|failure| ShardStatus {
                shard,
                error: failure.message,
                ..ShardStatus::default()
            })
        });
        let shards = join_all(calls).await;
        Ok(Response::new(ClusterStatus { shards }))
    }

    async fn transfer_leader(
        &self,
        request: Request<TransferLeaderRequest>,
    ) -> Reply<TransferLeaderResponse> {
        let (request, shards) = (request.into_inner(), &self.0.shards);
        let TransferLeaderRequest { shard, replica } = request;
        let missing = |what: String| {
            Status::invalid_argument(format!(
                "there is no {what}; they count from 0, and `halfmq cluster status` lists them"
            ))
        };
        if shard >= shards.count() {
            return Err(missing(format!("shard {shard}")));
        }
        if !limits::REPLICA.contains(&replica) {
            return Err(missing(format!("replica {replica}")));
        }
        let moved = shards.call::<Done>(shard, Kind::TransferLeader(request), TRANSFER_PATIENCE);
        moved.await.map_err(status)?;
        Ok(Response::new(TransferLeaderResponse {}))
    }

    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Reply<Topic> {
        let request = request.into_inner();
        check_topic(&request.name)?;
        let (shards, create) = (&self.0.shards, || Kind::CreateTopic(request.clone()));
        // Settings that the existing topic refuses must not reach a shard that lacks it.
        if let Some(holder) = self.holder_of(&request.name).await {
            let created = shards.call::<Topic>(holder, create(), PATIENCE).await;
            created.map_err(status)?;
        }
        let parts = shards.call_all::<Topic>(create(), PATIENCE).await;
        let topic = merge(parts.map_err(status)?).pop();
        Ok(Response::new(topic.unwrap_or_default()))
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Reply<ListTopicsResponse> {
        let request = Kind::ListTopics(request.into_inner());
        let parts = self.0.shards.call_all(request, PATIENCE).await;
        let parts: Vec<ListTopicsResponse> = parts.map_err(status)?;
        let topics = merge(parts.into_iter().flat_map(|part| part.topics));
        Ok(Response::new(ListTopicsResponse { topics }))
    }

    async fn describe_topic(&self, request: Request<DescribeTopicRequest>) -> Reply<Topic> {
        let request = request.into_inner();
        check_topic(&request.name)?;
        self.whole_topic(&request.name).await.map(Response::new)
    }

    async fn delete_topic(
        &self,
        request: Request<DeleteTopicRequest>,
    ) -> Reply<DeleteTopicResponse> {
        let request = request.into_inner();
        check_topic(&request.name)?;
        // Each shard checks this too, but one must not delete its part while another refuses.
        let topic = self.whole_topic(&request.name).await?;
        let unsettled = topic.pending + topic.parked + topic.conflicted;
        if unsettled > 0 {
            return Err(Status::failed_precondition(format!(
                "the topic has {unsettled} pending, parked or conflicted transactions; \
                 settle them first"
            )));
        }
        let delete = Kind::DeleteTopic(cluster::DeleteRequest {
            name: request.name,
            created_ms: topic.created_ms,
        });
        let shards = &self.0.shards;
        let calls = (0..shards.count()).map(|shard| shards.call(shard, delete.clone(), PATIENCE));
        for deleted in join_all(calls).await {
            let _: Done = deleted.map_err(|mut failure| {
                if shards.count() > 1 {
                    failure.message += "; other shards may have deleted their part, \
                                        so delete the topic again or create it again";
                }
                status(failure)
            })?;
        }
        Ok(Response::new(DeleteTopicResponse {}))
    }

    async fn create_group(&self, request: Request<CreateGroupRequest>) -> Reply<Group> {
        let request = request.into_inner();
        names::check_group(&request.name).map_err(Status::invalid_argument)?;
        let created = self
            .0
            .shards
            .call_all::<Group>(Kind::CreateGroup(request), PATIENCE);
        let group = created.await.map_err(status)?.pop();
        Ok(Response::new(group.unwrap_or_default()))
    }

    async fn describe_group(&self, _: Request<DescribeGroupRequest>) -> Reply<GroupDescription> {
        Err(Status::unimplemented("this version lacks the call"))
    }

    async fn delete_group(&self, _: Request<DeleteGroupRequest>) -> Reply<DeleteGroupResponse> {
        Err(Status::unimplemented("this version lacks the call"))
    }

    async fn reset_group(&self, _: Request<ResetGroupRequest>) -> Reply<GroupDescription> {
        Err(Status::unimplemented("this version lacks the call"))
    }

    async fn redrive_group(&self, _: Request<RedriveGroupRequest>) -> Reply<RedriveGroupResponse> {
        Err(Status::unimplemented("this version lacks the call"))
    }

    async fn find_messages(&self, _: Request<FindMessagesRequest>) -> Reply<FindMessagesResponse> {
        Err(Status::unimplemented("this version lacks the call"))
    }

    async fn list_groups(&self, request: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        let request = Kind::ListGroups(request.into_inner());
        let parts = self.0.shards.call_all(request, PATIENCE).await;
        let parts: Vec<ListGroupsResponse> = parts.map_err(status)?;
        let groups = parts.into_iter().flat_map(|part| part.groups);
        let by_name = BTreeMap::from_iter(groups.map(|group| (group.name.clone(), group)));
        let groups = by_name.into_values().collect();
        Ok(Response::new(ListGroupsResponse { groups }))
    }

    /// A page comes from one shard. Its token is that shard's number and that shard's own token.
    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        let (mut request, shards) = (request.into_inner(), &self.0.shards);
        if !request.topic.is_empty() {
            check_topic(&request.topic)?;
        }
        let token = std::mem::take(&mut request.page_token);
        let mut shard = 0;
        if !token.is_empty() {
            let bad = || Status::invalid_argument("the page token is bad; start again without one");
            shard = shards.owner_of(&token).ok_or_else(bad)?;
            request.page_token = token.split_once('-').ok_or_else(bad)?.1.to_owned();
        }
        let topic = request.topic.clone();
        let page = shards.call(shard, Kind::ListTransactions(request), PATIENCE);
        let mut page = match page.await {
            Err(failure) if failure.fault() == Fault::UnknownTopic => {
                self.whole_topic(&topic).await?;
                ListTransactionsResponse::default()
            }
            page => page.map_err(status)?,
        };
        if !page.next_page_token.is_empty() {
            page.next_page_token = format!("{shard}-{}", page.next_page_token);
        } else if shard + 1 < shards.count() {
            page.next_page_token = format!("{}-", shard + 1);
        }
        Ok(Response::new(page))
    }

    async fn get_transaction(&self, request: Request<GetTransactionRequest>) -> Reply<Transaction> {
        let request = request.into_inner();
        let id = request.id.clone();
        self.one_transaction(&id, Kind::GetTransaction(request))
            .await
    }

    async fn settle_transaction(
        &self,
        request: Request<SettleTransactionRequest>,
    ) -> Reply<Transaction> {
        let request = request.into_inner();
        let id = request.id.clone();
        self.one_transaction(&id, Kind::SettleTransaction(request))
            .await
    }
}
