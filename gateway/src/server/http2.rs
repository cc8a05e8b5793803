//! The gRPC clients' connections.
//!
//! One task runs a connection and all its calls. With a task for each call, each reply would be
//! written by itself, and that system call would cost more than the rest of the reply.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::MAX_STREAMS_PER_CONNECTION;
use super::accept::Connection;
use super::admission::Admission;

/// A client that vanished without a word is dropped, and so asked no more, within twice this.
const PING: Duration = Duration::from_secs(15);

/// After beginning this many calls the task yields, so that the disk works on them while it begins
/// the next. Otherwise a busy client, this node and the disk would each wait for the other two.
const CALLS_PER_TURN: usize = 32;
/// Any more begin at once. A call that waits here is unseen by the pace, which could then not refuse.
const MAX_WAITING: usize = 64;

/// Over a connection's life. A call that a client cancels at the wrong moment can be one of them.
const MAX_ERROR_RESETS: usize = 1 << 20;

type Call = BoxFuture<'static, ()>;

/// The calls that hyper has accepted, and that have not begun.
#[derive(Default)]
struct Started(Arc<Mutex<VecDeque<Call>>>);

/// Each call holds a clone, so a strong reference would keep those that wait after their connection.
#[derive(Clone)]
struct Starter(Weak<Mutex<VecDeque<Call>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Starter {
    fn execute(&self, call: F) {
        if let Some(waiting) = self.0.upgrade() {
            waiting.lock().push_back(Box::pin(call));
        }
    }
}

impl Started {
    fn starter(&self) -> Starter {
        Starter(Arc::downgrade(&self.0))
    }

    fn begin_some(&self, calls: &mut FuturesUnordered<Call>, context: &Context<'_>) {
        let mut waiting = self.0.lock();
        let excess = waiting.len().saturating_sub(MAX_WAITING);
        let count = waiting.len().min(excess.max(CALLS_PER_TURN));
        calls.extend(waiting.drain(..count));
        if !waiting.is_empty() {
            context.waker().wake_by_ref();
        }
    }
}

fn advance(calls: &mut FuturesUnordered<Call>, context: &mut Context<'_>) {
    while calls.poll_next_unpin(context) == Poll::Ready(Some(())) {}
}

/// After `draining` it takes no new calls, and returns when the others have ended.
pub(super) async fn converse(
    admission: Arc<Admission>,
    connection: Connection,
    draining: CancellationToken,
) {
    let (peer, started) = (connection.peer().clone(), Started::default());
    let service = service_fn(|request| {
        let reply = admission.clone().serve(peer.clone(), request);
        reply.map(Ok::<_, Infallible>).boxed()
    });
    let connection = Builder::new(started.starter())
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        // After a pause, all of a client's calls may have timed out. That must not end its session.
        .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize)
        .max_local_error_reset_streams(MAX_ERROR_RESETS)
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .serve_connection(TokioIo::new(connection), service);
    let (mut connection, mut draining) = (pin!(connection), pin!(draining.cancelled().fuse()));
    let mut calls = FuturesUnordered::new();
    let ended = poll_fn(|context| {
        if draining.as_mut().poll(context).is_ready() {
            connection.as_mut().graceful_shutdown();
        }
        advance(&mut calls, context);
        let ended = connection.as_mut().poll(context);
        started.begin_some(&mut calls, context);
        advance(&mut calls, context);
        ended
    });
    if let Err(error) = ended.await {
        tracing::debug!(peer = %peer.address, %error, "a gRPC connection failed");
    }
}

#[cfg(test)]
mod tests {
    use hyper::rt::Executor;

    use super::*;

    #[test]
    fn a_turn_begins_a_few_calls_and_leaves_no_backlog_to_wait_unseen() {
        for (accepted, begun) in [(5, 5), (64, 32), (512, 448)] {
            let (started, mut calls) = (Started::default(), FuturesUnordered::new());
            (0..accepted).for_each(|_| started.starter().execute(async {}));
            started.begin_some(&mut calls, &Context::from_waker(std::task::Waker::noop()));
            assert_eq!(calls.len(), begun);
        }
    }

    #[test]
    fn calls_that_never_began_are_freed_with_their_connection() {
        let (started, request) = (Started::default(), Arc::new(()));
        let held = (started.starter(), request.clone());
        started.starter().execute(async move { drop(held) });
        assert_eq!(Arc::strong_count(&request), 2);
        drop(started);
        assert_eq!(Arc::strong_count(&request), 1);
    }
}
