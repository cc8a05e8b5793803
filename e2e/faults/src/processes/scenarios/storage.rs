//! Scenarios in which replicas lose their data, or come and go.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use crate::history::Decision::Commit;
use crate::processes::cluster::{Cluster, hosts, voter_id};
use crate::processes::damage::{Damage, files};
use crate::processes::nemesis::Fault;
use crate::processes::run::Run;
use crate::workload::{Half, PATIENCE};

/// Time for several elections.
const ELECTIONS: Duration = Duration::from_secs(6);

/// Returns a half that is older than the log. So are the long timers.
async fn outlive_retention(run: &mut Run) -> Result<Half> {
    let half = run.half().await?;
    run.workload.set_long_timers().await;
    let written_by = run.cluster.status(0).await?.committed_index;
    run.remove_segments(written_by).await?;
    run.progress(50).await?;
    Ok(half)
}

/// Commits a half and lets a long timer fire while `replica` leads, which must then find their bodies.
async fn commit_on(run: &mut Run, replica: usize, half: &Half) -> Result<()> {
    run.cluster.transfer(0, replica).await?;
    let timer = run.workload.keep_next_long_timer().await;
    run.decide(half, Commit, Ok(())).await?;
    run.consumed(half.key).await?;
    run.consumed(timer.context("no long timer is left")?).await
}

pub async fn wipe_after_retention(run: &mut Run) -> Result<()> {
    let old = outlive_retention(run).await?;
    let replica = run.rng.usize(..3);
    run.wipe(0, replica).await?;
    commit_on(run, replica, &old).await
}

pub async fn damaged_log(run: &mut Run) -> Result<()> {
    for damage in [Damage::FlipInLog, Damage::TruncateLog] {
        run.progress(100).await?;
        let target = run.target().await?;
        run.damage(0, target.leader, damage).await?;
        run.damage(0, target.follower, damage).await?;
    }
    Ok(())
}

pub async fn damaged_state(run: &mut Run) -> Result<()> {
    use Damage::*;
    let old = outlive_retention(run).await?;
    let replica = run.rng.usize(..3);
    for damage in [FlipInSideFiles, ScrambleIndex, RemoveIndex, RemoveRaftState] {
        run.damage(0, replica, damage).await?;
    }
    commit_on(run, replica, &old).await
}

/// First the receiver dies, and then the sender.
pub async fn kill_in_snapshot(run: &mut Run) -> Result<()> {
    const SNAPSHOT_BYTES: u64 = 4 << 20;
    let old = outlive_retention(run).await?;
    for _ in 0..16 {
        let key = run.history.create(1, false, SNAPSHOT_BYTES as u32 / 16);
        let send =
            async |_: &mut Cluster| Half::send(&run.history, &run.clients[0], key).await.ok();
        run.cluster.until("a send", send).await?;
    }
    let replica = run.target().await?.follower;
    let old_id = run.take_down(0, replica).await?;
    run.erase(0, replica)?;
    run.cluster
        .network
        .throttle(run.cluster.brokers[0][replica].host, 4000)?;
    let received = |cluster: &Cluster| -> u64 {
        let all = files(&cluster.brokers[0][replica].data_dir()).into_iter();
        all.filter(|(path, _)| path.parent().is_some_and(|it| it.ends_with("log")))
            .map(|it| it.1)
            .sum()
    };
    for (kill_sender, after_bytes) in [(false, SNAPSHOT_BYTES / 8), (true, SNAPSHOT_BYTES / 3)] {
        run.cluster.brokers[0][replica].start()?;
        let begun = async |it: &mut Cluster| (received(it) > after_bytes).then_some(());
        run.cluster.until("a part of the snapshot", begun).await?;
        let victim = if kill_sender {
            run.cluster.leader(0).await?
        } else {
            replica
        };
        run.cluster.brokers[0][victim].kill()?;
        let bytes = received(&run.cluster);
        run.note(format_args!("killed replica {victim} after {bytes} bytes"));
        ensure!(
            bytes < SNAPSHOT_BYTES,
            "the snapshot was complete before the kill"
        );
    }
    run.cluster.heal().await?;
    run.await_new_id(0, replica, old_id).await?;
    commit_on(run, replica, &old).await
}

/// Replica 0 loses entries that only the leader shares. With the leader away, it must neither
/// found a new shard nor elect the replica that never had them.
pub async fn wiped_voter(run: &mut Run) -> Result<()> {
    run.cluster.transfer(0, 1).await?;
    run.cluster.brokers[0][2].kill()?;
    run.progress(20).await?;
    let old_id = run.take_down(0, 0).await?;
    run.cluster.brokers[0][1].kill()?;
    run.erase(0, 0)?;
    for nameserver in &mut run.cluster.nameservers {
        nameserver.kill()?;
        nameserver.start()?;
    }
    for replica in [0, 2] {
        run.cluster.brokers[0][replica].start()?;
        let end = Instant::now() + ELECTIONS;
        let watch = async |it: &mut Cluster| match it.try_status(0).await {
            None => (Instant::now() > end).then_some(None),
            status => Some(status),
        };
        let status = run.cluster.until("the elections to pass", watch).await?;
        ensure!(
            status.is_none(),
            "a leader without the data was elected: {status:?}"
        );
    }
    run.cluster.heal().await?;
    run.await_new_id(0, 0, old_id).await
}

