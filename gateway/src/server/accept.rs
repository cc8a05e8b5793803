//! Accepting connections, up to a limit.
//!
//! The client port takes TLS and plaintext alike: the Java and Go clients default to TLS, and the others do not.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use futures::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::codegen::http;
use tonic::transport::server::{Connected, TcpConnectInfo};

use super::authority::AuthorityMask;
use super::client_tls::{ClientTls, Protocol};
use super::tls::ClusterTls;
use crate::wire::{Socket, Wire};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that lacks TLS stays this long, for its client to be told so.
const REFUSAL_TIME: Duration = Duration::from_secs(5);
/// HTTP/2's preface. Until that much has come, nothing else notices a silent peer.
const GREETING_BYTES: usize = 24;
/// The first byte of a TLS handshake. HTTP/2 starts with "PRI".
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Transport for T {}

pub(super) struct Connection {
    transport: Pin<Box<dyn Transport>>,
    peer: Peer,
    /// The bytes of the greeting that are still to come, and their deadline.
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
    mask: Option<AuthorityMask>,
    _slot: OwnedSemaphorePermit,
}

/// The other end of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub address: SocketAddr,
    /// The address that it reached.
    pub local: SocketAddr,
    /// It is plaintext where TLS is required, so all its requests are refused.
    pub lacks_tls: bool,
    line: Arc<Line>,
}

pub(super) struct WeakPeer(Weak<Line>);

impl WeakPeer {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn disconnect(&self) {
        if let Some(line) = self.0.upgrade() {
            line.cut();
        }
    }
}

#[derive(Default)]
struct Line {
    is_cut: AtomicBool,
    /// The task that runs the connection.
    task: AtomicWaker,
    /// Only a client's connection has one.
    wire: OnceLock<Wire>,
}

impl Line {
    fn cut(&self) -> bool {
        let was_cut = self.is_cut.swap(true, Ordering::SeqCst);
        self.task.wake();
        !was_cut
    }
}

impl Peer {
    /// Fails the connection's next read or write. Returns false if that was done already.
    pub fn disconnect(&self) -> bool {
        self.line.cut()
    }

    pub fn downgrade(&self) -> WeakPeer {
        WeakPeer(Arc::downgrade(&self.line))
    }

    pub fn wire(&self) -> Wire {
        self.line.wire.get().cloned().unwrap_or_default()
    }

    fn check(&self, context: &Context<'_>) -> io::Result<()> {
        self.line.task.register(context.waker());
        match self.line.is_cut.load(Ordering::SeqCst) {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }
}

/// Makes tonic's `remote_addr` work.
pub(super) fn note_caller(extensions: &mut http::Extensions, remote_addr: Option<SocketAddr>) {
    extensions.insert(TcpConnectInfo {
        local_addr: None,
        remote_addr,
    });
}

#[derive(Clone)]
pub(super) enum Security {
    Plaintext,
    /// TLS for the clients that start it.
    Clients(Arc<ClientTls>, Protocol),
    Mutual(Arc<ClusterTls>),
}

pub(super) type Incoming = ReceiverStream<io::Result<Connection>>;

pub(super) fn incoming(
    listener: TcpListener,
    slots: Arc<Semaphore>,
    security: Security,
    until: CancellationToken,
) -> Incoming {
    let (opened, connections) = mpsc::channel(64);
    let closing = until.clone();
    tokio::spawn(until.run_until_cancelled_owned(async move {
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Usually too many open files, which passes.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            // After the accept, as a port with no callers must not hold a slot that others share.
            let (Ok(slot), Ok(local)) = (slots.clone().acquire_owned().await, socket.local_addr())
            else {
                continue;
            };
            let (security, opened) = (security.clone(), opened.clone());
            let until = closing.clone();
            tokio::spawn(until.run_until_cancelled_owned(async move {
                let mut peer = Peer {
                    address,
                    local,
                    lacks_tls: false,
                    line: Arc::default(),
                };
                let transport =
                    timeout(HANDSHAKE_TIMEOUT, open(socket, &mut peer, &security)).await;
                let transport = match transport.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                    Ok(transport) => transport,
                    Err(error) => {
                        return tracing::debug!(peer = %address, %error, "handshake failed");
                    }
                };
                let speaks =
                    |protocol| matches!(security, Security::Clients(_, it) if it == protocol);
                let refused = peer.lacks_tls.then(|| peer.downgrade());
                let connection = Connection {
                    transport,
                    peer,
                    greeting: (!speaks(Protocol::Classic))
                        .then(|| (GREETING_BYTES, Box::pin(sleep(HANDSHAKE_TIMEOUT)))),
                    mask: speaks(Protocol::Grpc).then(AuthorityMask::new),
                    _slot: slot,
                };
                let _ = opened.send(Ok(connection)).await;
                if let Some(peer) = refused {
                    sleep(REFUSAL_TIME).await;
                    peer.disconnect();
                }
            }));
        }
    }));
    ReceiverStream::new(connections)
}

/// Gives each connection a task. Returns once the port has closed, and then its connections.
pub(super) async fn serve_each<F>(mut incoming: Incoming, converse: impl Fn(Connection) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            connection = incoming.next() => match connection {
                Some(Ok(connection)) => drop(connections.spawn(converse(connection))),
                _ => break,
            },
            Some(_) = connections.join_next() => {}
        }
    }
    while connections.join_next().await.is_some() {}
}

async fn open(
    socket: TcpStream,
    peer: &mut Peer,
    security: &Security,
) -> io::Result<Pin<Box<dyn Transport>>> {
    socket.set_nodelay(true)?;
    let (tls, protocol) = match security {
        Security::Plaintext => return Ok(Box::pin(socket)),
        Security::Mutual(tls) => return Ok(Box::pin(tls.accept(socket, peer.address).await?)),
        Security::Clients(tls, protocol) => (tls, *protocol),
    };
    if protocol == Protocol::Classic {
        // After an orderly close, Java 4.x waits 30 s for the pulls that were open. After a
        // reset it does not, and this makes one even of a killed process's close.
        socket.set_zero_linger()?;
    }
    let mut first = [0];
    // A load balancer's probe sends nothing, and is no plaintext client.
    if socket.peek(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (socket, wire) = Socket::new(socket);
    peer.line.wire.get_or_init(|| wire);
    if first == [TLS_HANDSHAKE] {
        return Ok(Box::pin(tls.acceptor(protocol).accept(socket).await?));
    }
    peer.lacks_tls = !tls.admits_plaintext(peer);
    Ok(Box::pin(socket))
}

impl Connection {
    pub fn peer(&self) -> &Peer {
        &self.peer
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.peer.check(context)?;
        let before = buffer.filled().len();
        let read = self.transport.as_mut().poll_read(context, buffer);
        let new = &mut buffer.filled_mut()[before..];
        self.mask.take_if(|mask| mask.apply(new).is_none());
        if let Some((missing, deadline)) = &mut self.greeting {
            *missing = missing.saturating_sub(buffer.filled().len() - before);
            if *missing == 0 {
                self.greeting = None;
            } else if read.is_pending() && deadline.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.peer.check(context)?;
        self.transport.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.peer.check(context)?;
        self.transport.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.peer.check(context)?;
        self.transport.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.peer.check(context)?;
        self.transport.as_mut().poll_shutdown(context)
    }
}
