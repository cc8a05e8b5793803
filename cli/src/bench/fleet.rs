//! The clients, and the threads that they live on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{self, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::job::Job;
use super::outcome::{Failure, Outcome, Result};

/// Few enough for a listener's backlog.
const CONCURRENT_CLIENTS: usize = 128;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);
/// Tasks that run between two polls for I/O. Tokio's 61 would poll in the middle of most turns.
const EVENT_INTERVAL: u32 = 1024;

/// A producer or a consumer, of one protocol.
pub trait Client: Sized + Send + Sync + 'static {
    /// What all clients need to know of the topics, which is asked only once.
    type Routes: Send + Sync;

    async fn discover(job: &Arc<Job>) -> Result<Self::Routes>;

    /// The client with this place among the job's connections.
    fn open(
        job: Arc<Job>,
        routes: Arc<Self::Routes>,
        place: usize,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// One operation, on at most this many messages. It has no time limit, and may be cancelled.
    fn perform(&self, messages: u32) -> impl Future<Output = Result<Outcome>> + Send;

    fn close(&self) -> impl Future<Output = Result<()>> + Send;
}

/// A thread and its clients. Their tasks never move, so they take turns and share writes.
pub struct Lane<C> {
    runtime: Handle,
    /// With their places in the job.
    pub clients: Vec<(usize, Arc<C>)>,
    _stop: DropGuard,
}

impl<C> Lane<C> {
    fn start() -> std::io::Result<Self> {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime = builder
            .event_interval(EVENT_INTERVAL)
            .enable_all()
            .build()?;
        let (handle, stop) = (runtime.handle().clone(), CancellationToken::new());
        let stopped = stop.clone().cancelled_owned();
        let thread = std::thread::Builder::new().name("bench".to_owned());
        thread.spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            runtime: handle,
            clients: Vec::new(),
            _stop: stop.drop_guard(),
        })
    }

    /// Starts the work on the lane's thread at once. Dropping the result cancels it.
    pub fn run<T: Send + 'static, W: Future<Output = T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = T> + use<C, T, W> {
        let task = AbortOnDropHandle::new(self.runtime.spawn(work));
        async { task.await.expect("a lane's task does not panic") }
    }
}

pub struct Fleet<C> {
    pub job: Arc<Job>,
    pub lanes: Vec<Lane<C>>,
}

impl<C: Client> Fleet<C> {
    pub async fn open(job: Arc<Job>) -> anyhow::Result<Self> {
        let routes = Arc::new(C::discover(&job).await?);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(job.connections).min(job.workers);
        let lanes = (0..threads).map(|_| Lane::start());
        let lanes = lanes.collect::<std::io::Result<Vec<_>>>();
        let mut lanes = lanes.context("cannot start threads")?;
        let opening = stream::iter(0..job.connections)
            .map(|place| lanes[place % threads].run(C::open(job.clone(), routes.clone(), place)));
        let clients: Vec<_> = opening.buffered(CONCURRENT_CLIENTS).try_collect().await?;
        for (place, client) in clients.into_iter().enumerate() {
            lanes[place % threads]
                .clients
                .push((place, Arc::new(client)));
        }
        Ok(Self { job, lanes })
    }

    pub async fn close(self) -> Result<()> {
        let closing = self.lanes.iter().flat_map(|lane| {
            let clients = lane.clients.iter().map(|(_, client)| client.clone());
            clients.map(|client| lane.run(async move { client.close().await }))
        });
        let closed = stream::iter(closing).buffer_unordered(CONCURRENT_CLIENTS);
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, closed.collect::<Vec<_>>()).await;
        let late = |_| Failure::Transient(format!("no answer within {CLOSE_TIMEOUT:?}"));
        closed.map_err(late)?.into_iter().collect()
    }
}
