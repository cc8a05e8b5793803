//! `halfmq bench`: a load generator. It uses only RocketMQ's public protocols, so the same command
//! measures Apache RocketMQ.
//!
//! It often shares a machine with the server, so it has lean clients of its own, in [`grpc`] and
//! [`remoting`]. A [`Fleet`] of them works through one [`round`] to warm up, one to be measured,
//! and one to verify.

mod alarm;
mod args;
mod fleet;
mod grpc;
mod job;
mod ledger;
mod messages;
mod net;
mod outcome;
mod pacer;
mod remoting;
mod report;
mod rota;
mod round;
mod tally;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

pub use self::args::BenchArgs;
use self::args::{Protocol, Workload};
use self::fleet::{Client, Fleet};
use self::job::Job;
use self::ledger::Verification;
use self::report::Report;
use self::round::Extent;
use crate::output;

/// Consumers' requests in flight while they verify.
const VERIFIERS: usize = 32;
/// A server hands out as many of them as it allows.
const VERIFIED_PER_PULL: u32 = 256;

pub async fn run(args: BenchArgs) -> anyhow::Result<()> {
    args.check()?;
    let job = Job::new(&args)?;
    net::raise_open_file_limit();
    match (args.protocol, args.workload) {
        (Protocol::Grpc, Workload::Receive) => {
            measure::<grpc::Consumer, grpc::Consumer>(&args, job).await
        }
        (Protocol::Grpc, _) => measure::<grpc::Producer, grpc::Consumer>(&args, job).await,
        (Protocol::Remoting, Workload::Receive) => {
            measure::<remoting::Consumer, remoting::Consumer>(&args, job).await
        }
        (Protocol::Remoting, _) => {
            measure::<remoting::Producer, remoting::Consumer>(&args, job).await
        }
    }
}

async fn measure<Load: Client, Verifier: Client>(args: &BenchArgs, job: Job) -> anyhow::Result<()> {
    let job = Arc::new(job);
    let fleet = Fleet::<Load>::open(job.clone()).await?;
    if args.warmup > Duration::ZERO {
        round::run(&fleet, Extent::Duration(args.warmup), "warming up").await?;
    }
    let extent = (args.count).map_or(Extent::Duration(args.duration), Extent::Count);
    let measured = round::run(&fleet, extent, "measuring").await?;
    // The producers stay meanwhile, as a one-way commit that was lost takes a check to repair.
    let verification = match &args.verify_group {
        Some(group) => {
            let verified = verify::<Verifier>(&job, args.protocol, group).await;
            Some(verified.context("cannot consume to verify")?)
        }
        None => None,
    };
    if let Err(failure) = fleet.close().await {
        output::note(&format!(
            "warning: the clients did not leave cleanly: {failure}"
        ));
    }

    let checks = job.messages.checks.load(Relaxed);
    let report = Report::new(args, &measured, checks, verification);
    args.client.output.one(&report, report.fields())?;

    let tally = measured.tally;
    if let (0, Some(error)) = (tally.completed, tally.first_failure()) {
        bail!("nothing succeeded: {error}");
    }
    if let Some(found) = verification {
        ensure!(
            found.delivered == found.committed,
            "{} of {} committed messages were not delivered; if another consumer is in the group, verify with an unused one",
            found.committed - found.delivered,
            found.committed
        );
    }
    Ok(())
}

/// Consumes what a run committed, since an OK is only the server's word.
async fn verify<C: Client>(
    job: &Job,
    protocol: Protocol,
    group: &str,
) -> anyhow::Result<Verification> {
    let ledger = job.messages.ledger.as_ref().expect("it was asked for");
    if ledger.is_settled() {
        return Ok(ledger.verification());
    }
    let verifiers = Job {
        workload: Workload::Receive,
        group: group.to_owned(),
        workers: VERIFIERS,
        connections: 1,
        batch: match protocol {
            Protocol::Grpc => crate::client::MAX_BATCH as u32,
            Protocol::Remoting => VERIFIED_PER_PULL,
        },
        acks_in_batches: true,
        rate: None,
        ..job.clone()
    };
    let fleet = Fleet::<C>::open(Arc::new(verifiers)).await?;
    let tally = round::run(&fleet, Extent::AllDelivered, "verifying")
        .await?
        .tally;
    if let (false, Some(error)) = (ledger.is_settled(), tally.first_error) {
        output::note(&format!("warning: a verifying consumer failed: {error}"));
    }
    fleet.close().await?;
    Ok(ledger.verification())
}
