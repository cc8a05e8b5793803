//! gRPC calls on one HTTP/2 connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::{BufMut, Bytes};
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tokio::io::BufReader;
use tokio::task::JoinSet;
use tonic::codegen::http::{self, HeaderMap, HeaderValue, Request, Uri, uri};
use tonic::metadata::{Ascii, MetadataValue};

use super::replies::{PREFIX_BYTES, Replies};
use crate::bench::job::Job;
use crate::bench::net::{self, Outbox, OutboxWriter};
use crate::bench::outcome::{Failure, Result};
use crate::client::{self, Credentials, Endpoint, Error, REQUEST_TIMEOUT};

/// So large that a server never waits for this client's leave to answer.
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 256 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
/// Until the server has named its limit.
const INITIAL_STREAMS: usize = 100;
const USER_AGENT: &str = concat!("halfmq-bench/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy)]
pub enum Method {
    QueryRoute,
    Telemetry,
    Heartbeat,
    NotifyClientTermination,
    SendMessage,
    EndTransaction,
    ReceiveMessage,
    AckMessage,
}

/// In the order of [`Method`].
const PATHS: [&str; 8] = [
    "/apache.rocketmq.v2.MessagingService/QueryRoute",
    "/apache.rocketmq.v2.MessagingService/Telemetry",
    "/apache.rocketmq.v2.MessagingService/Heartbeat",
    "/apache.rocketmq.v2.MessagingService/NotifyClientTermination",
    "/apache.rocketmq.v2.MessagingService/SendMessage",
    "/apache.rocketmq.v2.MessagingService/EndTransaction",
    "/apache.rocketmq.v2.MessagingService/ReceiveMessage",
    "/apache.rocketmq.v2.MessagingService/AckMessage",
];

/// One request's message, behind its gRPC prefix.
pub struct Payload(Vec<u8>);

impl Payload {
    pub fn of(message: &impl Message) -> Self {
        let mut payload = Self::with_capacity(message.encoded_len());
        payload.merge(message);
        payload
    }

    pub fn with_capacity(bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(PREFIX_BYTES + bytes);
        buffer.put_bytes(0, PREFIX_BYTES);
        Self(buffer)
    }

    /// In protobuf, concatenated messages are one, with their repeated fields joined.
    pub fn merge(&mut self, message: &impl Message) {
        message.encode(&mut self.0).expect("a vector grows");
    }

    fn finish(mut self) -> Bytes {
        let length = (self.0.len() - PREFIX_BYTES) as u32;
        self.0[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        self.0.into()
    }
}

pub struct Channel {
    pub endpoint: Endpoint,
    requests: SendRequest<Bytes>,
    uris: [Uri; PATHS.len()],
    headers: HeaderMap,
    /// It takes no more calls, though those in flight may still be answered.
    pub is_retired: AtomicBool,
}

impl Channel {
    /// It works for as long as the tasks are kept.
    pub async fn open(
        job: &Job,
        client_id: &MetadataValue<Ascii>,
    ) -> Result<(Arc<Self>, JoinSet<()>)> {
        let endpoint = &job.endpoint;
        let (reader, writer) = tokio::io::split(net::dial(job, endpoint).await?);
        let (outbox, mut tasks) = (Arc::new(Outbox::default()), JoinSet::new());
        tasks.spawn(outbox.clone().drain(writer));
        let reader = BufReader::with_capacity(net::read_buffer_bytes(job), reader);
        let handshake = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .initial_max_send_streams(INITIAL_STREAMS)
            // Late answers to calls that timed out are no reason to hang up.
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(tokio::io::join(reader, OutboxWriter(outbox)));
        let (requests, mut connection) = handshake.await.map_err(|it| lost(endpoint, &it))?;
        let channel = Arc::new(Self {
            endpoint: endpoint.clone(),
            requests,
            uris: PATHS.map(|path| {
                let mut parts = endpoint.uri().into_parts();
                parts.path_and_query = Some(uri::PathAndQuery::from_static(path));
                Uri::from_parts(parts).expect("it has a scheme, an authority and a path")
            }),
            headers: headers(job, client_id),
            is_retired: AtomicBool::new(false),
        });
        let mut pings = connection.ping_pong().expect("nothing else has taken it");
        let driven = channel.clone();
        tasks.spawn(async move {
            // The calls in flight learn the cause.
            let _ = connection.await;
            driven.is_retired.store(true, Relaxed);
        });
        // The kernel accepts a connection before the server does.
        let pong =
            async { (pings.ping(h2::Ping::opaque()).await).map_err(|it| lost(endpoint, &it)) };
        channel.in_time(pong).await?;
        Ok((channel, tasks))
    }

    /// A unary call with no timer of its own.
    pub async fn call<A: Message + Default>(&self, method: Method, request: Payload) -> Result<A> {
        let mut replies = self.call_for_stream(method, request).await?;
        let reply = replies.next().await?;
        // Leaving before the trailers would reset the stream.
        while replies.next::<A>().await?.is_some() {}
        Ok(reply.ok_or(Error::Malformed("an empty reply"))?)
    }

    /// A unary call that no worker's watchdog covers.
    pub async fn ask<A: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> Result<A> {
        self.in_time(self.call(method, Payload::of(request))).await
    }

    pub async fn call_for_stream(&self, method: Method, request: Payload) -> Result<Replies<'_>> {
        let (response, _) = self.start(method, self.headers.clone(), request, true)?;
        Replies::read(&self.endpoint, response).await
    }

    /// A stream in both directions, with no deadline. Our side stays open while it is kept.
    pub async fn converse(
        &self,
        method: Method,
        first: Payload,
    ) -> Result<(SendStream<Bytes>, Replies<'_>)> {
        let mut headers = self.headers.clone();
        headers.remove("grpc-timeout");
        let (response, outbound) = self.start(method, headers, first, false)?;
        Ok((outbound, Replies::read(&self.endpoint, response).await?))
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(REQUEST_TIMEOUT, work).await;
        result.unwrap_or_else(|_| Err(Error::no_answer(&self.endpoint, "timed out").into()))
    }

    fn start(
        &self,
        method: Method,
        headers: HeaderMap,
        payload: Payload,
        is_last: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        let mut request = Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.uris[method as usize].clone();
        *request.headers_mut() = headers;
        // A new handle needs no `ready`: h2 queues what is over the server's limit of streams,
        // and the number of workers bounds that queue.
        let started = self.requests.clone().send_request(request, false);
        let (response, mut outbound) = started.map_err(|error| {
            self.is_retired.store(true, Relaxed);
            lost(&self.endpoint, &error)
        })?;
        let sent = outbound.send_data(payload.finish(), is_last);
        sent.map_err(|error| lost(&self.endpoint, &error))?;
        Ok((response, outbound))
    }
}

fn headers(job: &Job, client_id: &MetadataValue<Ascii>) -> HeaderMap {
    let mut request = tonic::Request::new(());
    let signature = job.access.credentials.as_ref().map(Credentials::headers);
    client::identify(request.metadata_mut(), client_id, signature.as_ref());
    request.set_timeout(REQUEST_TIMEOUT);
    let mut headers = request.into_parts().0.into_headers();
    headers.insert("te", HeaderValue::from_static("trailers"));
    headers.insert("content-type", HeaderValue::from_static("application/grpc"));
    headers.insert("user-agent", HeaderValue::from_static(USER_AGENT));
    headers
}

pub fn lost(endpoint: &Endpoint, error: &h2::Error) -> Failure {
    Error::no_answer(endpoint, &error.to_string()).into()
}
