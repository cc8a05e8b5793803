//! What stands in for a replica's process: a thread, and a runtime that only it drives.

use std::cell::RefCell;
use std::sync::{Arc, Once, mpsc};

use halfmq_store::simulated::SimulatedDisk;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Halted, Replica, ReplicaOptions};

/// A panic ends a real process, but here only one task. So each is written down.
pub(super) type Alarms = Arc<Mutex<Vec<String>>>;

thread_local! {
    static ALARMS: RefCell<Option<Alarms>> = const { RefCell::new(None) };
}

fn report_panics_to(alarms: Option<Alarms>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let _ = ALARMS.try_with(|alarms| {
                if let Some(alarms) = &*alarms.borrow() {
                    alarms.lock().push(panic.to_string());
                }
            });
            print(panic);
        }));
    });
    ALARMS.set(alarms);
}

#[derive(Clone)]
pub struct Process {
    pub replica: Arc<Replica>,
    /// What is spawned here freezes and ends with the replica.
    pub runtime: Handle,
    end: CancellationToken,
    ended: CancellationToken,
}

/// The process runs on when this is dropped.
#[must_use]
pub struct Frozen {
    _thaw: mpsc::Sender<()>,
}

impl Process {
    pub(super) async fn start(
        disk: &SimulatedDisk,
        options: ReplicaOptions,
        seed: u64,
        alarms: Alarms,
    ) -> Result<Self, Halted> {
        let (dir, name) = (disk.data_dir(), super::network::address(options.replica));
        let (started, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name(name.clone());
        thread.spawn(move || {
            let (end, ended) = (CancellationToken::new(), CancellationToken::new());
            let _ending = ended.drop_guard_ref();
            report_panics_to(Some(alarms.clone()));
            let random = Mutex::new(fastrand::Rng::with_seed(seed));
            let mut runtime = Builder::new_current_thread();
            runtime
                .enable_time()
                .thread_name(name)
                .on_thread_start(move || {
                    // Node ids are drawn on these threads.
                    fastrand::seed(random.lock().u64(..));
                    report_panics_to(Some(alarms.clone()));
                });
            let runtime = runtime.build().expect("a runtime needs only memory");
            runtime.block_on(async {
                let process = Replica::start(dir, options).await.map(|replica| Self {
                    replica,
                    runtime: Handle::current(),
                    end: end.clone(),
                    ended: ended.clone(),
                });
                let runs = process.is_ok();
                if started.send(process).is_ok() && runs {
                    end.cancelled().await;
                }
            });
            report_panics_to(None);
            runtime.shutdown_background();
        })?;
        outcome.await.expect("the replica panicked at its start")
    }

    /// Stops all its tasks where they are, while time goes on. Disk work under way still finishes.
    pub async fn freeze(&self) -> Frozen {
        let ((_thaw, thawed), (froze, is_frozen)) = (mpsc::channel(), oneshot::channel());
        let end = self.end.clone();
        self.runtime.spawn(async move {
            let _ = froze.send(());
            let is_held = || {
                thawed.recv_timeout(std::time::Duration::from_millis(20))
                    == Err(mpsc::RecvTimeoutError::Timeout)
            };
            while is_held() && !end.is_cancelled() {}
        });
        let _ = is_frozen.await;
        Frozen { _thaw }
    }

    /// Drops all its tasks. The result resolves when none runs any more.
    pub(super) fn end(&self) -> impl Future<Output = ()> + use<> {
        self.end.cancel();
        self.ended.clone().cancelled_owned()
    }
}
