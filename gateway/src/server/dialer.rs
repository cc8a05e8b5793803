//! Connections to other nodes' cluster ports.

use tonic::transport::{Channel, Endpoint};

use super::{CLUSTER_PING, CLUSTER_WINDOW_BYTES};

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Dialer {}

impl Dialer {
    /// Opens a connection of its own to `HOST:PORT`.
    pub async fn connect(&self, address: &str) -> anyhow::Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CLUSTER_PING)
            .http2_keep_alive_interval(CLUSTER_PING)
            .keep_alive_timeout(CLUSTER_PING)
            .initial_stream_window_size(CLUSTER_WINDOW_BYTES)
            .initial_connection_window_size(CLUSTER_WINDOW_BYTES);
        Ok(endpoint.connect().await?)
    }
}
