//! Consumer groups as they are printed.

use std::time::Duration;

use halfmq_config::duration;
use halfmq_protocol::admin::{Group, GroupDescription, GroupProgress};
use serde::Serialize;

use crate::output::{self, Row};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupView {
    pub name: String,
    fifo: bool,
    pub max_attempts: u32,
    backoff: Vec<String>,
}

impl From<Group> for GroupView {
    fn from(group: Group) -> Self {
        let step = |ms: u32| duration::format(Duration::from_millis(ms.into()));
        Self {
            name: group.name,
            fifo: group.fifo,
            max_attempts: group.max_attempts,
            backoff: group.backoff_ms.into_iter().map(step).collect(),
        }
    }
}

impl GroupView {
    pub fn fifo_text(&self) -> &'static str {
        if self.fifo { "yes" } else { "no" }
    }
}

impl Row for GroupView {
    const HEADER: &[&str] = &["NAME", "FIFO", "MAX ATTEMPTS", "BACK-OFF"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.fifo_text().to_owned(),
            self.max_attempts.to_string(),
            self.backoff.join(","),
        ]
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DescriptionView {
    #[serde(flatten)]
    group: GroupView,
    dead_letters: u64,
    pub topics: Vec<ProgressView>,
}

impl From<GroupDescription> for DescriptionView {
    fn from(description: GroupDescription) -> Self {
        Self {
            group: description.group.unwrap_or_default().into(),
            dead_letters: description.dead_letters,
            topics: description.topics.into_iter().map(Into::into).collect(),
        }
    }
}

impl DescriptionView {
    pub fn fields(&self) -> Vec<(&str, String)> {
        let labels = ["Name", "FIFO", "Max attempts", "Back-off"];
        let settings = labels.into_iter().zip(self.group.cells());
        let dead_letters = ("Dead letters", self.dead_letters.to_string());
        settings.chain([dead_letters]).collect()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProgressView {
    pub topic: String,
    pub lag: u64,
    in_flight: u64,
    oldest_at: Option<String>,
    expired_unread: u64,
    #[serde(skip)]
    oldest_ms: u64,
}

impl From<GroupProgress> for ProgressView {
    fn from(progress: GroupProgress) -> Self {
        Self {
            topic: progress.topic,
            lag: progress.lag,
            in_flight: progress.in_flight,
            oldest_at: output::timestamp(progress.oldest_ms),
            expired_unread: progress.expired_unread,
            oldest_ms: progress.oldest_ms,
        }
    }
}

impl Row for ProgressView {
    const HEADER: &[&str] = &["TOPIC", "LAG", "IN FLIGHT", "OLDEST", "EXPIRED UNREAD"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.topic.clone(),
            self.lag.to_string(),
            self.in_flight.to_string(),
            output::age(self.oldest_ms),
            self.expired_unread.to_string(),
        ]
    }
}
