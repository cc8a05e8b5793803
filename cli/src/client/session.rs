//! The Telemetry stream and the heartbeats that keep a client known to the server.

use std::collections::VecDeque;
use std::time::Duration;

use futures::{StreamExt, stream};
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::telemetry_command::Command;
use halfmq_protocol::rocketmq::{
    ClientType, HeartbeatRequest, Language, NotifyClientTerminationRequest, Publishing, Resource,
    Settings, TelemetryCommand, Ua,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::{
    Check, Client, Endpoint, Error, REQUEST_TIMEOUT, Result, accepted, resource, wire_duration,
};

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Far more than a broker leaves unanswered. Any beyond it meet silence, and are repeated.
const MAX_EARLY_CHECKS: usize = 4096;

/// An open Telemetry stream. Dropping it ends the stream as a crash would, without notice.
pub struct Session {
    client: Client,
    group: Option<Resource>,
    commands: Streaming<TelemetryCommand>,
    /// A client that has already sent halves can be checked before its Settings are answered.
    early_checks: VecDeque<Check>,
    _heartbeats: AbortOnDropHandle<()>,
    /// Ends our side. Dropping `commands` alone leaves the stream open while the client lives.
    _outbound: DropGuard,
}

impl Session {
    /// Announces a producer of `topics`, which the broker may then ask about their halves.
    pub async fn producer(client: &Client, topics: &[&str]) -> Result<Self> {
        Self::open(client, publishing(topics.iter().copied())).await
    }

    pub(super) async fn open(client: &Client, role: PubSub) -> Result<Self> {
        let heartbeat = heartbeat(&role);
        let settings = settings(&client.endpoint, role);
        let dropped = CancellationToken::new();
        let outbound = dropped.clone().drop_guard();
        let (commands, early_checks) = client
            .within(REQUEST_TIMEOUT, handshake(client, settings, dropped))
            .await?;
        Ok(Self {
            client: client.clone(),
            group: heartbeat.group.clone(),
            commands,
            early_checks,
            _heartbeats: AbortOnDropHandle::new(tokio::spawn(beat(client.clone(), heartbeat))),
            _outbound: outbound,
        })
    }

    /// Waits for the broker's next check. Cancelling the wait loses none.
    pub async fn next_check(&mut self) -> Result<Check> {
        if let Some(check) = self.early_checks.pop_front() {
            return Ok(check);
        }
        loop {
            let next = next_command(&self.client, &mut self.commands).await?;
            match next.command {
                Some(Command::RecoverOrphanedTransactionCommand(check)) => return Ok(check.into()),
                None if next.status.is_some() => accepted(next.status)?,
                _ => {}
            }
        }
    }

    /// Tells the server that the client is leaving.
    pub async fn close(self) {
        let request = self
            .client
            .request(NotifyClientTerminationRequest { group: self.group });
        // A courtesy: the server also notices the stream's end.
        let _ = self
            .client
            .messaging()
            .notify_client_termination(request)
            .await;
    }
}

pub(crate) fn publishing<'a>(topics: impl Iterator<Item = &'a str>) -> PubSub {
    PubSub::Publishing(Publishing {
        topics: topics.filter_map(resource).collect(),
        validate_message_type: true,
        ..Default::default()
    })
}

pub(crate) fn heartbeat(role: &PubSub) -> HeartbeatRequest {
    let (client_type, group) = match role {
        PubSub::Publishing(_) => (ClientType::Producer, None),
        PubSub::Subscription(it) => (ClientType::SimpleConsumer, it.group.clone()),
    };
    HeartbeatRequest {
        group,
        client_type: client_type.into(),
    }
}

/// The command that opens a session.
pub(crate) fn settings(endpoint: &Endpoint, role: PubSub) -> TelemetryCommand {
    let settings = Settings {
        client_type: Some(heartbeat(&role).client_type),
        access_point: Some(endpoint.to_wire()),
        request_timeout: wire_duration(REQUEST_TIMEOUT),
        user_agent: Some(Ua {
            language: Language::Rust.into(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            platform: std::env::consts::OS.to_owned(),
            ..Default::default()
        }),
        pub_sub: Some(role),
        ..Default::default()
    };
    TelemetryCommand {
        status: None,
        command: Some(Command::Settings(settings)),
    }
}

async fn handshake(
    client: &Client,
    settings: TelemetryCommand,
    dropped: CancellationToken,
) -> Result<(Streaming<TelemetryCommand>, VecDeque<Check>)> {
    // The server takes the end of our side for the end of the session.
    let outbound = stream::iter([settings]).chain(stream::pending());
    let outbound = outbound.take_until(dropped.cancelled_owned());
    let request = client.request_without_deadline(outbound);
    let mut commands = client.reply(client.messaging().telemetry(request)).await?;
    let mut early_checks = VecDeque::new();
    loop {
        let next = next_command(client, &mut commands).await?;
        let Some(Command::RecoverOrphanedTransactionCommand(check)) = next.command else {
            return accepted(next.status).map(|()| (commands, early_checks));
        };
        if early_checks.len() < MAX_EARLY_CHECKS {
            early_checks.push_back(check.into());
        }
    }
}

async fn next_command(
    client: &Client,
    commands: &mut Streaming<TelemetryCommand>,
) -> Result<TelemetryCommand> {
    let next = commands.message().await;
    next.map_err(|status| client.failed(&status))?
        .ok_or_else(|| Error::no_answer(&client.endpoint, "the Telemetry stream ended"))
}

async fn beat(client: Client, heartbeat: HeartbeatRequest) {
    let mut ticks = tokio::time::interval(HEARTBEAT_INTERVAL);
    loop {
        ticks.tick().await;
        // A lasting failure shows in the calls that matter.
        let _ = client
            .messaging()
            .heartbeat(client.request(heartbeat.clone()))
            .await;
    }
}
