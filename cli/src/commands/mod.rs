//! The client commands, one file each.

mod access;
pub mod backup;
mod body;
pub mod cluster;
pub mod config;
pub mod group;
pub mod message;
pub mod receive;
pub mod send;
mod time;
pub mod topic;
pub mod tx;

use std::time::Duration;

use self::access::AccessArgs;
use crate::bench;
use crate::client::{Access, Client, Credentials, Endpoint};
use crate::output::Format;

/// The commands that talk to a cluster, which `kubectl halfmq` has too.
#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// Show the shards and their replicas, and move leaders
    Cluster(cluster::ClusterArgs),
    /// Create, list, describe and delete topics
    Topic(topic::TopicArgs),
    /// Manage consumer groups: settings, lag, position and dead letters
    Group(group::GroupArgs),
    /// Send one message
    Send(send::SendArgs),
    /// Receive messages as a member of a consumer group
    Receive(receive::ReceiveArgs),
    /// Find messages, and recall delayed ones
    Message(message::MessageArgs),
    /// Inspect and settle transactions
    Tx(tx::TxArgs),
    /// Copy every shard of a running cluster to a new directory, or verify such a copy
    Backup(backup::BackupArgs),
    /// Measure throughput and latency, on halfmq or Apache RocketMQ
    Bench(bench::BenchArgs),
}

impl ClientCommand {
    /// `None` if it needs no cluster after all.
    pub fn client_args(&mut self) -> Option<&mut ClientArgs> {
        Some(match self {
            Self::Cluster(args) => &mut args.client,
            Self::Topic(args) => &mut args.client,
            Self::Group(args) => &mut args.client,
            Self::Send(args) => &mut args.client,
            Self::Receive(args) => &mut args.client,
            Self::Message(args) => &mut args.client,
            Self::Tx(args) => &mut args.client,
            Self::Backup(args) if args.verify => return None,
            Self::Backup(args) => &mut args.client,
            Self::Bench(args) => &mut args.client,
        })
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Cluster(args) => cluster::run(args).await,
            Self::Topic(args) => topic::run(args).await,
            Self::Group(args) => group::run(args).await,
            Self::Send(args) => send::run(args).await,
            Self::Receive(args) => receive::run(args).await,
            Self::Message(args) => message::run(args).await,
            Self::Tx(args) => tx::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Bench(args) => bench::run(args).await,
        }
    }
}

/// The flags that every client command takes.
#[derive(clap::Args)]
#[command(next_display_order = 100)]
pub struct ClientArgs {
    /// The gRPC address of any nameserver or broker
    #[arg(
        long,
        global = true,
        env = "HALFMQ_ENDPOINT",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:8081"
    )]
    pub endpoint: Endpoint,
    /// How to print the result
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub output: Format,
    #[command(flatten)]
    access: AccessArgs,
    /// Used if the flags and variables give no key.
    #[arg(skip)]
    fallback_key: Option<Credentials>,
}

impl ClientArgs {
    pub fn has_key(&self) -> anyhow::Result<bool> {
        Ok(self.access.credentials()?.is_some())
    }

    /// Aims the command at a port-forward, with TLS in case the cluster requires it.
    pub fn use_tunnel(&mut self, endpoint: Endpoint, fallback_key: Option<Credentials>) {
        self.endpoint = endpoint;
        self.fallback_key = fallback_key;
        self.access.tls = true;
    }

    pub fn access(&self) -> anyhow::Result<Access> {
        let mut access = self.access.resolve(&self.endpoint)?;
        access.credentials = access.credentials.or_else(|| self.fallback_key.clone());
        Ok(access)
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        Ok(Client::connect_with(&self.endpoint, &self.access()?).await?)
    }
}

/// Parses a duration flag. The limit keeps all arithmetic on deadlines in range.
pub fn duration(text: &str) -> Result<Duration, String> {
    const MAX: Duration = Duration::from_secs(24 * 3600);
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX => Ok(duration),
        Ok(_) => Err("the most is 24h".to_owned()),
        Err(_) => Err("write a number with its unit, such as 500ms, 10s or 2m".to_owned()),
    }
}
