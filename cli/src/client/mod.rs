//! A small client of `apache.rocketmq.v2` and of the admin API.
//!
//! It sends everything to the one address that it dialled, since every halfmq node and every
//! Apache RocketMQ proxy serves every RPC. It retries nothing, so callers see each failure.

mod backup;
mod consumer;
mod endpoint;
mod error;
mod message;
pub(crate) mod session;
mod signed;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use halfmq_protocol::admin::admin_client::AdminClient;
use halfmq_protocol::rocketmq::messaging_service_client::MessagingServiceClient;
use halfmq_protocol::rocketmq::{
    Code, EndTransactionRequest, MessageQueue, QueryRouteRequest, RecallMessageRequest, Resource,
    SendMessageRequest, Status, TransactionResolution, TransactionSource,
};
use tonic::metadata::{Ascii, MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Response};

pub use self::consumer::{Consumer, MAX_BATCH, Subscription};
pub use self::endpoint::Endpoint;
pub use self::error::Error;
pub use self::message::{Check, Delivery, Draft, Receipt};
pub use self::session::Session;
pub use self::signed::{Credentials, Signed};
pub use self::tls::Tls;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for the largest body with its properties, and for a full page of a listing.
pub(crate) const MAX_REPLY_BYTES: usize = 64 << 20;

pub type Result<T> = std::result::Result<T, Error>;

/// The default is no key, and plaintext.
#[derive(Clone, Default)]
pub struct Access {
    pub credentials: Option<Credentials>,
    pub tls: Option<Tls>,
}

/// One connection with one client id. Clones share both.
#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    channel: Channel,
    id: MetadataValue<Ascii>,
    credentials: Option<Arc<Credentials>>,
    signature: Option<[(&'static str, MetadataValue<Ascii>); 2]>,
}

impl Client {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        Self::connect_with(endpoint, &Access::default()).await
    }

    pub async fn connect_with(endpoint: &Endpoint, access: &Access) -> Result<Self> {
        let builder = Channel::builder(endpoint.uri()).connect_timeout(CONNECT_TIMEOUT);
        let channel = match access.tls.clone() {
            Some(tls) => {
                let address = endpoint.to_string();
                let dial = tower::service_fn(move |_| tls.clone().dial(address.clone()));
                builder.connect_with_connector(dial).await
            }
            None => builder.connect().await,
        };
        let channel = channel.map_err(|error| Error::unreachable(endpoint, &error))?;
        Ok(Self {
            endpoint: endpoint.clone(),
            channel,
            id: new_id(),
            credentials: access.credentials.clone().map(Arc::new),
            signature: access.credentials.as_ref().map(Credentials::headers),
        })
    }

    /// For the admin API, and any other service of halfmq's own.
    pub fn channel(&self) -> Signed {
        Signed {
            channel: self.channel.clone(),
            credentials: self.credentials.clone(),
        }
    }

    /// The id that the server knows this client by.
    pub fn id(&self) -> &str {
        self.id.to_str().expect("the id is printable ASCII")
    }

    pub async fn route(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        let request = self.request(QueryRouteRequest {
            topic: resource(topic),
            endpoints: Some(self.endpoint.to_wire()),
        });
        let reply = self.reply(self.messaging().query_route(request)).await?;
        accepted(reply.status)?;
        if reply.message_queues.is_empty() {
            return Err(Error::Malformed("a route with no queues"));
        }
        Ok(reply.message_queues)
    }

    pub async fn send(&self, draft: Draft) -> Result<Receipt> {
        let topic = draft.topic.clone();
        let request = self.request(SendMessageRequest {
            messages: vec![draft.into_wire()],
        });
        let mut reply = self.reply(self.messaging().send_message(request)).await?;
        accepted(reply.status)?;
        let Some(entry) = reply.entries.pop() else {
            return Err(Error::Malformed("a send result with no entry"));
        };
        accepted(entry.status)?;
        Ok(Receipt {
            topic,
            message_id: entry.message_id,
            transaction_id: entry.transaction_id,
            recall_handle: entry.recall_handle,
        })
    }

    /// Cancels a delayed message that is not due yet, and returns its id.
    pub async fn recall(&self, topic: &str, handle: &str) -> Result<String> {
        let request = self.request(RecallMessageRequest {
            topic: resource(topic),
            recall_handle: handle.to_owned(),
        });
        let reply = self.reply(self.messaging().recall_message(request)).await?;
        accepted(reply.status).map(|()| reply.message_id)
    }

    /// Sends the producer's own decision on a half.
    pub async fn decide(&self, half: &Receipt, resolution: TransactionResolution) -> Result<()> {
        self.end(half, resolution, TransactionSource::SourceClient)
            .await
    }

    /// Answers a check. `Unspecified` means "still unknown".
    pub async fn answer(&self, check: &Check, resolution: TransactionResolution) -> Result<()> {
        self.end(
            &check.half,
            resolution,
            TransactionSource::SourceServerCheck,
        )
        .await
    }

    /// Makes one call of the admin API: `client.admin(request, async |api, r| api.get_node(r).await)`.
    pub async fn admin<Q, A>(
        &self,
        message: Q,
        call: impl AsyncFnOnce(&mut AdminClient<Signed>, Request<Q>) -> tonic::Result<Response<A>>,
    ) -> Result<A> {
        let mut api = AdminClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES);
        let mut request = Request::new(message);
        request.set_timeout(REQUEST_TIMEOUT);
        self.reply(call(&mut api, request)).await
    }

    async fn end(
        &self,
        half: &Receipt,
        resolution: TransactionResolution,
        source: TransactionSource,
    ) -> Result<()> {
        let request = self.request(EndTransactionRequest {
            topic: resource(&half.topic),
            message_id: half.message_id.clone(),
            transaction_id: half.transaction_id.clone(),
            resolution: resolution.into(),
            source: source.into(),
            ..Default::default()
        });
        let reply = self
            .reply(self.messaging().end_transaction(request))
            .await?;
        accepted(reply.status)
    }

    fn messaging(&self) -> MessagingServiceClient<Channel> {
        MessagingServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = self.request_without_deadline(message);
        request.set_timeout(REQUEST_TIMEOUT);
        request
    }

    fn request_without_deadline<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        identify(request.metadata_mut(), &self.id, self.signature.as_ref());
        request
    }

    async fn reply<T>(&self, call: impl Future<Output = tonic::Result<Response<T>>>) -> Result<T> {
        match call.await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(self.failed(&status)),
        }
    }

    /// Bounds work on a stream, which the call's own deadline covers only up to the headers.
    async fn within<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(limit, work)
            .await
            .unwrap_or_else(|_| Err(Error::no_answer(&self.endpoint, "timed out")))
    }

    fn failed(&self, status: &tonic::Status) -> Error {
        Error::from_status(&self.endpoint, status)
    }
}

