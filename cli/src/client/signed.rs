//! A user's key, and the channel that signs admin calls with it.

use std::sync::Arc;
use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use halfmq_gateway::signature::{self, AUTHORIZATION, DATE, NODE_TIME};
use halfmq_remoting::Frame;
use http_body_util::{BodyExt, Full};
use ring::hmac;
use tonic::body::Body;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tower::ServiceExt;

/// It has no `Debug`, as it holds a secret.
#[derive(Clone)]
pub struct Credentials {
    access_key: String,
    secret_key: String,
}

impl Credentials {
    pub fn new(access_key: &str, secret_key: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            (access_key.chars()).all(|c| c.is_ascii_graphic() && !",/".contains(c)),
            "the access key has a space, a comma, a slash or a character that is not ASCII; \
             check that it is the access key, and nothing more"
        );
        Ok(Self {
            access_key: access_key.to_owned(),
            secret_key: secret_key.to_owned(),
        })
    }

    /// For messaging calls. They cover only a date, which no server checks, so one pair serves all.
    pub fn headers(&self) -> [(&'static str, MetadataValue<Ascii>); 2] {
        let date = jiff::Timestamp::now()
            .strftime("%Y%m%dT%H%M%SZ")
            .to_string();
        let signed = signature::for_client(&self.access_key, &self.secret_key, &date);
        [(DATE, date), (AUTHORIZATION, signed)]
            .map(|(name, text)| (name, text.parse().expect("it is printable ASCII")))
    }

    /// For a classic request, once its fields and body are complete.
    pub(crate) fn sign_classic(&self, request: &mut Frame) {
        let fields = &mut request.fields;
        fields.insert("AccessKey", &self.access_key);
        let key = hmac::Key::new(
            hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            self.secret_key.as_bytes(),
        );
        let mut signature = hmac::Context::with_key(&key);
        for (_, value) in fields.iter() {
            signature.update(value.as_bytes());
        }
        signature.update(&request.body);
        fields.insert("Signature", STANDARD.encode(signature.sign()));
    }
}

/// For services other than messaging. A request must end before it is sent.
#[derive(Clone)]
pub struct Signed {
    pub(super) channel: Channel,
    pub(super) credentials: Option<Arc<Credentials>>,
}

impl Signed {
    async fn send(self, request: Request<Body>) -> Result<Response<Body>, StdError> {
        let Some(key) = &self.credentials else {
            return Ok(self.channel.oneshot(request).await?);
        };
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let signed_at = |time| {
            let (path, mut head) = (head.uri.path(), head.clone());
            let signed = signature::for_admin(&key.access_key, &key.secret_key, path, time, &body);
            let signed = HeaderValue::try_from(signed).expect("it is printable ASCII");
            head.headers.insert(AUTHORIZATION, signed);
            let request = Request::from_parts(head, Body::new(Full::new(body.clone())));
            self.channel.clone().oneshot(request)
        };
        let response = signed_at(signature::unix_seconds()).await?;
        // The node has done nothing if it says that the clocks disagree.
        let node_time = response.headers().get(NODE_TIME);
        match node_time.and_then(|time| time.to_str().ok()?.parse().ok()) {
            Some(time) => Ok(signed_at(time).await?),
            None => Ok(response),
        }
    }
}

impl Service<Request<Body>> for Signed {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, StdError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}