pub async fn resize(run: &mut Run) -> Result<()> {
    run.resize(3).await?;
    run.resize(5).await?;
    // Five replicas survive the loss of two.
    let target = run.target().await?;
    run.cluster.brokers[0][target.follower].kill()?;
    run.kill_leader(&target).await?;
    run.cluster.heal().await?;
    // The leader is one of those that have to go.
    run.cluster.transfer(0, 4).await?;
    run.resize(3).await
}

pub async fn resize_partitioned(run: &mut Run) -> Result<()> {
    // The old leader has both newcomers on its side: three of five, but one of the three voters.
    let target = run.target().await?;
    let all = Vec::from_iter(run.cluster.brokers[0].iter().map(|it| it.host));
    let side = [all[target.leader], all[3], all[4]];
    let others = Vec::from_iter(all.iter().copied().filter(|it| !side.contains(it)));
    run.cluster.network.separate(&side, &others)?;
    run.begin_resize(5)?;
    run.next_commit(0).await?;
    let status = run
        .cluster
        .status_when(0, "the new size", |it| it.wanted_replicas == 5)
        .await?;
    ensure!(
        status.term > target.status.term && !status.settled,
        "the partition had no effect"
    );
    run.cluster.heal().await?;

    // A volume is replaced while another replica is away.
    let target = run.target().await?;
    let old_id = run.take_down(0, target.follower).await?;
    run.erase(0, target.follower)?;
    run.isolate_leader(&target).await?;
    run.cluster.brokers[0][target.follower].start()?;
    let replaced = |it: &_| voter_id(it, target.follower).is_some_and(|id| id != old_id);
    run.cluster.status_when(0, "a new voter", replaced).await?;
    run.cluster.heal().await?;

    // The two that have to go never hear of it, and one of them leads.
    run.cluster.transfer(0, 3).await?;
    let (staying, going) = run.cluster.brokers[0].split_at(3);
    run.cluster
        .network
        .separate(&hosts(staying), &hosts(going))?;
    run.begin_resize(3)?;
    run.cluster
        .status_when(0, "three voters", |it| {
            it.settled && it.wanted_replicas == 3
        })
        .await?;
    run.cluster.network.heal()?;
    run.progress(50).await?;
    run.cluster.heal().await?;
    run.inflict(Fault::KillLeader).await
}

pub async fn failed_sync(run: &mut Run) -> Result<()> {
    for on_leader in [true, false] {
        let target = run.target().await?;
        let replica = if on_leader {
            target.leader
        } else {
            target.follower
        };
        run.cluster.brokers[0][replica].volume.fill()?;
        let status = run.cluster.exit_of(0, replica).await?;
        let log = run.cluster.brokers[0][replica].log();
        run.note(log.lines().last().unwrap_or_default());
        ensure!(
            status.code().is_some_and(|it| it != 0),
            "it ended with {status}"
        );
        ensure!(log.contains("os error"), "it did not say why it stopped");
        run.next_commit(0).await?;
        let volume = &run.cluster.brokers[0][replica].volume;
        volume.remove_filler()?;
        volume.remount()?;
        run.cluster.heal().await?;
    }
    Ok(())
}

/// How far ahead of the true time the leader stamps a half.
async fn seconds_ahead(run: &mut Run) -> Result<f64> {
    let half = run.half().await?;
    let stored_ms = run.lookup(&half).await?.stored_ms;
    Ok(stored_ms as f64 / 1000.0 - SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}

pub async fn clock_jumps(run: &mut Run) -> Result<()> {
    const YEAR: i64 = 365 * 86_400;
    // If the leader believed this, retention would delete everything.
    let target = run.target().await?;
    run.cluster.brokers[0][target.leader].set_clock(YEAR)?;
    let noticed =
        async |it: &mut Cluster| it.brokers[0][target.leader].log().find("the system clock");
    run.cluster.until("the jump to be noticed", noticed).await?;
    run.progress(50).await?;
    ensure!(
        seconds_ahead(run).await? < 60.0,
        "the leader followed the jump"
    );

    // Nor does it after a restart, when only the other replicas can tell it better.
    run.cluster.brokers[0][target.leader].kill()?;
    run.cluster.heal().await?;
    run.cluster.transfer(0, target.leader).await?;
    run.progress(50).await?;
    ensure!(
        seconds_ahead(run).await? < 60.0,
        "the leader went by the clock that it started with"
    );

    // From here on, every timer is due at once, and none can be recalled.
    run.exercised().await?;

    // It does follow a small one. The next leader's clock is then behind the log, by a year.
    run.history.clock_jumped(Duration::from_secs(30));
    run.cluster.brokers[0][target.leader].set_clock(30)?;
    run.cluster.brokers[0][target.follower].set_clock(-YEAR)?;
    run.cluster.transfer(0, target.leader).await?;
    let deadline = Instant::now() + PATIENCE;
    while seconds_ahead(run).await? < 15.0 {
        ensure!(
            Instant::now() < deadline,
            "the leader did not follow a small step"
        );
        run.progress(10).await?;
    }
    run.cluster.transfer(0, target.follower).await?;
    run.progress(50).await?;
    ensure!(seconds_ahead(run).await? > 15.0, "log time went backwards");
    Ok(())
}