pub(crate) fn new_id() -> MetadataValue<Ascii> {
    let id = format!("halfmq-cli@{:016x}", fastrand::u64(..));
    id.parse().expect("the id is printable ASCII")
}

/// Adds the headers that every messaging call has.
pub(crate) fn identify(
    headers: &mut MetadataMap,
    client_id: &MetadataValue<Ascii>,
    signature: Option<&[(&'static str, MetadataValue<Ascii>); 2]>,
) {
    headers.insert("x-mq-client-id", client_id.clone());
    headers.insert("x-mq-language", MetadataValue::from_static("RUST"));
    headers.insert("x-mq-protocol", MetadataValue::from_static("v2"));
    headers.insert(
        "x-mq-client-version",
        MetadataValue::from_static(env!("CARGO_PKG_VERSION")),
    );
    for (name, value) in signature.into_iter().flatten() {
        headers.insert(*name, value.clone());
    }
}

pub(crate) fn resource(name: &str) -> Option<Resource> {
    Some(Resource {
        name: name.to_owned(),
        ..Default::default()
    })
}

/// The messaging API reports results in a field of the reply, with the gRPC status left OK.
pub(crate) fn accepted(status: Option<Status>) -> Result<()> {
    let status = status.ok_or(Error::Malformed("a reply with no status"))?;
    match status.code() {
        Code::Ok => Ok(()),
        code @ Code::Unauthorized => Err(Error::Refused {
            code,
            message: status.message + ": see HALFMQ_ACCESS_KEY and HALFMQ_SECRET_KEY",
        }),
        code => Err(Error::Refused {
            code,
            message: status.message,
        }),
    }
}

pub(crate) fn wire_duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}
