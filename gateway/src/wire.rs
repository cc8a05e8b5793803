//! Whether what is written to a client arrives.
//!
//! A socket whose peer has vanished takes writes until a keep-alive ends it, which can take longer
//! than all of a half's checks. Clients confirm no check, but their kernels acknowledge its bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Under the shortest check interval, so that a dead connection takes no half's check twice.
const PATIENCE: Duration = Duration::from_millis(90);

/// A client's socket, which its [`Wire`] can look at from beneath TLS and HTTP/2.
pub(crate) struct Socket(Arc<Mutex<Counted>>);

struct Counted {
    stream: TcpStream,
    written: u64,
}

/// It does not keep the socket open.
#[derive(Clone, Default)]
pub(crate) struct Wire(Weak<Mutex<Counted>>);

/// In bytes since the connection was opened.
#[derive(Clone, Copy)]
struct Progress {
    written: u64,
    acknowledged: u64,
}

impl Socket {
    pub fn new(stream: TcpStream) -> (Self, Wire) {
        let shared = Arc::new(Mutex::new(Counted { stream, written: 0 }));
        let wire = Wire(Arc::downgrade(&shared));
        (Self(shared), wire)
    }

    fn count(
        &self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut socket = self.0.lock();
        let bytes = ready!(write(Pin::new(&mut socket.stream)))?;
        socket.written += bytes as u64;
        Poll::Ready(Ok(bytes))
    }
}

impl Wire {
    fn progress(&self) -> Option<Progress> {
        let socket = self.0.upgrade()?;
        let socket = socket.lock();
        Some(Progress {
            written: socket.written,
            // Kernels that do not keep the figure, such as gVisor's, always say 0.
            acknowledged: acknowledged(&socket.stream).filter(|&bytes| bytes > 0)?,
        })
    }
}

#[cfg(target_os = "linux")]
fn acknowledged(stream: &TcpStream) -> Option<u64> {
    use nix::{getsockopt_impl, libc, sockopt_impl};

    // Only the start of the struct, as a kernel fills no more than it knows, and nix insists on all.
    const FIELD: usize = std::mem::offset_of!(libc::tcp_info, tcpi_bytes_acked) / size_of::<u64>();
    type Start = [u64; FIELD + 1];
    sockopt_impl!(TcpInfo, GetOnly, libc::IPPROTO_TCP, libc::TCP_INFO, Start);
    Some(nix::sys::socket::getsockopt(stream, TcpInfo).ok()?[FIELD])
}

#[cfg(not(target_os = "linux"))]
fn acknowledged(_: &TcpStream) -> Option<u64> {
    None
}

/// The checks on one wire that are not known to have arrived.
#[derive(Default)]
pub(crate) struct InTransit {
    wire: Wire,
    /// How much had been written before each, and when it was taken. All lie within [`PATIENCE`].
    checks: VecDeque<(u64, Instant)>,
}

impl InTransit {
    pub fn on(wire: Wire) -> Self {
        let checks = VecDeque::new();
        Self { wire, checks }
    }

    /// Notes one more, unless an earlier one is overdue.
    pub fn admit(&mut self, now: Instant) -> bool {
        (self.wire.progress()).is_none_or(|progress| self.admit_at(progress, now))
    }

    fn admit_at(&mut self, progress: Progress, now: Instant) -> bool {
        let arrived = (self.checks).partition_point(|check| check.0 < progress.acknowledged);
        self.checks.drain(..arrived);
        let is_stalled = (self.checks.front()).is_some_and(|check| now - check.1 >= PATIENCE);
        if !is_stalled {
            self.checks.push_back((progress.written, now));
        }
        !is_stalled
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.count(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.count(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a check: when, in ms, and the bytes written and acknowledged by then.
    fn admitted<const N: usize>(steps: [(u64, u64, u64); N]) -> [bool; N] {
        let (mut transit, start) = (InTransit::default(), Instant::now());
        steps.map(|(ms, written, acknowledged)| {
            let progress = Progress {
                written,
                acknowledged,
            };
            transit.admit_at(progress, start + Duration::from_millis(ms))
        })
    }

    #[test]
    fn checks_stop_while_one_is_overdue_and_resume_once_it_arrives() {
        let steps = [(0, 10, 10), (50, 20, 10), (100, 30, 10), (900, 30, 30)];
        assert_eq!(admitted(steps), [true, true, false, true]);
    }

    #[test]
    fn the_arrival_of_earlier_bytes_or_checks_vouches_for_no_later_check() {
        assert_eq!(admitted([(0, 10, 5), (100, 20, 10)]), [true, false]);
        let steps = [(0, 10, 10), (50, 20, 10), (150, 30, 20)];
        assert_eq!(admitted(steps), [true, true, false]);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn the_kernel_acknowledges_exactly_what_was_written() {
        use tokio::io::AsyncWriteExt;

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await;
        let (mut socket, wire) = Socket::new(listener.accept().await.unwrap().0);
        socket.write_all(b"hello").await.unwrap();
        let slices = [IoSlice::new(b"wo"), IoSlice::new(b"rld")];
        assert_eq!(socket.write_vectored(&slices).await.unwrap(), 5);
        let deadline = Instant::now() + Duration::from_secs(30);
        while wire.progress().map(|it| (it.written, it.acknowledged)) != Some((10, 10)) {
            assert!(Instant::now() < deadline, "the figures never met");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(socket);
        assert!(wire.progress().is_none());
    }
}
