//! Asks the nameserver where each topic's queues are.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use halfmq_remoting::{Frame, Malformed, bodies, code, status};
use serde::Deserialize;

use super::connection::Connection;
use super::succeeded;
use crate::bench::args::Workload;
use crate::bench::job::Job;
use crate::bench::net::CONCURRENT_QUERIES;
use crate::bench::outcome::{Failure, Result};
use crate::client::Endpoint;

/// A topic that does not exist borrows this one's route, and its first send creates it.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const NEW_TOPIC_QUEUES: u32 = 4;
const MASTER: &str = "0";
const READ: u32 = 4;
const WRITE: u32 = 2;
/// Far more than any broker has of one topic.
const MAX_QUEUES: u32 = 4096;

#[derive(Clone, Copy)]
pub struct Queue {
    /// An index of [`Routes::brokers`].
    pub broker: usize,
    pub id: u32,
}

#[derive(Default)]
pub struct Routes {
    pub brokers: Vec<Endpoint>,
    /// For each topic of the job. For consumers, a topic that does not exist has none.
    pub queues: Vec<Vec<Queue>>,
    addresses: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    perm: u32,
    read_queue_nums: u32,
    write_queue_nums: u32,
}

impl Routes {
    pub async fn discover(job: &Arc<Job>) -> Result<Self> {
        let (nameserver, _tasks) = Connection::open(job, &job.endpoint).await?;
        let found = stream::iter(&job.topics).map(|topic| query(&nameserver, topic));
        let found: Vec<_> = found.buffered(CONCURRENT_QUERIES).try_collect().await?;
        let sends = job.workload != Workload::Receive;
        let template = match sends && found.iter().any(Option::is_none) {
            true => query(&nameserver, TEMPLATE_TOPIC).await?,
            false => None,
        };
        let mut routes = Self::default();
        for (topic, route) in job.topics.iter().zip(&found) {
            let queues = match (route, &template) {
                (Some(route), _) => routes.queues_of(route, sends, MAX_QUEUES)?,
                (None, Some(template)) => routes.queues_of(template, sends, NEW_TOPIC_QUEUES)?,
                (None, None) => Vec::new(),
            };
            if sends && queues.is_empty() {
                return Err(no_queues(topic));
            }
            routes.queues.push(queues);
        }
        match routes.queues.iter().all(Vec::is_empty) {
            true => Err(no_queues(&job.topics[0])),
            false => Ok(routes),
        }
    }

    fn queues_of(&mut self, route: &Route, sends: bool, most: u32) -> Result<Vec<Queue>> {
        let mut queues = Vec::new();
        for data in &route.queue_datas {
            let (needed, count) = match sends {
                true => (WRITE, data.write_queue_nums),
                false => (READ, data.read_queue_nums),
            };
            let mut brokers = route.broker_datas.iter();
            let broker = brokers.find(|it| it.broker_name == data.broker_name);
            let master = broker.and_then(|it| it.broker_addrs.get(MASTER));
            if let Some(address) = master.filter(|_| data.perm & needed != 0) {
                let broker = self.broker_at(address)?;
                queues.extend((0..count.min(most)).map(|id| Queue { broker, id }));
            }
        }
        // Neighbours are then on different brokers, which a round robin keeps equally busy.
        queues.sort_by_key(|queue| queue.id);
        Ok(queues)
    }

    fn broker_at(&mut self, address: &str) -> Result<usize> {
        if let Some(known) = self.addresses.iter().position(|it| it == address) {
            return Ok(known);
        }
        let malformed = |_| Malformed(format!("a route has {address:?} as a broker's address"));
        self.brokers.push(address.parse().map_err(malformed)?);
        self.addresses.push(address.to_owned());
        Ok(self.brokers.len() - 1)
    }
}

async fn query(nameserver: &Connection, topic: &str) -> Result<Option<Route>> {
    let request = Frame::request(code::ROUTE).with("topic", topic);
    let answer = nameserver.ask(request).await?;
    match answer.code {
        status::TOPIC_NOT_EXIST => Ok(None),
        status::NOT_SUPPORTED => Err(Failure::Permanent(
            "the server gives no routes; name a nameserver with --endpoint, not a broker".into(),
        )),
        _ => Ok(Some(bodies::parse(&succeeded(answer)?.body)?)),
    }
}

fn no_queues(topic: &str) -> Failure {
    Failure::Permanent(format!(
        "no broker serves the topic {topic}; create it, or name another with --topic"
    ))
}
