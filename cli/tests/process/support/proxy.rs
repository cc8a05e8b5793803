//! A TCP proxy on loopback that can lose a server's replies.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Default)]
struct State {
    target: Option<SocketAddr>,
    loses_replies: bool,
    cuts: u32,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Listens at once, and holds connections until there is a target.
    pub async fn listen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (state, watcher) = watch::channel(State::default());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, watcher.clone()));
            }
        });
        Self {
            address,
            state,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn forward_to(&self, target: SocketAddr) {
        self.state.send_modify(|it| it.target = Some(target));
    }

    /// Requests still pass.
    pub fn lose_replies(&self) {
        self.state.send_modify(|it| it.loses_replies = true);
    }

    /// Breaks the open connections. New ones work.
    pub fn cut(&self) {
        self.state.send_modify(|it| {
            it.cuts += 1;
            it.loses_replies = false;
        });
    }
}

async fn relay(mut client: TcpStream, mut watcher: watch::Receiver<State>) -> io::Result<()> {
    let at_start = watcher.wait_for(|it| it.target.is_some()).await;
    let at_start = at_start.map(|it| *it).map_err(io::Error::other)?;
    let mut server = TcpStream::connect(at_start.target.unwrap()).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();

    let state = watcher.clone();
    let replies = async {
        let mut buffer = vec![0; 16 << 10];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let now = *state.borrow();
            if !now.loses_replies && now.cuts == at_start.cuts {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = replies => result,
        result = tokio::io::copy(&mut from_client, &mut to_server) => result.map(drop),
        _ = watcher.wait_for(|it| it.cuts != at_start.cuts) => Ok(()),
    }
}
