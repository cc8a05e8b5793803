//! Pulls, a group's offsets, and messages that a consumer has failed on.

use std::time::Duration;

use halfmq_config::users::Right;
use halfmq_filter::Filter;
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::send_back_request::Failed;
use halfmq_protocol::cluster::{
    Done, Fault, PullRequest, Pulled, QueryOffsetRequest, SeekRequest, SendBackRequest,
    StoredOffset,
};
use halfmq_remoting::bodies::{self, FilterCheck};
use halfmq_remoting::{Frame, status, sys_flag};

use super::produce::max_retries;
use super::refusal::{Form, group_name, topic_name};
use super::{LONG_PATIENCE, Outcome, PATIENCE, Refusal, Session, misreads_errors, success};
use crate::auth::{CONSUME, Need, Pass};

const MAX_PULLED_MESSAGES: i32 = 256;
const DEFAULT_PULLED_BYTES: i32 = 256 << 10;
const MAX_PULLED_BYTES: i32 = 1 << 20;
const MAX_WAIT_MS: i64 = 60_000;
/// Clients give a pull 10 s beyond the time that it may wait.
const PULL_PATIENCE: Duration = Duration::from_secs(8);
pub(super) const SQL: &str = "SQL92";

/// Topic, group and queue.
fn place(request: &Frame) -> Result<(String, String, u32), Refusal> {
    let topic = topic_name(request.text("topic")?)?;
    let group = group_name(request.text("consumerGroup")?)?;
    Ok((topic, group, request.required("queueId")?))
}

fn check_sql(text: &str) -> Result<(), Refusal> {
    let refuse = |why: halfmq_filter::FilterError| {
        Refusal::new(status::SUBSCRIPTION_PARSE_FAILED, why.to_string())
    };
    Filter::parse(text, true).map(drop).map_err(refuse)
}

pub(super) fn check_filter(request: &Frame) -> Outcome {
    let subscription = bodies::parse::<FilterCheck>(&request.body)?.subscription_data;
    if subscription.expression_type == SQL {
        check_sql(&subscription.sub_string)?;
    }
    Ok(success())
}

impl Session {
    fn read_pull(&self, request: &Frame, offset: u64) -> Result<PullRequest, Refusal> {
        let (topic, group, queue) = place(request)?;
        let flags = request.optional::<i32>("sysFlag")?.unwrap_or(0);
        let if_flagged = |flag, name| match flags & flag {
            0 => Ok(None),
            _ => request.optional::<i64>(name),
        };
        let sql = request.optional_text("expressionType") == Some(SQL);
        let filter = (flags & sys_flag::PULL_HAS_FILTER != 0)
            .then(|| request.optional_text("subscription").unwrap_or(""));
        if let Some(text) = filter.filter(|_| sql) {
            check_sql(text)?;
        }
        let max_bytes = request.optional::<i32>("maxMsgBytes")?.filter(|it| *it > 0);
        Ok(PullRequest {
            client_id: self
                .state
                .lock()
                .joined
                .get(&group)
                .cloned()
                .unwrap_or_default(),
            topic,
            group,
            queue,
            offset,
            max_messages: request
                .required::<i32>("maxMsgNums")?
                .clamp(1, MAX_PULLED_MESSAGES) as u32,
            max_bytes: max_bytes
                .unwrap_or(DEFAULT_PULLED_BYTES)
                .min(MAX_PULLED_BYTES) as u32,
            wait_ms: if_flagged(sys_flag::PULL_MAY_WAIT, "suspendTimeoutMillis")?
                .map_or(0, |ms| ms.clamp(0, MAX_WAIT_MS) as u32),
            commit: if_flagged(sys_flag::PULL_COMMITS, "commitOffset")?
                .and_then(|it| it.try_into().ok()),
            filter: filter.map(str::to_owned),
            sql,
            may_be_sql: request.language == "GO",
            filter_version: request.optional("subVersion")?.unwrap_or(0),
        })
    }

