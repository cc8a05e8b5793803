//! The result, as JSON and as a table.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::args::{BenchArgs, Protocol, Workload};
use super::ledger::Verification;
use super::round::Measured;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    protocol: Protocol,
    workload: Workload,
    topic: String,
    producers: u16,
    connections: u16,
    body_bytes: usize,
    rate: Option<u32>,
    seconds: f64,
    completed: u64,
    per_second: f64,
    latency_ms: Latency,
    refused: u64,
    refusal_latency_ms: Option<Latency>,
    service_latency_ms: Latency,
    unsent: u64,
    errors: u64,
    first_error: Option<String>,
    checks: u64,
    cpu_seconds: f64,
    timeline: Vec<u64>,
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

impl Latency {
    fn new(microseconds: &Histogram<u64>) -> Self {
        let ms = |quantile| microseconds.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            p50: ms(0.5),
            p90: ms(0.9),
            p99: ms(0.99),
            p999: ms(0.999),
            max: ms(1.0),
        }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "p50 {:.2}, p90 {:.2}, p99 {:.2}, p99.9 {:.2}, max {:.2}",
            self.p50, self.p90, self.p99, self.p999, self.max
        )
    }
}

impl Report {
    pub fn new(
        args: &BenchArgs,
        measured: &Measured,
        checks: u64,
        verification: Option<Verification>,
    ) -> Self {
        let (tally, seconds) = (&measured.tally, measured.elapsed.as_secs_f64());
        Self {
            protocol: args.protocol,
            workload: args.workload,
            topic: args.topic.clone(),
            producers: args.producers,
            connections: args.connections,
            body_bytes: args.body_size,
            rate: args.rate,
            seconds,
            completed: tally.completed,
            per_second: match tally.completed {
                0 => 0.0,
                completed => completed as f64 / seconds,
            },
            latency_ms: Latency::new(&tally.latency_us),
            refused: tally.refused,
            refusal_latency_ms: (tally.refused > 0).then(|| Latency::new(&tally.refusal_us)),
            service_latency_ms: Latency::new(&tally.service_us),
            unsent: tally.unsent,
            errors: tally.errors,
            first_error: tally.first_error.clone(),
            checks,
            cpu_seconds: measured.cpu.as_secs_f64(),
            timeline: tally.timeline(measured.elapsed),
            verification,
        }
    }

    pub fn fields(&self) -> Vec<(&str, String)> {
        let (unit, per_second) = match self.workload {
            Workload::Transaction => ("Transactions", "Transactions/s"),
            Workload::Half => ("Halves", "Halves/s"),
            Workload::Send => ("Sent", "Sent/s"),
            Workload::Receive => ("Received", "Received/s"),
        };
        let completed = format!("{} in {:.2} s", self.completed, self.seconds);
        let at_fixed_rate = |text: String| self.rate.map(|_| text).unwrap_or_default();
        let service = at_fixed_rate(self.service_latency_ms.to_string());
        let refusal = self.refusal_latency_ms.as_ref().map(Latency::to_string);
        let delivered = self
            .verification
            .map(|it| format!("{} of {} committed", it.delivered, it.committed));
        vec![
            ("Load", self.load()),
            (unit, completed),
            (per_second, format!("{:.0}", self.per_second)),
            ("Latency (ms)", self.latency_ms.to_string()),
            ("From the send (ms)", service),
            ("Refused", self.refused.to_string()),
            ("Refusals (ms)", refusal.unwrap_or_default()),
            ("Unsent", at_fixed_rate(self.unsent.to_string())),
            ("Errors", self.errors.to_string()),
            ("First error", self.first_error.clone().unwrap_or_default()),
            ("Checks", self.checks.to_string()),
            ("Own CPU", format!("{:.2} s", self.cpu_seconds)),
            ("Delivered", delivered.unwrap_or_default()),
        ]
    }

    fn load(&self) -> String {
        let protocol = match self.protocol {
            Protocol::Grpc => "gRPC",
            Protocol::Remoting => "Remoting",
        };
        let workers = match self.workload {
            Workload::Receive => format!("consumers {}", self.producers),
            _ => format!(
                "body {} bytes, producers {}",
                self.body_bytes, self.producers
            ),
        };
        let rate = self.rate.map(|rate| format!(", rate {rate}/s"));
        let (topic, connections, rate) = (&self.topic, self.connections, rate.unwrap_or_default());
        format!("{protocol}, topic {topic}, {workers}, connections {connections}{rate}")
    }
}
