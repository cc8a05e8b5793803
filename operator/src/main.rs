use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};
use halfmq_config::duration;
use halfmq_operator::api::{self, Log, LogFormat, LogLevel, PullPolicy};
use halfmq_operator::{Images, Lifetimes};

/// Runs halfmq clusters on Kubernetes, from BrokerCluster, Topic, ConsumerGroup and TransactionCheckPolicy resources
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The broker image of clusters that name none
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/halfmq-broker:", env!("CARGO_PKG_VERSION")))]
    broker_image: String,
    /// The nameserver image of clusters that name none
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/halfmq-nameserver:", env!("CARGO_PKG_VERSION")))]
    nameserver_image: String,
    /// The image pull policy of clusters that name none
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent")]
    image_pull_policy: PullPolicy,
    /// How long the nodes' certificates last. They are renewed when a third is left
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = duration::parse)]
    certificate_lifetime: Duration,
    /// How long each cluster's CA lasts. It is replaced when a third is left
    #[arg(long, value_name = "DURATION", default_value = "1095d", value_parser = duration::parse)]
    ca_lifetime: Duration,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:5557")]
    listen: SocketAddr,
    /// The form of the operator's own logs
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe level that the operator logs
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,
}

#[derive(Subcommand)]
enum Command {
    /// Write the CustomResourceDefinitions into each directory
    Crds {
        #[arg(required = true, value_name = "DIR")]
        directories: Vec<PathBuf>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    halfmq_config::init_logging(
        &Log {
            format: cli.log_format,
            level: cli.log_level,
        }
        .into(),
    );
    let outcome = match cli.command {
        Some(Command::Crds { directories }) => {
            directories.iter().try_for_each(|dir| write_crds(dir))
        }
        None => {
            let images = Images {
                broker: cli.broker_image,
                nameserver: cli.nameserver_image,
                pull_policy: cli.image_pull_policy,
            };
            match Lifetimes::new(cli.certificate_lifetime, cli.ca_lifetime) {
                Ok(lifetimes) => halfmq_operator::run(images, lifetimes, cli.listen).await,
                Err(error) => Err(error),
            }
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn write_crds(directory: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
    for (name, text) in api::crd_files()? {
        let path = directory.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}
