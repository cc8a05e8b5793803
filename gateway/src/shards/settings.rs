//! The settings of a topic or a group, from whichever shard answers first.
//!
//! While none does, the last answer stands in: a failed query makes the Go push consumer drop its
//! assignment.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use halfmq_protocol::admin::{DescribeTopicRequest, Group, Topic};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{Failure, Fault, reply};
use parking_lot::Mutex;

use super::Shards;

/// As many topics as a shard can have.
const MAX_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub(super) struct Remembered<T>(Mutex<HashMap<String, T>>);

impl<T: Clone> Remembered<T> {
    fn update(&self, name: &str, answer: Result<T, Failure>) -> Result<T, Failure> {
        let mut known = self.0.lock();
        match answer {
            Ok(settings) => {
                if known.len() >= MAX_REMEMBERED && !known.contains_key(name) {
                    known.clear();
                }
                known.insert(name.to_owned(), settings.clone());
                Ok(settings)
            }
            Err(failure)
                if matches!(failure.fault(), Fault::UnknownTopic | Fault::UnknownGroup) =>
            {
                known.remove(name);
                Err(failure)
            }
            Err(failure) => known.get(name).cloned().ok_or(failure),
        }
    }
}

impl Shards {
    /// Creates the topic if that is done on first use. Its counts are those of one shard.
    pub(crate) async fn topic_settings(
        &self,
        name: &str,
        patience: Duration,
    ) -> Result<Topic, Failure> {
        let answer = self.first_answer(Kind::Route(name.into()), patience).await;
        self.topics.update(name, answer)
    }

    /// Creates the group if that is done on first use.
    pub(crate) async fn group_settings(
        &self,
        name: &str,
        patience: Duration,
    ) -> Result<Group, Failure> {
        let answer = self
            .first_answer(Kind::UseGroup(name.into()), patience)
            .await;
        self.groups.update(name, answer)
    }

    pub(crate) async fn existing_topic(
        &self,
        name: &str,
        patience: Duration,
    ) -> Result<Topic, Failure> {
        let describe = Kind::DescribeTopic(DescribeTopicRequest { name: name.into() });
        self.topics
            .update(name, self.first_answer(describe, patience).await)
    }

    pub(crate) async fn existing_group(
        &self,
        name: &str,
        patience: Duration,
    ) -> Result<Group, Failure> {
        let find = Kind::FindGroup(name.into());
        self.groups
            .update(name, self.first_answer(find, patience).await)
    }

    /// As a push consumer's latest Settings or assignment found them.
    pub(crate) fn last_group_settings(&self, name: &str) -> Option<Group> {
        self.groups.0.lock().get(name).cloned()
    }

    async fn first_answer<T>(&self, request: Kind, patience: Duration) -> Result<T, Failure>
    where
        T: TryFrom<reply::Kind, Error = Failure>,
    {
        let ask = |shard| self.call_unless_behind(shard, request.clone(), patience);
        let mut answers = FuturesUnordered::from_iter((0..self.count()).map(ask));
        let mut failure = Self::none_reachable();
        while let Some(answer) = answers.next().await {
            match answer {
                Some(Ok(settings)) => return Ok(settings),
                Some(Err(why)) => failure = why,
                None => {}
            }
        }
        Err(failure)
    }
}
