//! The flags, and which of them go together.

use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use serde::Serialize;

use crate::client::MAX_BATCH;
use crate::commands::{ClientArgs, duration};

const CLASSIC_NAMESERVER: &str = "127.0.0.1:9876";
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_GRPC_BATCH: u32 = 1024;
const MAX_CLASSIC_BATCH: i64 = halfmq_remoting::batch::MAX_ENTRIES as i64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// That of RocketMQ 5's clients
    Grpc,
    /// That of the classic clients; the endpoint is then a nameserver's, 127.0.0.1:9876 by default
    Remoting,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// A half and its commit
    Transaction,
    /// Halves that stay undecided, to build a backlog
    Half,
    /// Plain messages
    Send,
    /// Receive and acknowledge an existing backlog
    Receive,
}

#[derive(clap::Args)]
#[command(mut_arg("endpoint", |it| it.default_value_if("protocol", "remoting", CLASSIC_NAMESERVER)))]
pub struct BenchArgs {
    /// The protocol to speak
    #[arg(long, default_value = "grpc")]
    pub(super) protocol: Protocol,
    /// What to measure
    #[arg(long, default_value = "transaction")]
    pub(super) workload: Workload,
    /// The topic; use one that nothing else does
    #[arg(long, default_value = "bench")]
    pub(super) topic: String,
    /// Spread the load over this many topics, named TOPIC-0, TOPIC-1 and so on
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=20_000))]
    pub(super) topics: Option<u16>,
    /// The consumer group of the receive workload
    #[arg(long)]
    pub(super) group: Option<String>,
    /// Workers, each with one operation in flight; with --rate, the most that may be in flight
    #[arg(long, visible_alias = "consumers", value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub(super) producers: u16,
    /// Connections that the workers share, each a client of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=10_000))]
    pub(super) connections: u16,
    /// Start this many messages each second, however fast the server answers
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000_000))]
    pub(super) rate: Option<u32>,
    /// Messages in each request [default: 1 for send, 32 for receive]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_CLASSIC_BATCH))]
    batch: Option<u32>,
    /// Acknowledge each received batch with one request, instead of one for each message
    #[arg(long)]
    pub(super) ack_batch: bool,
    /// The size of each body, in bytes or with KiB or MiB
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = size)]
    pub(super) body_size: usize,
    /// Give each message one key: this text and its number, counted from 0
    #[arg(long, value_name = "TEXT")]
    pub(super) key_prefix: Option<String>,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = duration)]
    pub(super) duration: Duration,
    /// Measure this many messages, instead of a duration
    #[arg(long, value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    pub(super) count: Option<u64>,
    /// How long to run before measuring
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub(super) warmup: Duration,
    /// Afterwards, consume as this group and fail unless every committed message arrives
    #[arg(long, value_name = "GROUP")]
    pub(super) verify_group: Option<String>,
    #[command(flatten)]
    pub client: ClientArgs,
}

impl BenchArgs {
    pub(super) fn batch(&self) -> u32 {
        self.batch.unwrap_or(match self.workload {
            Workload::Receive => MAX_BATCH as u32,
            _ => 1,
        })
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        let (workload, receives) = (self.workload, self.workload == Workload::Receive);
        ensure!(!self.duration.is_zero(), "--duration must be over 0s");
        ensure!(
            self.rate.is_some() || self.connections <= self.producers,
            "{} connections are more than {} workers can use; lower --connections, or raise --producers",
            self.connections,
            self.producers
        );
        ensure!(
            !receives || self.group.is_some(),
            "--workload receive needs a consumer group; name one with --group"
        );
        ensure!(
            receives || self.group.is_none(),
            "--group is for --workload receive; to consume what was sent, use --verify-group"
        );
        ensure!(
            receives || !self.ack_batch,
            "--ack-batch is for --workload receive; leave it out"
        );
        ensure!(
            self.verify_group.is_none()
                || matches!(workload, Workload::Transaction | Workload::Send),
            "this workload commits nothing to verify; use --verify-group with --workload transaction or send"
        );
        ensure!(
            self.batch() == 1 || receives || workload == Workload::Send,
            "halves are sent one at a time; use --batch with --workload send or receive"
        );
        ensure!(
            self.protocol == Protocol::Remoting || self.batch() <= MAX_GRPC_BATCH,
            "a gRPC request takes at most {MAX_GRPC_BATCH} messages; lower --batch"
        );
        ensure!(
            receives || self.batch() as usize * self.body_size <= MAX_BODY_BYTES,
            "a batch's bodies would be over 4 MiB; lower --batch or --body-size"
        );
        Ok(())
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = [("KiB", 1 << 10), ("MiB", 1 << 20)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let bytes = number.parse::<usize>().ok();
    bytes
        .and_then(|number| number.checked_mul(unit))
        .filter(|bytes| (1..=MAX_BODY_BYTES).contains(bytes))
        .ok_or("write a size from 1 to 4MiB, such as 512 or 16KiB")
}
