//! A client's Telemetry stream, its heartbeats, and its answers to checks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::telemetry_command::Command;
use halfmq_protocol::rocketmq::{
    EndTransactionRequest, NotifyClientTerminationRequest, TelemetryCommand, TransactionResolution,
    TransactionSource,
};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::channel::{Channel, Method, Payload};
use crate::bench::messages::Messages;
use crate::bench::outcome::Result;
use crate::client::{Check, Error, accepted, resource, session};

/// The stream is not read while this many answers are in flight.
const CONCURRENT_ANSWERS: usize = 64;

/// Returns once the server has accepted the settings. The channel retires when the session ends.
pub async fn open(
    channel: &Arc<Channel>,
    role: &PubSub,
    messages: &Arc<Messages>,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let settings = Payload::of(&session::settings(&channel.endpoint, role.clone()));
    let (opened, opening) = oneshot::channel();
    let (listener, messages) = (channel.clone(), messages.clone());
    tasks.spawn(async move {
        let mut opened = Some(opened);
        let ended = listen(&listener, settings, &messages, &mut opened).await;
        listener.is_retired.store(true, Relaxed);
        if let (Some(opened), Err(failure)) = (opened, ended) {
            let _ = opened.send(Err(failure));
        }
    });
    let ended = |_| Error::no_answer(&channel.endpoint, "the Telemetry stream ended");
    channel
        .in_time(async { opening.await.map_err(ended)? })
        .await?;

    let (channel, heartbeat) = (channel.clone(), session::heartbeat(role));
    tasks.spawn(async move {
        loop {
            // A lasting failure shows in the calls that matter.
            let _ = channel.ask::<()>(Method::Heartbeat, &heartbeat).await;
            tokio::time::sleep(session::HEARTBEAT_INTERVAL).await;
        }
    });
    Ok(())
}

pub async fn leave(channel: &Channel, role: &PubSub) {
    let group = session::heartbeat(role).group;
    let request = NotifyClientTerminationRequest { group };
    // A courtesy: the server also notices the stream's end.
    let _ = (channel.ask::<()>(Method::NotifyClientTermination, &request)).await;
}

async fn listen(
    channel: &Channel,
    settings: Payload,
    messages: &Messages,
    opened: &mut Option<oneshot::Sender<Result<()>>>,
) -> Result<()> {
    let (_outbound, mut commands) = channel.converse(Method::Telemetry, settings).await?;
    let mut answers = FuturesUnordered::new();
    loop {
        let next = tokio::select! {
            next = commands.next(), if answers.len() < CONCURRENT_ANSWERS => next?,
            Some(()) = answers.next() => continue,
        };
        let Some(TelemetryCommand { status, command }) = next else {
            return Ok(());
        };
        if let Some(Command::RecoverOrphanedTransactionCommand(check)) = command {
            answers.push(answer(channel, messages, check.into()));
            continue;
        }
        if status.is_some() {
            accepted(status)?;
        }
        if let Some(opened) = opened.take() {
            let _ = opened.send(Ok(()));
        }
    }
}

/// Commits this run's halves. Of anyone else's it knows nothing, and says so.
async fn answer(channel: &Channel, messages: &Messages, Check { half, .. }: Check) {
    let resolution = match messages.checked(&half.message_id) {
        true => TransactionResolution::Commit,
        false => TransactionResolution::Unspecified,
    };
    let request = EndTransactionRequest {
        topic: resource(&half.topic),
        message_id: half.message_id,
        transaction_id: half.transaction_id,
        resolution: resolution.into(),
        source: TransactionSource::SourceServerCheck.into(),
        ..Default::default()
    };
    // A failed answer needs no handling: the broker asks again.
    let _ = channel.ask::<()>(Method::EndTransaction, &request).await;
}