    pub(super) async fn pull(&self, request: &Frame, pass: &Pass) -> Outcome {
        let offset = request.required::<i64>("queueOffset")?;
        let mut pull = self.read_pull(request, offset.max(0) as u64)?;
        if offset < 0 {
            pull.wait_ms = 0;
        }
        let (topic, from) = (pull.topic.clone(), pull.offset);
        let patience = Duration::from_millis(pull.wait_ms.into()) + PULL_PATIENCE;
        let needs = [
            Need::Topic(CONSUME, &topic),
            Need::Group(CONSUME, request.text("consumerGroup")?),
        ];
        let pulled: Pulled = tokio::select! {
            // First, so that its offset is stored even if the client has gone.
            biased;
            pulled = self.node.call(Kind::Pull(pull), patience) => pulled?,
            denial = pass.lapsed(&needs) => return Err(denial.into()),
            () = self.ended.cancelled() => {
                return Err(Refusal::new(status::SERVICE_NOT_AVAILABLE, "this connection is closing; connect again"));
            }
        };
        let records = self.records(request, &topic, pulled.messages).await?;
        let (response, next) = match records.cut_at.unwrap_or(pulled.next) {
            next if pulled.moved => (Frame::response(status::PULL_OFFSET_MOVED), next),
            _ if offset < 0 => (Frame::response(status::PULL_OFFSET_MOVED), from),
            next if !records.bytes.is_empty() => (success().with_body(records.bytes), next),
            next if next > from => (Frame::response(status::PULL_AGAIN), next),
            next => (Frame::response(status::PULL_NOT_FOUND), next),
        };
        Ok(response
            .with("nextBeginOffset", next)
            .with("minOffset", pulled.start)
            .with("maxOffset", pulled.end)
            .with("suggestWhichBrokerId", 0))
    }

    pub(super) async fn query_offset(&self, request: &Frame) -> Outcome {
        let (topic, group, queue) = place(request)?;
        let query = Kind::QueryOffset(QueryOffsetRequest {
            topic,
            group,
            queue,
            start_if_young: request.optional("setZeroIfNotFound")?.unwrap_or(true),
        });
        match self.node.call(query, PATIENCE).await {
            Ok(StoredOffset {
                offset: Some(offset),
            }) => Ok(success().with("offset", offset)),
            Ok(_) => Err(Refusal::new(
                status::QUERY_NOT_FOUND,
                "the group has no offset in this queue yet",
            )),
            Err(failure) => {
                let has_none = matches!(failure.fault(), Fault::UnknownTopic | Fault::Invalid);
                Err(Refusal::from(failure).hang_up_if(!has_none && misreads_errors(request)))
            }
        }
    }

    pub(super) async fn update_offset(&self, request: &Frame) -> Outcome {
        let (topic, group, queue) = place(request)?;
        let seek = Kind::Seek(SeekRequest {
            topic,
            group,
            queue,
            offset: request.required("commitOffset")?,
            reset: false,
        });
        let patience = if request.is_one_way() {
            LONG_PATIENCE
        } else {
            PATIENCE
        };
        let Done {} = self.node.call(seek, patience).await?;
        Ok(success())
    }

    pub(super) async fn send_back(&self, request: &Frame, pass: &Pass) -> Outcome {
        let sent = async {
            let locator = request.required("offset")?;
            let back = Kind::SendBack(Box::new(SendBackRequest {
                group: group_name(request.text("group")?)?,
                failed: Some(Failed::Locator(locator)),
                delay_level: request.optional("delayLevel")?.unwrap_or(0),
                max_retries: max_retries(request)?,
                offset_id: self.offset_id(locator).to_string(),
                request_id: None,
                scope: pass.rights().scope(Right::Consume),
            }));
            let sent = self.node.call(back, PATIENCE).await;
            sent.map(|Done {}| success()).map_err(|failure| Refusal {
                // Consuming must go on while these last, and closing would stall the client's pulls.
                form: match failure.fault() {
                    Fault::DiskFull | Fault::Overloaded if misreads_errors(request) => {
                        Form::Silence
                    }
                    _ => Form::Answer,
                },
                ..pass.noting(failure).into()
            })
        };
        (sent.await).map_err(|refusal: Refusal| refusal.hang_up_if(misreads_errors(request)))
    }
}
