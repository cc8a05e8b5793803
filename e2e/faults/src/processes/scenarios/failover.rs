//! Scenarios in which leaders come and go.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use halfmq_protocol::admin::Decider;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::history::Decision::{Commit, Rollback};
use crate::history::{Failure, State};
use crate::processes::client::Client;
use crate::processes::cluster::{Cluster, hosts};
use crate::processes::nemesis::Fault::{self, *};
use crate::processes::network::CLIENTS;
use crate::processes::run::Run;
use crate::workload::{Connection, Half, PATIENCE, Reminder, TOPICS};

/// How long a node gets to give a wrong answer.
const CHANCE: Duration = Duration::from_secs(1);

async fn inflict_all(run: &mut Run, faults: impl IntoIterator<Item = Fault>) -> Result<()> {
    for fault in faults {
        run.inflict(fault).await?;
        run.progress(20).await?;
    }
    Ok(())
}

/// Also shows that the workload takes each of its paths.
pub async fn no_faults(run: &mut Run) -> Result<()> {
    let varied = async |_: &mut Cluster| {
        let facts = run.history.facts();
        let all = || facts.transactions().map(|(_, it)| it);
        all().find(|it| it.id.starts_with("1-"))?;
        all().find(|it| it.checks > 0 && it.surely(Commit))?;
        all().find(|it| it.checks == 3 && it.decided_from().is_none())?;
        all().find(|it| it.commit.possible > 1)?;
        all().find(|it| it.rollback.contradicted.is_some())?;
        facts
            .messages
            .iter()
            .find(|it| it.sends.possible > 1)
            .map(drop)
    };
    run.cluster
        .until("every path of the workload", varied)
        .await
}

pub async fn random(run: &mut Run) -> Result<()> {
    let faults = run.shuffled_faults().take(10);
    inflict_all(run, faults).await
}

pub async fn kills(run: &mut Run) -> Result<()> {
    let round = [
        KillLeader,
        KillShard,
        KillInRecovery,
        KillFollower,
        KillShard,
    ];
    inflict_all(run, round).await?;
    inflict_all(run, [KillNameserver, TerminateLeader, TransferLeader]).await?;
    timer_in_outage(run).await
}

/// A timer comes due while no replica runs.
async fn timer_in_outage(run: &mut Run) -> Result<()> {
    const DELAY: Duration = Duration::from_secs(3);
    let send = async |_: &mut Cluster| {
        Reminder::send(&run.history, &run.clients[0], DELAY)
            .await
            .ok()
    };
    let timer = run.cluster.until("a timer to be stored", send).await?;
    run.cluster.brokers[0]
        .iter_mut()
        .try_for_each(|it| it.kill())?;
    sleep(DELAY).await;
    run.cluster.heal().await?;
    run.consumed(timer.key).await
}

pub async fn partitions(run: &mut Run) -> Result<()> {
    inflict_all(
        run,
        [IsolateLeader, IsolateFollower, MuteLeader, DeafenLeader],
    )
    .await?;
    inflict_all(run, [CutLeaderFromNameservers, DropReplies]).await
}

async fn stop_listening(run: &mut Run) -> Result<()> {
    let closed = run.history.facts().stream_ends.len() + run.clients.len();
    run.workload.listen(false);
    let all_closed =
        async |_: &mut Cluster| (run.history.facts().stream_ends.len() >= closed).then_some(());
    run.cluster
        .until("the producers' streams to close", all_closed)
        .await
}

/// Their connections stay open, and deliver nothing, for longer than all of a half's checks take.
pub async fn vanished_producers(run: &mut Run) -> Result<()> {
    const OUTAGE: Duration = Duration::from_secs(5);
    let (half, nameservers) = (run.half().await?, hosts(&run.cluster.nameservers));
    run.cluster.network.separate(&nameservers, &[CLIENTS])?;
    sleep(OUTAGE).await;
    stop_listening(run).await?;
    // Or TCP would deliver the checks after all.
    (run.cluster.nameservers.iter_mut()).try_for_each(|it| it.kill())?;
    run.cluster.heal().await?;
    let (found, streams) = (run.lookup(&half).await?, nameservers.len() as u32);
    ensure!(
        State::of(&found) == Some(State::Pending) && found.checks <= streams,
        "{streams} dead streams should have cost a check each at most: {found:?}"
    );
    run.workload.intend(&half, Commit);
    run.workload.listen(true);
    run.consumed(half.key).await
}

