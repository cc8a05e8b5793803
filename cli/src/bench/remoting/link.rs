//! One client's connections to the brokers, and the heartbeats that make it a member of its group.

use std::sync::Arc;
use std::time::Duration;

use halfmq_remoting::bodies::{self, Heartbeat};
use halfmq_remoting::{Frame, code};
use tokio::task::JoinSet;

use super::connection::Connection;
use super::succeeded;
use crate::bench::job::Job;
use crate::bench::net::{Breakable, Redial};
use crate::bench::outcome::Result;
use crate::client::Endpoint;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Link {
    identity: Identity,
    brokers: Vec<(Endpoint, Redial<Broker>)>,
}

struct Identity {
    job: Arc<Job>,
    heartbeat: Frame,
    farewell: Frame,
}

pub struct Broker {
    pub connection: Arc<Connection>,
    _tasks: JoinSet<()>,
}

impl Breakable for Broker {
    fn is_broken(&self) -> bool {
        self.connection.has_ended()
    }
}

impl Identity {
    async fn connect(&self, endpoint: &Endpoint) -> Result<Broker> {
        let (connection, mut tasks) = Connection::open(&self.job, endpoint).await?;
        succeeded(connection.ask(self.heartbeat.clone()).await?)?;
        let (beating, heartbeat) = (connection.clone(), self.heartbeat.clone());
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                // A lasting failure shows in the calls that matter.
                let _ = beating.ask(heartbeat.clone()).await;
            }
        });
        Ok(Broker {
            connection,
            _tasks: tasks,
        })
    }
}

impl Link {
    /// A pull consumer is in no group's list of members, and neither is one that takes no checks.
    pub async fn open(
        job: Arc<Job>,
        endpoints: &[Endpoint],
        producer_group: Option<&str>,
    ) -> Result<Self> {
        let client_id = format!("halfmq-cli@{:016x}", fastrand::u64(..));
        let mut farewell = Frame::request(code::UNREGISTER).with("clientID", &client_id);
        let mut heartbeat = Heartbeat {
            client_id,
            ..Heartbeat::default()
        };
        if let Some(group) = producer_group {
            farewell = farewell.with("producerGroup", group);
            let group_name = group.to_owned();
            heartbeat.producers.push(bodies::Producer { group_name });
        }
        let identity = Identity {
            job,
            heartbeat: Frame::request(code::HEARTBEAT).with_body(bodies::json(&heartbeat)),
            farewell,
        };
        let mut brokers = Vec::new();
        for endpoint in endpoints {
            let broker = identity.connect(endpoint).await?;
            brokers.push((endpoint.clone(), Redial::new(broker)));
        }
        Ok(Self { identity, brokers })
    }

    pub async fn broker(&self, index: usize) -> Result<Arc<Broker>> {
        let (endpoint, broker) = &self.brokers[index];
        broker.get(|| self.identity.connect(endpoint)).await
    }

    /// The answers also show that the brokers have read every one-way request.
    pub async fn close(&self) -> Result<()> {
        for (_, broker) in &self.brokers {
            if let Some(broker) = broker.working() {
                let farewell = self.identity.farewell.clone();
                broker.connection.ask(farewell).await?;
            }
        }
        Ok(())
    }
}
