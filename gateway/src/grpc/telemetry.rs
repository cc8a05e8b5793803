//! The Telemetry stream: the client's Settings are answered, and checks go out.

use std::sync::Arc;

use halfmq_config::names;
use halfmq_protocol::cluster::Check;
use halfmq_protocol::rocketmq::retry_policy::Strategy;
use halfmq_protocol::rocketmq::settings::PubSub;
use halfmq_protocol::rocketmq::telemetry_command::Command;
use halfmq_protocol::rocketmq::{
    Code, ExponentialBackoff, Metric, RecoverOrphanedTransactionCommand, Resource, RetryPolicy,
    Settings, Status, TelemetryCommand,
};
use tonic::Streaming;

use super::Stream;
use super::caller::Caller;
use super::consume::{DEFAULT_POLL, MAX_BATCH};
use super::message::{MAX_BODY_BYTES, present};
use super::status::{ok, status};
use crate::Gateway;
use crate::producers::ProducerStream;

struct Session {
    gateway: Arc<Gateway>,
    inbound: Streaming<TelemetryCommand>,
    stream: ProducerStream,
}

/// The server never closes a healthy stream: some clients take minutes to open another.
pub(super) fn open(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    inbound: Streaming<TelemetryCommand>,
) -> Result<Stream<TelemetryCommand>, Status> {
    let stream = gateway.producers.open_stream(&caller.id).ok_or_else(|| {
        status(
            Code::TooManyRequests,
            "this node has too many clients; add nameservers",
        )
    })?;
    let session = Session {
        gateway: gateway.clone(),
        inbound,
        stream,
    };
    Ok(Box::pin(futures::stream::unfold(
        session,
        |mut session| async {
            let (status, command) = (Some(ok()), Some(session.next().await?));
            Some((Ok(TelemetryCommand { status, command }), session))
        },
    )))
}

impl Session {
    async fn next(&mut self) -> Option<Command> {
        loop {
            tokio::select! {
                biased;
                () = self.gateway.draining.cancelled() => return None,
                inbound = self.inbound.message() => {
                    if let Some(Command::Settings(settings)) = inbound.ok()??.command {
                        return Some(Command::Settings(self.answer(settings)));
                    }
                }
                check = self.stream.next_check() => return check.map(check_command),
            }
        }
    }

    /// Clients adopt what the answer says, and take a missing limit for zero.
    fn answer(&self, mut settings: Settings) -> Settings {
        let ms = |ms| std::time::Duration::from_millis(ms).try_into().ok();
        let backoff = |max_attempts, initial_ms, max_ms| RetryPolicy {
            max_attempts,
            strategy: Some(Strategy::ExponentialBackoff(ExponentialBackoff {
                initial: ms(initial_ms),
                max: ms(max_ms),
                multiplier: 2.0,
            })),
        };
        match &mut settings.pub_sub {
            Some(PubSub::Publishing(publishing)) => {
                for topic in &publishing.topics {
                    if names::check_topic(&topic.name).is_ok() {
                        let producers = &self.gateway.producers;
                        producers.add_topic(&self.stream.client_id, &topic.name);
                    }
                }
                publishing.max_body_size = MAX_BODY_BYTES as i32;
                publishing.validate_message_type = true;
                settings.backoff_policy = Some(backoff(3, 10, 1000));
            }
            Some(PubSub::Subscription(subscription)) => {
                subscription.fifo = Some(false);
                subscription.receive_batch_size = Some(MAX_BATCH);
                subscription.long_polling_timeout = DEFAULT_POLL.try_into().ok();
                settings.backoff_policy = Some(backoff(17, 1000, 7_200_000));
            }
            None => {}
        }
        settings.metric = Some(Metric::default());
        settings
    }
}

fn check_command(check: Check) -> Command {
    let topic = Resource {
        name: check.topic,
        ..Resource::default()
    };
    Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand {
        message: Some(present(topic, check.message.unwrap_or_default(), true)),
        transaction_id: check.transaction_id,
    })
}
