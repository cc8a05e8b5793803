//! The Telemetry stream: the client's Settings are answered, and checks go out.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use halfmq_config::limits::MAX_BATCH;
use halfmq_config::{names, retry};
use halfmq_protocol::admin::Group;
use halfmq_protocol::cluster::Check;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::telemetry_command::Command;
use halfmq_protocol::rocketmq::{
    ClientType, Code, Language, Metric, RecoverOrphanedTransactionCommand, Resource, Settings,
    Status, TelemetryCommand,
};
use prost::Message as _;
use tokio::time::{Instant, sleep_until};
use tonic::Streaming;

use super::caller::Caller;
use super::present::present;
use super::status::{from_denial, group_name, ok, status};
use super::{Stream, retry_policy};
use crate::Gateway;
use crate::auth::{CONSUME, Need, Pass};
use crate::compression::MAX_BODY_BYTES;
use crate::producers::ProducerStream;
use crate::push::StreamWatch;
use crate::wire::Wire;

/// A client waits 3 s or more for its Settings, and then fails to start.
const GROUP_PATIENCE: Duration = Duration::from_secs(2);
/// Push consumers wait for their open polls when they close, so this is how long that takes.
const PUSH_POLL: Duration = Duration::from_secs(5);
/// The Node.js client listens for its Settings only once it has all its routes, and then waits for
/// minutes if it has missed them. So they are repeated, after pauses that double.
const REPEAT_PAUSES: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(20);
const MAX_REPEATED_BYTES: usize = 4096;

struct Repeat {
    settings: Settings,
    pause: Duration,
    at: Instant,
}

impl Repeat {
    /// It keeps none of the lists that the client sent, which it does not read back.
    fn first(settings: &Settings) -> Option<Box<Self>> {
        if language_of(settings) != Language::NodeJs {
            return None;
        }
        let mut settings = settings.clone();
        settings.access_point = None;
        match &mut settings.pub_sub {
            Some(PubSub::Publishing(publishing)) => publishing.topics = Vec::new(),
            Some(PubSub::Subscription(subscription)) => subscription.subscriptions = Vec::new(),
            None => return None,
        }
        let is_small = settings.encoded_len() <= MAX_REPEATED_BYTES;
        is_small.then(|| Self::after(*REPEAT_PAUSES.start(), &settings))?
    }

    fn after(pause: Duration, settings: &Settings) -> Option<Box<Self>> {
        REPEAT_PAUSES.contains(&pause).then(|| {
            Box::new(Self {
                settings: settings.clone(),
                pause,
                at: Instant::now() + pause,
            })
        })
    }

    /// Safe to cancel.
    async fn next(slot: &mut Option<Box<Self>>) -> Option<Settings> {
        sleep_until(slot.as_ref()?.at).await;
        let Self {
            settings, pause, ..
        } = *slot.take()?;
        *slot = Self::after(pause * 2, &settings);
        Some(settings)
    }
}

fn language_of(settings: &Settings) -> Language {
    settings
        .user_agent
        .as_ref()
        .map(|agent| agent.language())
        .unwrap_or_default()
}

struct Session {
    gateway: Arc<Gateway>,
    pass: Pass,
    inbound: Streaming<TelemetryCommand>,
    stream: ProducerStream,
    repeat: Option<Box<Repeat>>,
    _watch: StreamWatch,
}

/// The server closes a healthy stream only when its key is no longer good: some clients take
/// minutes to open another.
pub(super) fn open(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    wire: Wire,
    inbound: Streaming<TelemetryCommand>,
) -> Result<Stream<TelemetryCommand>, Status> {
    let stream = gateway
        .producers
        .open_stream(&caller.id, caller.pass.clone(), wire);
    let (stream, _watch) = stream
        .zip(gateway.push.watch_stream(&caller.id))
        .ok_or_else(|| {
            status(
                Code::TooManyRequests,
                "this node has too many clients; add nameservers",
            )
        })?;
    let session = Session {
        gateway: gateway.clone(),
        pass: caller.pass.clone(),
        inbound,
        stream,
        repeat: None,
        _watch,
    };
    Ok(Box::pin(futures::stream::unfold(
        Some(session),
        |session| async {
            let mut session = session?;
            let (status, command, rest) = match session.next().await? {
                Ok(command) => (Some(ok()), Some(command), Some(session)),
                Err(refusal) => (Some(refusal), None, None),
            };
            Some((Ok(TelemetryCommand { status, command }), rest))
        },
    )))
}

