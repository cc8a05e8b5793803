use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{ClientArgs, duration};
use crate::client::{Consumer, Delivery, Subscription};
use crate::output::{self, Row};

/// Messages are held until they are printed, so the command stops early once it has this much.
const MAX_HELD_MIB: usize = 256;
/// The time left to print and acknowledge, once the wait is over.
const ACK_MARGIN: Duration = Duration::from_secs(30);
/// The most that a broker allows.
const MAX_INVISIBLE: Duration = Duration::from_secs(12 * 3600);
const BODY_COLUMN_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct ReceiveArgs {
    topic: String,
    /// The consumer group, which remembers what has been acknowledged
    #[arg(long)]
    group: String,
    /// Take only these tags, as in 'paid||shipped'; the group skips the others
    #[arg(long, value_name = "FILTER", default_value = "*")]
    tag: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Stop waiting for more after this long
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    wait: Duration,
    /// Leave the messages unacknowledged, so that the group gets them again
    #[arg(long)]
    no_ack: bool,
    /// How long the messages stay hidden from the group [default: the wait plus 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    invisible: Option<Duration>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(args: ReceiveArgs) -> anyhow::Result<()> {
    let client = args.client.connect().await?;
    let subscription = Subscription {
        tags: args.tag,
        invisible: args
            .invisible
            .unwrap_or(args.wait.saturating_add(ACK_MARGIN).min(MAX_INVISIBLE)),
        ..Subscription::new(&args.topic, &args.group)
    };
    let mut consumer = Consumer::open(&client, subscription).await?;
    let deliveries = collect(&mut consumer, args.count as usize, args.wait).await?;

    // Printing comes first: what could not be written is not acknowledged.
    let views: Vec<_> = deliveries.iter().map(DeliveryView::from).collect();
    args.client.output.list(&views)?;
    if !args.no_ack {
        let acked = consumer.ack(&deliveries).await;
        acked.context("cannot acknowledge the messages, so the group may get them again")?;
    }
    consumer.close().await;
    Ok(())
}

async fn collect(
    consumer: &mut Consumer,
    count: usize,
    wait: Duration,
) -> anyhow::Result<Vec<Delivery>> {
    let start = Instant::now();
    let mut deliveries: Vec<Delivery> = Vec::new();
    let mut held_bytes = 0;
    while deliveries.len() < count {
        if held_bytes >= MAX_HELD_MIB << 20 {
            output::note(&format!(
                "stopped at {MAX_HELD_MIB} MiB of bodies; run the command again for more"
            ));
            break;
        }
        let left = wait.saturating_sub(start.elapsed());
        let batch = consumer.receive(count - deliveries.len(), left).await?;
        if batch.is_empty() {
            break;
        }
        held_bytes += batch.iter().map(|it| it.body.len()).sum::<usize>();
        deliveries.extend(batch);
    }
    Ok(deliveries)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DeliveryView<'a> {
    topic: &'a str,
    message_id: &'a str,
    queue: i32,
    offset: i64,
    attempt: i32,
    tag: Option<&'a str>,
    keys: &'a [String],
    properties: &'a BTreeMap<String, String>,
    body_bytes: usize,
    /// Exactly one of the two is set, by whether the body is UTF-8.
    body: Option<&'a str>,
    body_base64: Option<String>,
}

impl<'a> From<&'a Delivery> for DeliveryView<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        let text = str::from_utf8(&delivery.body).ok();
        Self {
            topic: &delivery.topic,
            message_id: &delivery.message_id,
            queue: delivery.queue,
            offset: delivery.offset,
            attempt: delivery.attempt,
            tag: delivery.tag.as_deref(),
            keys: &delivery.keys,
            properties: &delivery.properties,
            body_bytes: delivery.body.len(),
            body: text,
            body_base64: text
                .is_none()
                .then(|| BASE64_STANDARD.encode(&delivery.body)),
        }
    }
}

impl Row for DeliveryView<'_> {
    const HEADER: &'static [&'static str] = &["MESSAGE ID", "ATTEMPT", "TAG", "KEYS", "BODY"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.message_id.to_owned(),
            self.attempt.to_string(),
            self.tag.unwrap_or_default().to_owned(),
            self.keys.join(" "),
            match self.body {
                Some(text) => output::excerpt(text, BODY_COLUMN_CHARS),
                None => format!("({} bytes, not text)", self.body_bytes),
            },
        ]
    }
}
