use serde::Serialize;

use super::BenchArgs;
use super::load::Tally;
use super::verify::Verification;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    topic: String,
    producers: u16,
    connections: u16,
    body_bytes: usize,
    undecided: bool,
    seconds: f64,
    transactions: u64,
    transactions_per_second: f64,
    latency_ms: Latency,
    errors: u64,
    first_error: Option<String>,
    checks: u64,
    verification: Option<Verification>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn new(
        args: &BenchArgs,
        tally: &Tally,
        checks: u64,
        verification: Option<Verification>,
    ) -> Self {
        let ms = |quantile| tally.latency_us.value_at_quantile(quantile) as f64 / 1000.0;
        let seconds = tally.elapsed.as_secs_f64();
        Self {
            topic: args.topic.clone(),
            producers: args.producers,
            connections: args.connections,
            body_bytes: args.body_size,
            undecided: args.undecided,
            seconds,
            transactions: tally.latency_us.len(),
            transactions_per_second: tally.latency_us.len() as f64 / seconds,
            latency_ms: Latency {
                p50: ms(0.5),
                p90: ms(0.9),
                p99: ms(0.99),
                p999: ms(0.999),
                max: ms(1.0),
            },
            errors: tally.errors,
            first_error: tally.first_error.clone(),
            checks,
            verification,
        }
    }

    pub fn fields(&self) -> Vec<(&str, String)> {
        let Latency {
            p50,
            p90,
            p99,
            p999,
            max,
        } = self.latency_ms;
        let load = format!(
            "topic {}, producers {}, connections {}, body {} bytes",
            self.topic, self.producers, self.connections, self.body_bytes
        );
        let latency =
            format!("p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p999:.2}, max {max:.2}");
        let delivered = self
            .verification
            .map(|it| format!("{} of {} committed", it.delivered, it.committed));
        let (unit, rate) = if self.undecided {
            ("Halves", "Halves/s")
        } else {
            ("Transactions", "Transactions/s")
        };
        vec![
            ("Load", load),
            (
                unit,
                format!("{} in {:.2} s", self.transactions, self.seconds),
            ),
            (rate, format!("{:.0}", self.transactions_per_second)),
            ("Latency (ms)", latency),
            ("Errors", self.errors.to_string()),
            ("First error", self.first_error.clone().unwrap_or_default()),
            ("Checks", self.checks.to_string()),
            ("Delivered", delivered.unwrap_or_default()),
        ]
    }
}
