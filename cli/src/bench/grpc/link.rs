//! One client's connection and session, which are opened anew when either ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use halfmq_protocol::rocketmq::settings::PubSub;
use tokio::task::JoinSet;
use tonic::metadata::{Ascii, MetadataValue};

use super::channel::Channel;
use super::session;
use crate::bench::job::Job;
use crate::bench::net::{Breakable, Redial};
use crate::bench::outcome::Result;
use crate::client;

pub struct Link {
    identity: Identity,
    connection: Redial<Connection>,
}

struct Identity {
    job: Arc<Job>,
    id: MetadataValue<Ascii>,
    /// Without one, the client has no session.
    role: Option<PubSub>,
}

pub struct Connection {
    pub channel: Arc<Channel>,
    _tasks: JoinSet<()>,
}

impl Breakable for Connection {
    fn is_broken(&self) -> bool {
        self.channel.is_retired.load(Relaxed)
    }
}

impl Identity {
    async fn connect(&self) -> Result<Connection> {
        let (channel, mut tasks) = Channel::open(&self.job, &self.id).await?;
        if let Some(role) = &self.role {
            session::open(&channel, role, &self.job.messages, &mut tasks).await?;
        }
        Ok(Connection {
            channel,
            _tasks: tasks,
        })
    }
}

impl Link {
    pub async fn open(job: Arc<Job>, role: Option<PubSub>) -> Result<Self> {
        let id = client::new_id();
        let identity = Identity { job, id, role };
        Ok(Self {
            connection: Redial::new(identity.connect().await?),
            identity,
        })
    }

    pub async fn connection(&self) -> Result<Arc<Connection>> {
        self.connection.get(|| self.identity.connect()).await
    }

    pub async fn close(&self) {
        if let (Some(role), Some(connection)) = (&self.identity.role, self.connection.working()) {
            session::leave(&connection.channel, role).await;
        }
    }
}
