//! The admin API's calls for the consumer group [`GROUP`].

use halfmq::client::{Client, Error};
use halfmq_protocol::admin::*;

use super::TOPIC;
use super::wire::GROUP;

pub fn settings(fifo: bool, max_attempts: u32, backoff_ms: &[u32]) -> CreateGroupRequest {
    CreateGroupRequest {
        name: GROUP.into(),
        fifo,
        max_attempts,
        backoff_ms: backoff_ms.into(),
        update: false,
    }
}

pub async fn create(client: &Client, request: CreateGroupRequest) -> Result<Group, Error> {
    client
        .admin(request, async |api, r| api.create_group(r).await)
        .await
}

pub async fn describe(client: &Client) -> Result<GroupDescription, Error> {
    let request = DescribeGroupRequest { name: GROUP.into() };
    client
        .admin(request, async |api, r| api.describe_group(r).await)
        .await
}

pub async fn reset(client: &Client, to_ms: u64) -> Result<GroupDescription, Error> {
    let (name, topic) = (GROUP.into(), TOPIC.into());
    let request = ResetGroupRequest { name, topic, to_ms };
    client
        .admin(request, async |api, r| api.reset_group(r).await)
        .await
}

pub async fn redrive(
    client: &Client,
    limit: u32,
    until_ms: u64,
) -> Result<RedriveGroupResponse, Error> {
    let request = RedriveGroupRequest {
        name: GROUP.into(),
        limit,
        until_ms,
    };
    client
        .admin(request, async |api, r| api.redrive_group(r).await)
        .await
}

pub async fn delete(client: &Client) -> Result<DeleteGroupResponse, Error> {
    let request = DeleteGroupRequest { name: GROUP.into() };
    client
        .admin(request, async |api, r| api.delete_group(r).await)
        .await
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, expected: tonic::Code) {
    let is_expected = matches!(result, Err(Error::Failed { code, .. }) if code == expected);
    assert!(is_expected, "expected {expected:?}, but got {result:?}");
}
