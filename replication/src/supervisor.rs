//! Keeping a copy open, and what follows when one ends.
//!
//! | The copy ends because | Then |
//! |---|---|
//! | a snapshot has arrived | the copy that the snapshot filled is opened |
//! | the disk is full | the reserve is given up, and the copy is opened again |
//! | it is damaged, and the others have a leader | it is set aside, and a new node joins with an empty one |
//! | it is damaged, and they have none for a while | it is opened again if it can be, since they need its vote |
//! | of anything else, such as a failed sync | the replica halts |

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use halfmq_store::Checkpoints;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::checkpoint::off_thread;
use crate::context::Context;
use crate::halt::Halted;
use crate::open_copy::OpenCopy;
use crate::replica::{Replica, Standing};
use crate::snapshot::{Install, Staging};
use crate::{peers, scrub, spell};

const DISK_POLL: Duration = Duration::from_millis(100);
const TIDY_EVERY_POLLS: u64 = 600;
/// How long whatever still uses a closed copy gets to let go of it.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn can_recover(context: &Context, halted: &Halted) -> bool {
    halted.is_full_disk() || (halted.is_damage() && context.wanted_replicas() > 1)
}

/// Returns when the replica has stopped or halted.
pub(crate) async fn run(
    replica: Arc<Replica>,
    mut opened: Result<Arc<OpenCopy>, Halted>,
    mut installs: mpsc::Receiver<Install>,
) {
    let mut chores = JoinSet::new();
    chores.spawn(peers::survey(replica.clone()));
    chores.spawn(watch_disk(replica.clone()));
    loop {
        let ended = match opened {
            Ok(copy) => serve(&replica, copy, &mut installs).await,
            Err(halted) => Err(halted),
        };
        let recovered = match ended {
            Err(halted)
                if can_recover(&replica.context, &halted) && !replica.stopping.is_cancelled() =>
            {
                recover(&replica, halted).await
            }
            ended => ended.map_err(Into::into),
        };
        if let Err(error) = recovered {
            replica.halt.because(error);
            break;
        }
        if replica.stopping.is_cancelled() {
            break;
        }
        opened = OpenCopy::open(replica.context.clone())
            .await
            .map_err(Into::into);
    }
    chores.shutdown().await;
}

/// Runs a copy until it ends, and closes it.
async fn serve(
    replica: &Replica,
    copy: Arc<OpenCopy>,
    installs: &mut mpsc::Receiver<Install>,
) -> Result<(), Halted> {
    // One that is left was made for the copy before.
    while installs.try_recv().is_ok() {}
    replica.standing.send_replace(Standing::Open(copy.clone()));
    let mut tasks = JoinSet::new();
    tasks.spawn(copy.clone().keep_checkpointing());
    tasks.spawn(copy.clone().watch_raft());
    tasks.spawn(scrub::run(copy.clone()));
    tasks.spawn(spell::run(copy.clone(), replica.leader.clone()));
    let mut install = None;
    let mut finished = tokio::select! {
        () = replica.stopping.cancelled() => None,
        () = copy.closing.cancelled() => None,
        whole = installs.recv() => {
            install = whole;
            None
        }
        finished = tasks.join_next() => finished,
    };
    let why = copy.halt().check().map_or_else(
        |halted| halted.to_string(),
        |()| "it is reopening its data".into(),
    );
    replica.standing.send_replace(Standing::Closed(why));
    copy.closing.cancel();
    while let Some(result) = match finished.take() {
        None => tasks.join_next().await,
        first => first,
    } {
        if let Err(error) = result.unwrap_or_else(|panic| Err(panic.into())) {
            copy.halt().because(error);
        }
    }
    let closed = copy.close().await;
    if closed.as_ref().is_err_and(|halted| halted.has_lost_entries) {
        let context = replica.context.clone();
        off_thread(move || context.home.note_lost_entries()).await?;
    }
    if replica.stopping.is_cancelled()
        || closed
            .as_ref()
            .is_err_and(|h| !can_recover(&replica.context, h))
    {
        return closed;
    }

    let (files, index) = (copy.files.clone(), Arc::downgrade(&copy.files.state.disk));
    drop(copy);
    let install = install.filter(|_| closed.is_ok());
    let judge = move |mut install: Install| Ok((install.is_needed(&files)?, install));
    let judged = off_thread(move || install.map(judge).transpose()).await;
    released(index).await;
    if let Some((is_needed, install)) = judged? {
        let context = replica.context.clone();
        off_thread(move || install.finish(&context, is_needed)).await?;
    }
    closed
}

/// An index can be opened or deleted only when nothing has it open.
async fn released(index: Weak<dyn Checkpoints>) {
    let deadline = Instant::now() + RELEASE_PATIENCE;
    while index.strong_count() > 0 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    // The last holder may still be closing it.
    tokio::time::sleep(Duration::from_millis(20)).await;
}

async fn recover(replica: &Replica, halted: Halted) -> io::Result<()> {
    let (context, lease) = (replica.context.clone(), replica.context.options.lease());
    let pause = async |time| {
        replica
            .stopping
            .run_until_cancelled(tokio::time::sleep(time))
            .await
            .is_some()
    };
    replica
        .standing
        .send_replace(Standing::Closed(halted.to_string()));
    if halted.is_full_disk() {
        tracing::error!(error = %halted, "the disk is full; the replica goes on as soon as it can");
        pause(lease / 2).await;
        return Ok(());
    }

    tracing::error!(error = %halted, "the data is damaged; it is rebuilt once the other replicas have a leader");
    // By then no leader's lease can rest on this replica's answers.
    let (since, own_group) = (Instant::now() + lease, context.home.identity().group);
    while since.elapsed() < 10 * lease && pause(lease / 8).await {
        let mut reports = context.peers.heard_since(since).into_iter();
        let leader = reports.find(|peer| peer.epoch > 0 && [0, peer.group].contains(&own_group));
        if let Some(leader) = leader {
            let path = context.home.dir.path.display();
            tracing::warn!(%path, "the damaged data is set aside, and this replica rebuilds under a new id");
            let set_aside =
                off_thread(move || context.home.set_aside(&context.options, leader.group)).await;
            return set_aside.or_else(|error| match Halted::from(error) {
                halted if halted.is_full_disk() => Ok(()),
                halted => Err(halted.into()),
            });
        }
    }
    Ok(())
}

async fn watch_disk(replica: Arc<Replica>) {
    let mut failing = false;
    for round in 1u64.. {
        tokio::time::sleep(DISK_POLL).await;
        let context = replica.context.clone();
        // What was set aside is evidence, and worth less than the room while the shard is well.
        let has_leader = context.disk.is_low() && replica.knows_a_leader();
        let is_tidying = round % TIDY_EVERY_POLLS == 0 && replica.report().ready;
        let staging = is_tidying.then(|| replica.staging.clone().try_lock_owned().ok());
        let looked = off_thread(move || {
            let Context {
                home,
                disk,
                options,
                ..
            } = &*context;
            // It has caught up without the snapshot that it began to receive.
            if let Some(mut staging) = staging.flatten()
                && staging.as_ref().is_none_or(Staging::is_abandoned)
            {
                *staging = None;
                home.remove_next_copy()?;
            }
            if has_leader {
                home.remove_copies_before(home.identity().copy)?;
            }
            disk.refresh(&home.dir, options.min_free_bytes)
        });
        let looked = looked.await;
        if let (Err(error), false) = (&looked, failing) {
            tracing::warn!(%error, "cannot look after the disk's free space");
        }
        failing = looked.is_err();
    }
}