pub async fn election_mid_transaction(run: &mut Run) -> Result<()> {
    for isolate in [false, true] {
        // With no producer listening, any check must come from the next leader.
        stop_listening(run).await?;
        let (decided, checked) = (run.half().await?, run.half().await?);
        let target = run.target().await?;
        match isolate {
            true => run.isolate_leader(&target).await?,
            false => run.kill_leader(&target).await?,
        }
        run.decide(&decided, Commit, Ok(())).await?;
        ensure!(
            run.lookup(&checked).await?.checks == 0,
            "an outage cost checks"
        );
        run.workload.intend(&checked, Commit);
        run.workload.listen(true);
        run.consumed(decided.key).await?;
        run.consumed(checked.key).await?;
        let found = run.lookup(&checked).await?;
        ensure!(
            found.decider() == Decider::Check,
            "no check settled {found:?}"
        );
        run.cluster.heal().await?;
    }
    Ok(())
}

/// A deposed leader's own gateway may wait or fail, but not answer from the past.
async fn require_no_stale_answer(deposed: &Client, committed: &Half) -> Result<()> {
    match timeout(CHANCE, deposed.lookup(&committed.id)).await {
        Ok(Ok(found)) if State::of(&found) == Some(State::Committed) => Ok(()),
        Ok(Err(Failure::Unknown)) | Err(_) => Ok(()),
        Ok(stale) => Err(anyhow!("a deposed leader answered {stale:?}")),
    }
}

pub async fn frozen_leader(run: &mut Run) -> Result<()> {
    let (half, target) = (run.half().await?, run.target().await?);
    let old = run
        .cluster
        .client(run.cluster.brokers[0][target.leader].host)
        .await?;
    run.cluster.brokers[0][target.leader].signal(Signal::STOP)?;
    let decided = run.decide(&half, Commit, Ok(())).await;
    // These wait in its socket, and are the first things that it sees.
    let (_, stale, rolled_back) = tokio::join!(
        async {
            sleep(CHANCE / 10).await;
            run.cluster.brokers[0][target.leader].signal(Signal::CONT)
        },
        require_no_stale_answer(&old, &half),
        half.decide(&run.history, &old, Rollback, false),
    );
    decided.and(stale)?;
    ensure!(
        rolled_back.is_err(),
        "the thawed leader accepted a rollback"
    );
    ensure!(
        run.cluster.status(0).await?.term > target.status.term,
        "nobody was elected"
    );
    run.cluster.heal().await?;
    inflict_all(run, [FreezeLeader, KillLeader]).await
}

pub async fn late_decisions(run: &mut Run) -> Result<()> {
    let (committed, rolled_back) = (run.half().await?, run.half().await?);
    run.decide(&committed, Commit, Ok(())).await?;
    run.decide(&rolled_back, Rollback, Ok(())).await?;

    // The old leader puts a half at a place in its log that the new one gives to something else.
    let target = run.target().await?;
    let old = run
        .cluster
        .client(run.cluster.brokers[0][target.leader].host)
        .await?;
    run.isolate(0, target.leader)?;
    let lost = run.history.create(0, true, 100);
    let sent = timeout(CHANCE, Half::send(&run.history, &old, lost)).await;
    ensure!(
        !matches!(sent, Ok(Ok(_))),
        "an isolated leader acknowledged a half"
    );
    run.cluster.brokers[0][target.leader].kill()?;
    let heir = run.half().await?;
    ensure!(
        run.cluster.status(0).await?.term > target.status.term,
        "nobody was elected"
    );
    for message in [lost, committed.key] {
        let (client, message_id) = (&run.clients[0], message.message_id());
        let replay = async |_: &mut Cluster| {
            let ended = client
                .end(TOPICS[0], &message_id, &heir.id, Some(Commit), false)
                .await;
            (ended != Err(Failure::Unknown)).then_some(ended)
        };
        let ended = run.cluster.until("a decision", replay).await?;
        ensure!(
            ended == Err(Failure::NotFound),
            "another message's commit gave {ended:?}"
        );
    }
    ensure!(
        run.state(&heir).await?.is_undecided(),
        "another message's commit settled it"
    );

    run.decide(&committed, Commit, Ok(())).await?;
    run.decide(&committed, Rollback, Err(Failure::Contradicted))
        .await?;
    run.decide(&rolled_back, Rollback, Ok(())).await?;
    run.decide(&rolled_back, Commit, Err(Failure::Contradicted))
        .await
}

