//! The `halfmq` command: the servers, and the tools that talk to them.
//!
//! [`client`] is public for the process-level tests. It is not a supported SDK: applications use
//! the Apache RocketMQ clients.

mod bench;
pub mod client;
mod commands;
mod demo;
mod output;
mod plugin;
mod serve;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;

use crate::commands::{ClientCommand, backup, config};

/// A message broker for transactional messages that Apache RocketMQ clients can use
#[derive(Parser)]
#[command(name = "halfmq", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a commit, a rollback and a check-back, step by step
    Demo,
    /// Run a nameserver and a broker in one process
    Standalone(serve::StandaloneArgs),
    /// Run a broker of a cluster
    Broker(serve::BrokerArgs),
    /// Run a nameserver of a cluster
    Nameserver(serve::NameserverArgs),
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Make a broker's data directory from a backup, to start a new cluster
    Restore(backup::RestoreArgs),
    /// Work with config files
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Print the script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn runtime(&self) -> runtime::Builder {
        match self {
            Self::Demo | Self::Nameserver(_) => runtime::Builder::new_multi_thread(),
            // One core is left to the threads of the log and the index, which every write waits for.
            Self::Standalone(_) | Self::Broker(_) => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                let mut builder = runtime::Builder::new_multi_thread();
                builder.worker_threads((cores - 1).max(1));
                builder
            }
            _ => runtime::Builder::new_current_thread(),
        }
    }

    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo => demo::run().await,
            Self::Standalone(args) => serve::standalone(args).await,
            Self::Broker(args) => serve::broker(args).await,
            Self::Nameserver(args) => serve::nameserver(args).await,
            Self::Client(command) => command.run().await,
            Self::Restore(args) => backup::restore(args).await,
            Self::Config(command) => config::run(command),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "halfmq", &mut script);
                output::line(&String::from_utf8_lossy(&script))
            }
        }
    }
}

/// Runs the command on the process's command line. The name that it runs under picks the program.
pub fn main() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let result = match program.file_name().and_then(OsStr::to_str) {
        Some(plugin::NAME) => plugin::main(),
        Some(plugin::COMPLETER) => plugin::complete(),
        Some(plugin::GUARD) => plugin::guard(),
        _ => {
            let command = Cli::parse().command;
            execute(command.runtime(), command.run())
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn execute(
    mut builder: runtime::Builder,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let runtime = builder.enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