impl Session {
    async fn next(&mut self) -> Option<Result<Command, Status>> {
        loop {
            tokio::select! {
                biased;
                () = self.gateway.draining.cancelled() => return None,
                denial = self.pass.lapsed(&[]) => return Some(Err(from_denial(denial))),
                inbound = self.inbound.message() => {
                    if let Some(Command::Settings(settings)) = inbound.ok()??.command {
                        // Boxed, or every idle session would keep room for it.
                        let settings = Box::pin(answer(&self.gateway, &self.stream.client_id, &self.pass, settings)).await;
                        self.repeat = Repeat::first(&settings);
                        return Some(Ok(Command::Settings(settings)));
                    }
                }
                Some(settings) = Repeat::next(&mut self.repeat) => {
                    return Some(Ok(Command::Settings(settings)));
                }
                check = self.stream.next_check() => return check.map(check_command).map(Ok),
            }
        }
    }
}

/// Clients adopt what the answer says, and take a missing limit for zero.
async fn answer(
    gateway: &Gateway,
    client_id: &str,
    pass: &Pass,
    mut settings: Settings,
) -> Settings {
    let language = language_of(&settings);
    // A SimpleConsumer uses none of its group's settings, so its start waits for no shard.
    let is_simple = settings.client_type() == ClientType::SimpleConsumer;
    match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            for topic in &publishing.topics {
                if names::check_topic(&topic.name).is_ok() {
                    gateway.producers.add_topic(client_id, &topic.name);
                }
            }
            publishing.max_body_size = MAX_BODY_BYTES as i32;
            publishing.validate_message_type = true;
            settings.backoff_policy = Some(retry_policy::for_producer());
        }
        Some(PubSub::Subscription(subscription)) => {
            // Asking for a group's settings can create it.
            let may_use = |name: &str| pass.rights().meet(Need::Group(CONSUME, name));
            let group = match group_name(subscription.group.clone()) {
                Ok(name) if !is_simple && may_use(&name) => gateway
                    .shards
                    .group_settings(&name, GROUP_PATIENCE)
                    .await
                    .ok(),
                _ => None,
            };
            let group = group.unwrap_or_else(stand_in);
            subscription.fifo = Some(group.fifo);
            subscription.receive_batch_size = Some(MAX_BATCH as i32);
            subscription.long_polling_timeout = PUSH_POLL.try_into().ok();
            settings.backoff_policy = Some(retry_policy::for_consumer(&group, language));
        }
        None => {}
    }
    settings.metric = Some(Metric::default());
    settings
}

/// For a group that is unknown, forbidden or out of reach, since some clients would wait for ever. It is safe
/// for any group: a consumer that is not told FIFO leaves order, attempts and back-off to the shard.
fn stand_in() -> Group {
    Group {
        max_attempts: retry::DEFAULT_MAX_ATTEMPTS,
        backoff_ms: retry::default_backoff_ms(),
        ..Group::default()
    }
}

fn check_command(check: Check) -> Command {
    let topic = Resource {
        name: check.topic,
        ..Resource::default()
    };
    let mut message = present(topic, check.message.unwrap_or_default(), true);
    // Checkers that were written for upstream give up by this count.
    let (name, number) = ("TRANSACTION_CHECK_TIMES".into(), check.number.to_string());
    message.user_properties.insert(name, number);
    Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand {
        message: Some(message),
        transaction_id: check.transaction_id,
    })
}

#[cfg(test)]
mod tests {
    use halfmq_protocol::rocketmq::{Subscription, SubscriptionEntry, Ua};

    use super::*;

    #[test]
    fn repeated_settings_keep_nothing_large() {
        let settings = |hostname: String| Settings {
            user_agent: Some(Ua {
                language: Language::NodeJs.into(),
                hostname,
                ..Ua::default()
            }),
            pub_sub: Some(PubSub::Subscription(Subscription {
                subscriptions: vec![SubscriptionEntry::default(); 10_000],
                ..Subscription::default()
            })),
            ..Settings::default()
        };
        let repeat = Repeat::first(&settings("host".into())).unwrap();
        assert!(repeat.settings.encoded_len() < 20);
        assert!(Repeat::first(&settings("x".repeat(5000))).is_none());
    }
}
