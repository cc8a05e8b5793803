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

/// Longer than any healthy round trip with a delayed acknowledgement.
const PATIENCE: Duration = Duration::from_secs(1);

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
            acknowledged: socket
                .written
                .checked_sub(unacknowledged(&socket.stream)?)?,
        })
    }
}

#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "neither rustix, nix nor socket2 wraps this ioctl"
)]
fn unacknowledged(stream: &TcpStream) -> Option<u64> {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: the borrow keeps the descriptor open, and this request writes one int.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    u64::try_from(bytes).ok().filter(|_| status == 0)
}

#[cfg(not(target_os = "linux"))]
fn unacknowledged(_: &TcpStream) -> Option<u64> {
    None
}

/// The checks on one wire that are not known to have arrived.
#[derive(Default)]
pub(crate) struct InTransit {
    wire: Wire,
    /// Oldest first. All were taken within [`PATIENCE`] of the first, and each holds a slot.
    checks: VecDeque<Sent>,
}

struct Sent {
    transaction_id: String,
    /// The bytes that had been written before it.
    after: u64,
    at: Instant,
}

impl InTransit {
    pub fn on(wire: Wire) -> Self {
        let checks = VecDeque::new();
        Self { wire, checks }
    }

    /// Notes one more, unless an earlier one is overdue or is for the same transaction.
    pub fn admit(&mut self, transaction_id: &str) -> bool {
        let progress = self.wire.progress();
        progress.is_none_or(|it| self.admit_at(transaction_id, it, Instant::now()))
    }

    fn admit_at(&mut self, transaction_id: &str, progress: Progress, now: Instant) -> bool {
        let arrived = (self.checks).partition_point(|it| it.after < progress.acknowledged);
        self.checks.drain(..arrived);
        let bars = |it: &Sent| it.transaction_id == transaction_id || now - it.at >= PATIENCE;
        if self.checks.iter().any(bars) {
            return false;
        }
        self.checks.push_back(Sent {
            transaction_id: transaction_id.to_owned(),
            after: progress.written,
            at: now,
        });
        true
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

    /// Each step is a check: its transaction, when in ms, and the bytes written and acknowledged.
    fn admitted<const N: usize>(steps: [(&str, u64, u64, u64); N]) -> [bool; N] {
        let (mut transit, start) = (InTransit::default(), Instant::now());
        steps.map(|(id, ms, written, acknowledged)| {
            let progress = Progress {
                written,
                acknowledged,
            };
            transit.admit_at(id, progress, start + Duration::from_millis(ms))
        })
    }

    #[test]
    fn a_slow_wire_takes_other_checks_but_none_twice() {
        let steps = [("a", 0, 0, 0), ("b", 300, 10, 0), ("a", 400, 20, 0)];
        assert_eq!(admitted(steps), [true, true, false]);
    }

    #[test]
    fn all_checks_stop_while_one_is_overdue_and_resume_once_it_arrives() {
        let steps = [("a", 0, 10, 10), ("b", 1000, 20, 10), ("a", 9000, 20, 20)];
        assert_eq!(admitted(steps), [true, false, true]);
    }

    #[test]
    fn the_arrival_of_earlier_bytes_or_checks_vouches_for_no_later_check() {
        assert_eq!(admitted([("a", 0, 10, 5), ("a", 9, 20, 10)]), [true, false]);
        let steps = [("a", 0, 10, 10), ("b", 5, 20, 10), ("b", 9, 30, 20)];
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
