//! Carrying the conversations between a shard's replicas over gRPC.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use halfmq_gateway::{Dialer, cluster_error};
use halfmq_protocol::replica::peer_client::PeerClient;
use halfmq_protocol::replica::peer_server::{self, PeerServer};
use halfmq_protocol::replica::{Reply, Request};
use halfmq_replication::{Lane, MAX_MESSAGE_BYTES, Replica, Transport};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

/// At this many, all are forgotten. Those in use are opened again.
const MAX_CONNECTIONS: usize = 32;

/// Shared, so that a call which gives up early leaves the handshake to the next one.
type Connection = Shared<BoxFuture<'static, Result<Channel, String>>>;

struct GrpcTransport {
    dialer: Dialer,
    connections: Arc<Mutex<HashMap<(String, Lane), Connection>>>,
}

pub(crate) fn transport(dialer: Dialer) -> Arc<dyn Transport> {
    let connections = Arc::default();
    Arc::new(GrpcTransport {
        dialer,
        connections,
    })
}

impl GrpcTransport {
    fn connection(&self, key: &(String, Lane)) -> Connection {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(key) {
            return connection.clone();
        }
        if connections.len() >= MAX_CONNECTIONS {
            connections.clear();
        }
        let (dialer, address) = (self.dialer.clone(), key.0.clone());
        let connect = async move {
            dialer
                .connect(&address)
                .await
                .map_err(|error| cluster_error(&error))
        };
        let connection = connections
            .entry(key.clone())
            .or_insert(connect.boxed().shared());
        connection.clone()
    }
}

impl Transport for GrpcTransport {
    fn talk(
        &self,
        address: &str,
        lane: Lane,
        requests: BoxStream<'static, Request>,
    ) -> BoxStream<'static, io::Result<Reply>> {
        let key = (address.to_owned(), lane);
        let (connection, connections) = (self.connection(&key), self.connections.clone());
        let used = connection.clone();
        let broken = |status: Status| status.message().to_owned();
        let replies = connection.and_then(move |channel| {
            let call = async move {
                let mut client = PeerClient::new(channel);
                client.talk(Requests(requests)).await
            };
            call.map_ok(move |replies| replies.into_inner().map_err(broken))
                .map_err(broken)
        });
        let forget = move |why: String| {
            let mut connections = connections.lock();
            if connections
                .get(&key)
                .is_some_and(|known| known.ptr_eq(&used))
            {
                connections.remove(&key);
            }
            io::Error::other(why)
        };
        replies.try_flatten_stream().map_err(forget).boxed()
    }
}

/// Hides a boxed stream's lifetime, at which the compiler cannot prove tonic's call to be `Send`.
struct Requests(BoxStream<'static, Request>);

impl futures::Stream for Requests {
    type Item = Request;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Request>> {
        self.0.poll_next_unpin(context)
    }
}

pub(crate) struct PeerService {
    replica: Arc<Replica>,
    draining: CancellationToken,
}

pub(crate) fn service(
    replica: Arc<Replica>,
    draining: CancellationToken,
) -> PeerServer<PeerService> {
    PeerServer::new(PeerService { replica, draining }).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl peer_server::Peer for PeerService {
    type TalkStream = BoxStream<'static, Result<Reply, Status>>;

    async fn talk(
        &self,
        request: tonic::Request<Streaming<Request>>,
    ) -> Result<Response<Self::TalkStream>, Status> {
        let requests = tokio_stream::StreamExt::map_while(request.into_inner(), Result::ok);
        let replies = self.replica.serve(requests.boxed()).map(Ok);
        Ok(Response::new(
            replies
                .take_until(self.draining.clone().cancelled_owned())
                .boxed(),
        ))
    }
}
