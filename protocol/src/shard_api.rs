//! Conversions that let callers of the shard API name the reply that they expect.

use crate::cluster::{Done, Failure, Fault, Recalled, Received, Renewed, Sent, reply};
use crate::{admin, backup, cluster};

impl Failure {
    pub fn new(fault: Fault, message: impl ToString) -> Self {
        Self {
            fault: fault.into(),
            message: message.to_string(),
        }
    }

    pub fn group_moves() -> Self {
        let message = "not stored: its message group moves to another shard, once its consumers \
                       have finished with the earlier messages; retry";
        Self::new(Fault::Unavailable, message)
    }
}

macro_rules! replies {
    ($($variant:ident($type:ty) $(unboxed by $unbox:tt)?,)*) => {$(
        impl From<$type> for reply::Kind {
            fn from(reply: $type) -> Self {
                Self::$variant(reply.into())
            }
        }

        impl TryFrom<reply::Kind> for $type {
            type Error = Failure;

            fn try_from(reply: reply::Kind) -> Result<Self, Failure> {
                match reply {
                    reply::Kind::$variant(reply) => Ok($($unbox)? reply),
                    _ => Err(Failure::new(Fault::Internal, "the shard gave the wrong kind of reply")),
                }
            }
        }
    )*};
}

replies! {
    Done(Done),
    Sent(Sent),
    Received(Received),
    Topic(admin::Topic),
    Topics(admin::ListTopicsResponse),
    Groups(admin::ListGroupsResponse),
    Transactions(admin::ListTransactionsResponse),
    Transaction(admin::Transaction) unboxed by *,
    Audit(admin::ListAuditResponse),
    Status(admin::ShardStatus),
    Backup(backup::ReadBackupResponse),
    Group(admin::Group),
    GroupDescription(admin::GroupDescription),
    Redriven(admin::RedriveGroupResponse),
    Found(admin::FindMessagesResponse),
    Recalled(Recalled),
    Renewed(Renewed),
    SentBatch(cluster::SentBatch),
    Pulled(cluster::Pulled),
    StoredOffset(cluster::StoredOffset),
    Queues(cluster::Queues),
    Progress(cluster::Progress),
    Members(cluster::Members),
    MembersChanged(cluster::MembersChanged),
    Locked(cluster::Locked),
    Message(admin::FoundMessage) unboxed by *,
    Inventory(cluster::Inventory),
}
