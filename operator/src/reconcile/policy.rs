//! A TransactionCheckPolicy. It travels in the cluster's config file, so only its status is left.

use futures::{StreamExt, stream};

use super::MAX_CONCURRENT_REQUESTS;
use super::cluster::Running;
use super::report::Reporter;
use crate::api::{PolicyStatus, TransactionCheckPolicy};
use crate::declared::DeclaredPolicy;
use crate::verdict::{READY, Verdict};

pub async fn reconcile(
    reporter: &Reporter<'_>,
    policies: &[DeclaredPolicy],
    admitted: Vec<Result<(), Verdict>>,
    cluster: &Result<Running, Verdict>,
) {
    let in_force = match cluster {
        Ok(running) => &running.config_applied,
        Err(verdict) => verdict,
    };
    stream::iter(policies.iter().zip(admitted))
        .for_each_concurrent(MAX_CONCURRENT_REQUESTS, |(policy, admitted)| async move {
            let verdicts = [(READY, admitted.err().unwrap_or_else(|| in_force.clone()))];
            let status = |common| PolicyStatus { common };
            reporter
                .report::<TransactionCheckPolicy, _>(policy, &verdicts, status)
                .await;
        })
        .await;
}
