//! The long run: random faults under full load, and its figures.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::nemesis::Fault;
use super::run::Run;
use crate::checker::Report;
use crate::workload::Options;

const FAILOVER_P99: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Copy)]
pub struct Targets {
    /// The soak's least number of faults
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// The soak's least number of acknowledged transactions
    #[arg(long, default_value_t = 1_000_000)]
    transactions: usize,
}

impl Targets {
    pub fn to_args(self) -> [String; 2] {
        [
            format!("--faults={}", self.faults),
            format!("--transactions={}", self.transactions),
        ]
    }
}

pub fn load(seed: u64) -> Options {
    Options {
        producers: 256,
        other_producers: 8,
        consumers: 12,
        pause: Duration::ZERO,
        unusual_per_mille: 5,
        large_body_bytes: 2 << 10,
        ..Options::new(seed)
    }
}

/// Spreads the transactions over the faults. If the machine is fast, there are more of them.
pub async fn soak(run: &mut Run) -> Result<()> {
    let Targets {
        faults,
        transactions,
    } = run.targets;
    let (mut done, mut acknowledged) = (0, 0);
    for fault in run.shuffled_faults() {
        if done >= faults && acknowledged >= transactions {
            break;
        }
        run.inflict(fault).await?;
        done += 1;
        loop {
            run.progress(100).await?;
            acknowledged = run
                .history
                .facts()
                .messages
                .iter()
                .filter(|it| it.half && it.sends.ok.is_some())
                .count();
            let due = transactions * done.min(faults) / faults.max(1);
            match due.checked_sub(acknowledged) {
                Some(missing @ 1..) => run.progress(missing * 3 / 4).await?,
                _ => break,
            }
        }
    }
    Ok(())
}

/// By nearest rank, of sorted times.
fn percentile(times: &[Duration], percent: usize) -> Option<Duration> {
    times
        .get((times.len() * percent).div_ceil(100).checked_sub(1)?)
        .copied()
}

/// Prints the figures, and fails if a target is missed.
pub fn summarize(run: &Run, report: &Report) -> Result<()> {
    let faults: usize = run.faults.values().sum();
    println!("{faults} faults in {}:", run.history.now());
    for (fault, count) in &run.faults {
        println!("  {count:4} {fault:?}");
    }
    println!(
        "peak memory of a node: {} MiB",
        run.cluster.peak_memory_bytes >> 20
    );
    println!("from the fault to the next acknowledged commit on its shard:");
    let mut p99 = None;
    for kinds in [
        &[Fault::KillLeader][..],
        &[Fault::IsolateLeader],
        &[Fault::KillLeader, Fault::IsolateLeader],
    ] {
        let times = run.failovers.iter().filter(|it| kinds.contains(&it.0));
        let mut times = Vec::from_iter(times.map(|it| it.1));
        times.sort();
        p99 = percentile(&times, 99);
        if let (Some(p50), Some(p99), Some(max)) = (percentile(&times, 50), p99, times.last()) {
            println!(
                "  {kinds:?}: {} times, p50 {p50:?}, p99 {p99:?}, max {max:?}",
                times.len()
            );
        }
    }
    ensure!(faults >= run.targets.faults, "too few faults");
    ensure!(
        report.transactions >= run.targets.transactions,
        "too few transactions"
    );
    ensure!(p99.is_some(), "no leader was lost; ask for more faults");
    ensure!(
        p99 <= Some(FAILOVER_P99),
        "the p99 of failovers is over {FAILOVER_P99:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_p99_of_under_a_hundred_times_is_the_longest() {
        let times = Vec::from_iter((1..=200).map(Duration::from_secs));
        assert_eq!(percentile(&times[..99], 99), Some(times[98]));
        assert_eq!(percentile(&times, 99), Some(times[197]));
        assert_eq!(percentile(&times, 50), Some(times[99]));
        assert_eq!(percentile(&[], 99), None);
    }
}
