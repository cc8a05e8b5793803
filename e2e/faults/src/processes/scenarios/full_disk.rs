//! A full disk refuses sends, and nothing else.

use anyhow::{Context, Result, ensure};

use crate::history::Decision::{Commit, Rollback};
use crate::history::Failure;
use crate::processes::cluster::Cluster;
use crate::processes::run::Run;
use crate::workload::Half;

const LARGE_BYTES: u32 = 512 << 10;

async fn halves(run: &mut Run) -> Result<Vec<Half>> {
    let mut halves = Vec::new();
    for _ in 0..10 {
        halves.push(run.half().await?);
    }
    Ok(halves)
}

async fn send_until_refused(run: &mut Run, bytes: u32) -> Result<()> {
    let refused = async |_: &mut Cluster| {
        let key = run.history.create(1, false, bytes);
        let sent = Half::send(&run.history, &run.clients[0], key).await;
        sent.err().filter(|it| *it == Failure::Refused)
    };
    run.cluster.until("a send to be refused", refused).await?;
    let said = run.clients[0].refusal.lock().clone();
    run.note(&said);
    ensure!(
        said.contains("disk"),
        "the refusal does not name the cause: {said}"
    );
    Ok(())
}

/// Decisions, receives and acks go on, and sends are still refused after them.
async fn settle_while_full(run: &mut Run, halves: &[Half]) -> Result<()> {
    let (rolled_back, committed) = halves.split_first().context("no halves")?;
    run.decide(rolled_back, Rollback, Ok(())).await?;
    for half in committed {
        run.decide(half, Commit, Ok(())).await?;
    }
    for half in committed {
        run.consumed(half.key).await?;
    }
    let key = run.history.create(0, true, 100);
    let sent = Half::send(&run.history, &run.clients[0], key).await;
    ensure!(sent.is_err(), "the disk was no longer full");
    Ok(())
}

/// First on one follower, if there is one, and then on every replica.
pub async fn filled_by_file(run: &mut Run) -> Result<()> {
    let replicas = run.cluster.setup.replicas;
    for full in [
        vec![run.target().await?.follower],
        Vec::from_iter(0..replicas),
    ] {
        let halves = halves(run).await?;
        for &replica in &full {
            run.cluster.brokers[0][replica].volume.fill()?;
        }
        send_until_refused(run, 100).await?;
        settle_while_full(run, &halves).await?;
        for &replica in &full {
            run.cluster.brokers[0][replica].volume.remove_filler()?;
        }
        run.progress(20).await?;
    }
    Ok(())
}

async fn fill_by_sends(run: &mut Run) -> Result<()> {
    let halves = halves(run).await?;
    send_until_refused(run, LARGE_BYTES).await?;
    settle_while_full(run, &halves).await
}

pub async fn filled_by_sends(run: &mut Run) -> Result<()> {
    fill_by_sends(run).await?;
    run.cluster.brokers[0]
        .iter()
        .try_for_each(|it| it.volume.grow())?;
    run.progress(20).await
}

pub async fn freed_by_retention(run: &mut Run) -> Result<()> {
    fill_by_sends(run).await?;
    run.remove_segments(0).await?;
    run.progress(20).await
}
