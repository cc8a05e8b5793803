//! `kubectl halfmq`: the client commands, through a port-forward to a BrokerCluster.
//!
//! It asks Kubernetes only by running `kubectl`, so the user's kubeconfig means just what it does there.

mod cluster;
mod forward;
mod kubectl;

use std::ffi::OsString;

use anyhow::{Context, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use self::cluster::BrokerCluster;
use self::forward::Forward;
pub use self::forward::{GUARD, guard};
use self::kubectl::Kubectl;
use crate::commands::ClientCommand;
use crate::output;

/// The names under which kubectl looks for a plugin, and for its completions.
pub const NAME: &str = "kubectl-halfmq";
pub const COMPLETER: &str = "kubectl_complete-halfmq";

const GRPC_PORT: u16 = 8081;
const HTTP_PORT: u16 = 5557;

/// Run halfmq's client commands against a BrokerCluster
#[derive(clap::Parser)]
#[command(name = NAME, bin_name = "kubectl halfmq", version)]
struct Plugin {
    #[command(subcommand)]
    command: Command,
    /// The BrokerCluster [default: the only one in the namespace]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Kubernetes")]
    cluster: Option<String>,
    #[command(flatten)]
    kubectl: Kubectl,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Forward the web console to this machine, until interrupted
    Console {
        /// The local port [default: any free one]
        #[arg(long)]
        port: Option<u16>,
    },
}

/// The plugin finds the address itself, so it does not offer `--endpoint`.
fn command_line() -> clap::Command {
    let hide = |arg: clap::Arg| match arg.get_id() == "endpoint" {
        true => arg.hide(true).env(None),
        false => arg,
    };
    Plugin::command().mut_subcommands(|command| command.mut_args(hide))
}

pub fn main() -> anyhow::Result<()> {
    let matches = command_line().get_matches();
    if let Some((name, flags)) = matches.subcommand()
        && name != "console"
        && flags.value_source("endpoint") == Some(ValueSource::CommandLine)
    {
        let why = "the plugin takes no --endpoint; name a --cluster, or run halfmq itself";
        (command_line().error(ErrorKind::ArgumentConflict, why)).exit();
    }
    let plugin = Plugin::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let find = || BrokerCluster::find(&plugin.kubectl, plugin.cluster.as_deref());
    match plugin.command {
        Command::Client(command) => run_client(*command, find),
        Command::Console { port } => console(&find()?, port),
    }
}

fn run_client(
    mut command: ClientCommand,
    find: impl FnOnce() -> anyhow::Result<BrokerCluster>,
) -> anyhow::Result<()> {
    let builder = tokio::runtime::Builder::new_current_thread();
    let Some(args) = command.client_args() else {
        return crate::execute(builder, command.run());
    };
    let cluster = find()?;
    let admin_key = match args.has_key()? {
        true => None,
        false => Some(cluster.admin_key()?),
    };
    let mut forward = Forward::open(&cluster.kubectl, &cluster.pod()?, None, GRPC_PORT)?;
    args.use_tunnel(forward.address.into(), admin_key);
    let result = crate::execute(builder, command.run());
    if result.is_err() && forward.has_ended() {
        let why = forward.wait();
        return result.with_context(|| format!("the port-forward ended ({why}), so try again"));
    }
    result
}

fn console(cluster: &BrokerCluster, port: Option<u16>) -> anyhow::Result<()> {
    let forward = Forward::open(&cluster.kubectl, &cluster.pod()?, port, HTTP_PORT)?;
    output::line(&format!("http://{}/", forward.address))?;
    output::note("Sign in with a BrokerUser's key, or with the admin's, which these print:");
    for field in ["accessKey", "secretKey"] {
        output::note(&format!(
            "  {} get secret {} -o jsonpath='{{.data.{field}}}' | base64 -d",
            cluster.kubectl.for_shell(),
            cluster.admin_secret()
        ));
    }
    output::note("Ctrl-C ends the port-forward.");
    bail!(
        "the port-forward ended ({}); run the command again",
        forward.wait()
    )
}

/// kubectl passes the words after `halfmq`, of which the last is unfinished, and reads Cobra's format.
pub fn complete() -> anyhow::Result<()> {
    const NO_FILE_NAMES: &str = ":4";
    let mut words = Vec::from_iter(std::env::args_os());
    if words.len() < 2 {
        words.resize(2, OsString::new());
    }
    let (last, directory) = (words.len() - 1, std::env::current_dir().ok());
    // The shell puts `--flag=` back itself.
    let unfinished = words[last].to_string_lossy().into_owned();
    let flag = (unfinished.split_inclusive('=').next())
        .filter(|it| it.starts_with("--") && it.ends_with('='))
        .unwrap_or_default();
    let found =
        clap_complete::engine::complete(&mut command_line(), words, last, directory.as_deref());
    for candidate in found.unwrap_or_default() {
        let value = candidate.get_value().to_string_lossy();
        let value = output::escape(value.strip_prefix(flag).unwrap_or(&value));
        match candidate.get_help() {
            _ if candidate.is_hide_set() => {}
            Some(help) => output::line(&format!("{value}\t{help}"))?,
            None => output::line(&value)?,
        }
    }
    output::line(NO_FILE_NAMES)
}
