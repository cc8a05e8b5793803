//! The floor: a bare tonic service that appends each request to a file and syncs in groups.
//!
//! It keeps no state and delivers nothing.
//! It prints its address once it listens, and serves until it is killed.

mod journal;
mod service;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use halfmq_protocol::rocketmq::messaging_service_server::MessagingServiceServer;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::journal::Journal;
use crate::service::Floor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Answer `halfmq bench` on a free loopback port, with the least work that is durable
#[derive(Parser)]
struct Args {
    /// A new file to append the requests to
    #[arg(long, required_unless_present = "echo")]
    file: Option<PathBuf>,
    /// Answer at once and write nothing, to find this machine's limit for RPCs
    #[arg(long, conflicts_with = "file")]
    echo: bool,
}

fn main() -> anyhow::Result<()> {
    let journal = Args::parse()
        .file
        .map(|path| Journal::create(&path).with_context(|| format!("cannot create {path:?}")))
        .transpose()?;
    // As in a broker, one core is left to the writer.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores - 1).max(1))
        .enable_all()
        .build()?
        .block_on(async { tokio::spawn(serve(Floor { journal })).await? })
}

async fn serve(floor: Floor) -> anyhow::Result<()> {
    let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
    println!("{}", incoming.local_addr()?);
    let service = MessagingServiceServer::new(floor);
    Ok(Server::builder()
        .serve_with_incoming(service, incoming)
        .await?)
}
