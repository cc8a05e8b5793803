//! Connections, as both protocols use them.

mod outbox;
mod redial;

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use self::outbox::{Outbox, OutboxWriter};
pub use self::redial::{Breakable, Redial};
use super::job::Job;
use super::outcome::{Failure, Result};
use crate::client::{self, CONNECT_TIMEOUT, Endpoint};

/// Route queries, and the like, that are in flight at once.
pub const CONCURRENT_QUERIES: usize = 64;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

pub async fn dial(job: &Job, endpoint: &Endpoint) -> Result<Box<dyn Transport>> {
    let dial = async {
        let address = endpoint.to_string();
        if let Some(tls) = job.access.tls.clone() {
            return Ok(Box::new(tls.dial(address).await?.into_inner()) as Box<dyn Transport>);
        }
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        io::Result::Ok(Box::new(socket))
    };
    let dialled = tokio::time::timeout(CONNECT_TIMEOUT, dial).await;
    let dialled = dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    dialled.map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::MFILE) => Failure::Permanent(
            "this process may open no more files; lower --connections, or raise `ulimit -Hn`"
                .into(),
        ),
        _ => client::Error::unreachable(endpoint, &error).into(),
    })
}

/// Each of thousands of connections carries little, and large buffers would add up.
pub fn read_buffer_bytes(job: &Job) -> usize {
    ((16 << 20) / job.connections).clamp(2 << 10, 64 << 10)
}

pub fn raise_open_file_limit() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    // If the limit is then too low, `dial` says so.
    let _ = setrlimit(Resource::Nofile, files);
}