/// The leader dies right after an answer, before its followers hear that the entry is committed.
/// One of them does not even have it.
pub async fn new_leader_reads(run: &mut Run) -> Result<()> {
    for (decision, state) in [(Commit, State::Committed), (Rollback, State::RolledBack)].repeat(2) {
        let (half, target) = (run.half().await?, run.target().await?);
        run.isolate(0, target.follower)?;
        run.decide(&half, decision, Ok(())).await?;
        run.cluster.brokers[0][target.leader].kill()?;
        run.cluster.network.heal()?;
        let first = run.state(&half).await?;
        ensure!(
            first == state,
            "the new leader first said {first:?} of {half:?}"
        );
        ensure!(
            run.cluster.leader(0).await? != target.leader,
            "nobody was elected"
        );
        run.cluster.heal().await?;
    }

    let (half, target) = (run.half().await?, run.target().await?);
    let old = run
        .cluster
        .client(run.cluster.brokers[0][target.leader].host)
        .await?;
    run.isolate_leader(&target).await?;
    run.decide(&half, Commit, Ok(())).await?;
    require_no_stale_answer(&old, &half).await
}

/// The first nameserver hears nothing from the leader, while the second shows what took effect.
pub async fn lost_replies(run: &mut Run) -> Result<()> {
    let (half, target) = (run.half().await?, run.target().await?);
    let plain = run.history.create(1, false, 100);
    let (leader, gateway) = (
        run.cluster.brokers[0][target.leader].host,
        run.cluster.nameservers[0].host,
    );
    let (history, client) = (run.history.clone(), run.cluster.client(gateway).await?);
    run.cluster.network.cut(&[leader], &[gateway])?;
    let kill_once_done = async {
        let witness = &run.clients[1];
        let stored = async |_: &mut Cluster| {
            let batch = witness
                .receive(TOPICS[1], "witness", PATIENCE, Duration::ZERO)
                .await
                .ok()?;
            batch
                .into_iter()
                .find(|it| it.message_id == plain.message_id())
        };
        run.cluster.until("the send to take effect", stored).await?;
        let committed = async |_: &mut Cluster| {
            State::of(&witness.lookup(&half.id).await.ok()?).filter(|it| *it == State::Committed)
        };
        run.cluster
            .until("the commit to take effect", committed)
            .await?;
        run.cluster.brokers[0][target.leader].kill()?;
        anyhow::Ok(run.history.now())
    };
    let (killed, _, _) = tokio::join!(
        kill_once_done,
        half.decide(&history, &client, Commit, false),
        Half::send(&history, &client, plain),
    );
    let killed = killed?;
    let answered = {
        let facts = history.facts();
        let transaction = facts.message(half.key).transaction(&half.id);
        [
            transaction.context("it was sent")?.commit.ok,
            facts.message(plain).sends.ok,
        ]
    };
    ensure!(
        answered.iter().flatten().all(|at| *at >= killed),
        "no reply was lost"
    );
    // The gateway has repeated both requests, and now the client repeats one too.
    run.decide(&half, Commit, Ok(())).await
}
