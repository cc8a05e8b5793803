//! Topics and consumer groups.

use std::io;

use halfmq_engine::{Command, GroupId, Listed, TopicId, TopicKind};
use halfmq_gateway::Role;
use halfmq_protocol::admin::{
    CreateTopicRequest, Group, ListGroupsResponse, ListTopicsResponse, Topic, TopicType,
};
use halfmq_protocol::cluster::{Done, Failure, Fault};
use halfmq_replication::ShardEngine;

use super::Shard;
use super::failure::{OrFail, unknown_topic};

const DEFAULT_QUEUES: u16 = 4;

fn describe(engine: &mut ShardEngine, id: TopicId) -> io::Result<Option<Topic>> {
    let oldest_pending_ms = engine.oldest_pending_ms(id)?.unwrap_or(0);
    Ok(engine.topic(id).map(|topic| Topic {
        name: topic.name.clone(),
        r#type: match topic.kind {
            TopicKind::Any => TopicType::Any.into(),
            TopicKind::Normal => TopicType::Normal.into(),
            TopicKind::Transaction => TopicType::Transaction.into(),
        },
        queues: topic.queues.len() as u32,
        messages: topic.messages(),
        pending: topic.count(Listed::Pending),
        parked: topic.count(Listed::Parked),
        conflicted: topic.count(Listed::Conflicted),
        oldest_pending_ms,
    }))
}

impl Shard {
    pub(super) fn find_topic(&self, name: &str) -> Result<(TopicId, TopicKind), Failure> {
        let found = self
            .replica
            .engine()
            .topic_named(name)
            .map(|t| (t.id, t.kind));
        found.ok_or_else(|| unknown_topic(name))
    }

    /// Creates the topic on its first use, where the config allows that.
    pub(super) async fn topic_for_use(&self, name: &str) -> Result<(TopicId, TopicKind), Failure> {
        let found = self.find_topic(name);
        let by_default = self.role == Role::Standalone;
        if found.is_ok() || !self.config.get().auto_create.topics.unwrap_or(by_default) {
            return found;
        }
        let proposal = self.replica.propose(&Command::CreateTopic {
            name: name.to_owned(),
            kind: TopicKind::Any,
            queues: DEFAULT_QUEUES,
            update: false,
        });
        let created = proposal.await.or_fail_on(name);
        // Someone may have created it first, with other settings.
        self.find_topic(name)
            .or_else(|missing| created.and(Err(missing)))
    }

    pub(super) async fn group_for_use(&self, name: &str) -> Result<GroupId, Failure> {
        let find = || self.replica.engine().group_named(name);
        if find().is_none() && self.config.get().auto_create.groups {
            self.create_group(name.to_owned()).await?;
        }
        find().ok_or_else(|| {
            let message = format!(
                "the consumer group {name} does not exist; create it with `halfmq group create`"
            );
            Failure::new(Fault::UnknownGroup, message)
        })
    }

    pub(super) async fn route(&self, name: &str) -> Result<Topic, Failure> {
        self.topic_for_use(name).await?;
        self.describe_topic(name)
    }

    pub(super) async fn create_topic(&self, create: CreateTopicRequest) -> Result<Topic, Failure> {
        let kind = match TopicType::try_from(create.r#type) {
            Ok(TopicType::Any) => TopicKind::Any,
            Ok(TopicType::Normal) => TopicKind::Normal,
            Ok(TopicType::Transaction) => TopicKind::Transaction,
            Err(_) => {
                let message = "this broker does not know that topic type; upgrade it";
                return Err(Failure::new(Fault::Invalid, message));
            }
        };
        let queues = match create.queues {
            0 => DEFAULT_QUEUES,
            queues => queues.try_into().unwrap_or(u16::MAX),
        };
        // The operator repeats this call, which need not grow the log.
        let existing = self.describe_topic(&create.name);
        if existing
            .as_ref()
            .is_ok_and(|t| (t.r#type, t.queues) == (create.r#type, queues.into()))
        {
            return existing;
        }
        let proposal = self.replica.propose(&Command::CreateTopic {
            name: create.name.clone(),
            kind,
            queues,
            update: create.update,
        });
        proposal.await.or_fail_on(&create.name)?;
        self.describe_topic(&create.name)
    }

    pub(super) fn describe_topic(&self, name: &str) -> Result<Topic, Failure> {
        let (id, _) = self.find_topic(name)?;
        let topic = self
            .replica
            .query(|engine| describe(engine, id))
            .or_fail()?;
        topic.ok_or_else(|| unknown_topic(name))
    }

    pub(super) fn list_topics(&self) -> Result<ListTopicsResponse, Failure> {
        let ids = Vec::from_iter(self.replica.engine().topics().map(|topic| topic.id));
        let mut topics = Vec::new();
        for id in ids {
            topics.extend(
                self.replica
                    .query(|engine| describe(engine, id))
                    .or_fail()?,
            );
        }
        Ok(ListTopicsResponse { topics })
    }

    pub(super) async fn delete_topic(&self, name: &str) -> Result<Done, Failure> {
        let (topic, _) = self.find_topic(name)?;
        let proposal = self.replica.propose(&Command::DeleteTopic { topic });
        proposal.await.or_fail_on(name)?;
        self.consumers.forget(topic);
        Ok(Done {})
    }

    pub(super) async fn create_group(&self, name: String) -> Result<Done, Failure> {
        let proposal = self.replica.propose(&Command::CreateGroup { name });
        proposal.await.or_fail().map(|_| Done {})
    }

    pub(super) fn list_groups(&self) -> ListGroupsResponse {
        let engine = self.replica.engine();
        let groups = engine.groups().map(|name| Group { name: name.into() });
        ListGroupsResponse {
            groups: groups.collect(),
        }
    }
}
