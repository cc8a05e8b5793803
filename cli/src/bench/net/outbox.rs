//! A write buffer with a task of its own. The task runs after all the others that were ready, so
//! their requests leave in one system call.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// Writers wait while it holds this much. One request may overshoot it.
const FULL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    /// Lines up those who wait for room, as only one of them can be woken.
    line: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    is_closed: bool,
    drainer: Option<Waker>,
    writer: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

impl State {
    fn try_push<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> io::Result<bool> {
        if self.is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if self.bytes.len() >= FULL_BYTES {
            return Ok(false);
        }
        (parts.into_iter()).for_each(|part| self.bytes.extend_from_slice(part));
        wake(&mut self.drainer);
        Ok(true)
    }
}

impl Outbox {
    /// Takes all the parts or none, also when it is cancelled.
    pub async fn push(&self, parts: [&[u8]; 2]) -> io::Result<()> {
        if self.try_push(parts)? {
            return Ok(());
        }
        let _first_in_line = self.line.lock().await;
        poll_fn(|cx| self.poll_push(cx, parts)).await
    }

    /// Returns whether there was room.
    pub fn try_push(&self, parts: [&[u8]; 2]) -> io::Result<bool> {
        self.state.lock().try_push(parts)
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        wake(&mut state.writer);
    }

    /// Writes whatever is pushed, until that fails.
    pub async fn drain(self: Arc<Self>, mut socket: impl AsyncWrite + Unpin) {
        let mut taken = Vec::new();
        loop {
            poll_fn(|cx| self.poll_take(cx, &mut taken)).await;
            if socket.write_all(&taken).await.is_err() || socket.flush().await.is_err() {
                return self.close();
            }
            taken.clear();
        }
    }

    fn poll_push<'a>(
        &self,
        cx: &Context,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        if state.try_push(parts)? {
            return Poll::Ready(Ok(()));
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    fn poll_take(&self, cx: &Context, empty: &mut Vec<u8>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.bytes.is_empty() {
            state.drainer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        std::mem::swap(&mut state.bytes, empty);
        wake(&mut state.writer);
        Poll::Ready(())
    }
}

/// For an outbox's only writer. It ignores flushes, which h2 makes after nearly every frame.
pub struct OutboxWriter(pub Arc<Outbox>);

impl AsyncWrite for OutboxWriter {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll_push(cx, [bytes]).map_ok(|()| bytes.len())
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.0.poll_push(cx, parts.iter().map(|part| &**part)))?;
        Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
