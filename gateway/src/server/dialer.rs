//! Connections to other nodes' cluster ports.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::anyhow;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

use super::accept::Transport;
use super::tls::ClusterTls;
use super::{CLUSTER_PING, CLUSTER_WINDOW_BYTES};

/// Cheap to clone. The default one has no TLS.
#[derive(Clone, Default)]
pub struct Dialer {
    pub(super) tls: Option<Arc<ClusterTls>>,
}

impl Dialer {
    /// Opens a connection of its own to `HOST:PORT`, and returns once that node has accepted it.
    pub async fn connect(&self, address: &str) -> anyhow::Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CLUSTER_PING)
            .http2_keep_alive_interval(CLUSTER_PING)
            .keep_alive_timeout(CLUSTER_PING)
            .initial_stream_window_size(CLUSTER_WINDOW_BYTES)
            .initial_connection_window_size(CLUSTER_WINDOW_BYTES);
        let (dialer, address) = (self.clone(), address.to_owned());
        let connector = tower::service_fn(move |_| {
            let (dialer, address) = (dialer.clone(), address.clone());
            async move { dialer.open(&address).await.map(TokioIo::new) }
        });
        // The layers above the root only repeat it.
        let connected = endpoint.connect_with_connector(connector).await;
        connected.map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))
    }

    async fn open(&self, address: &str) -> io::Result<Pin<Box<dyn Transport>>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::pin(tls.connect(socket).await?),
            None => Box::pin(socket),
        })
    }
}
