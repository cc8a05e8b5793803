//! Charges the client port's requests and replies to budgets, and refuses what does not fit.
//!
//! Each kind of request has its own budget, so a flood of sends cannot keep out the decisions and
//! acks that end the work in hand. A request never waits for room: its unread bytes would use up
//! the flow-control window that it shares with everything else on its connection.

mod reply;
mod upload;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::lazy;
use halfmq_protocol::codec::decode_bounded;
use halfmq_protocol::rocketmq::Code;
use halfmq_protocol::rocketmq::messaging_service_server::SERVICE_NAME;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};
use tokio::runtime::Handle;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use self::upload::Upload;
use super::accept::{Peer, note_caller};
use super::budget::{Budget, TICK};
use super::limits::{MAX_OTHER_REQUEST_BYTES, MAX_SEND_BYTES};
use super::pace::{self, Pace};
use super::unary::{self, Unary};
use crate::Gateway;
use crate::grpc::Head;
use crate::request_times::RequestTimes;

/// Consumers ask again at once, so a refusal is worth a pause.
const WAIT_FOR_REPLY_ROOM: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Send,
    Receive,
    /// A stream that stays open: Telemetry.
    Session,
    Other,
    Reply,
}

/// In the order of [`Kind`].
const LIMITS: [(&str, usize); 5] = [
    ("send", 128 << 20),
    ("receive", 64 << 20),
    ("session", 96 << 20),
    ("other", 64 << 20),
    ("reply", 128 << 20),
];

pub(super) struct Budgets {
    by_kind: [Arc<Budget>; 5],
    pub pace: Arc<Pace>,
    used: IntGaugeVec,
}

impl Budgets {
    pub fn new(registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let refusals = Opts::new(
            "halfmq_budget_refusals_total",
            "Client requests that were refused because too much was in flight.",
        );
        let used = Opts::new(
            "halfmq_budget_used_bytes",
            "The bytes of client requests and replies that are in flight.",
        );
        let refusals = IntCounterVec::new(refusals, &["budget"])?;
        let used = IntGaugeVec::new(used, &["budget"])?;
        registry.register(Box::new(refusals.clone()))?;
        registry.register(Box::new(used.clone()))?;
        let budget = |(name, limit)| Budget::new(limit, refusals.with_label_values(&[name]));
        let by_kind = LIMITS.map(budget);
        let threads = Handle::current().metrics().num_workers();
        let pace = Pace::new(refusals.with_label_values(&["pace"]), threads);
        Ok(Arc::new(Self {
            by_kind,
            pace,
            used,
        }))
    }

    pub async fn keep_time(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            self.by_kind.iter().for_each(|budget| budget.tick());
            self.pace.tick();
        }
    }

    /// Brings the gauges up to date.
    pub fn publish(&self) {
        for ((name, _), budget) in LIMITS.iter().zip(&self.by_kind) {
            let gauge = self.used.with_label_values(&[name]);
            gauge.set(budget.used() as i64);
        }
    }

    pub fn of(&self, kind: Kind) -> &Arc<Budget> {
        &self.by_kind[kind as usize]
    }
}

#[derive(Clone, Copy)]
struct Method {
    kind: Kind,
    /// Its results travel in the reply's own `status`.
    is_rocketmq: bool,
    /// A small request can have a large reply, and dropping that reply loses nothing.
    fetches: bool,
    unary: Option<Unary>,
}

impl Method {
    fn of(service: &str, name: &str) -> Self {
        let is_rocketmq = service.strip_prefix('/') == Some(SERVICE_NAME);
        let kind = match name {
            "SendMessage" if is_rocketmq => Kind::Send,
            "ReceiveMessage" => Kind::Receive,
            "Telemetry" => Kind::Session,
            _ => Kind::Other,
        };
        Self {
            kind,
            is_rocketmq,
            fetches: kind == Kind::Receive
                || name.starts_with("List")
                || ["FindMessages", "ReadBackup"].contains(&name),
            unary: Unary::named(name).filter(|_| is_rocketmq),
        }
    }

    fn max_request_bytes(self) -> usize {
        match self.kind {
            Kind::Send => MAX_SEND_BYTES,
            _ => MAX_OTHER_REQUEST_BYTES,
        }
    }
}

pub(super) struct Admission {
    pub gateway: Arc<Gateway>,
    pub budgets: Arc<Budgets>,
    pub times: Arc<RequestTimes>,
    /// Serves every call that is not [`Unary`].
    pub routes: Routes,
}

impl Admission {
    pub async fn serve(self: Arc<Self>, peer: Peer, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let (service, name) = head.uri.path().rsplit_once('/').unwrap_or_default();
        let method = Method::of(service, name);
        let _timer = (method.is_rocketmq).then(|| self.times.start_grpc(name));
        if peer.lacks_tls {
            return reply::lacks_tls(method);
        }
        // Before the upload too, so that a refusal costs no copy of it.
        if method.kind == Kind::Send && self.budgets.pace.refuses() {
            upload::discard(body).await;
            return reply::refusal(method, pace::TOO_FAST);
        }
        let (upload, ticket) = Upload::new(body, method, self.budgets.of(method.kind), &peer);
        let response = match method.unary {
            Some(unary) => {
                let request = unary::read(upload, &head.headers, method.max_request_bytes()).await;
                let head = Head {
                    headers: &head.headers,
                    address: Some(peer.address),
                };
                // Each is boxed by itself, so that none carries the state of the largest.
                match (unary, request) {
                    (_, Err(status)) => Err(status),
                    (Unary::Send, Ok(it)) => Box::pin(self.send(method, head, it)).await,
                    (Unary::EndTransaction, Ok(it)) => Box::pin(self.end(head, it)).await,
                    (Unary::Ack, Ok(it)) => Box::pin(self.ack(head, it)).await,
                }
            }
            None => Ok(Box::pin(self.route(method, head, upload, &peer)).await),
        };
        match ticket.was_refused() {
            true => reply::refusal(method, upload::NO_ROOM),
            false => response.unwrap_or_else(Status::into_http),
        }
    }

    /// Its turn comes after its upload, so that a slow client neither holds one nor slows the node.
    async fn send(&self, method: Method, head: Head<'_>, request: Bytes) -> Outcome {
        let Some(mut turn) = self.budgets.pace.turn() else {
            return Ok(reply::refusal(method, pace::TOO_FAST));
        };
        let request = turn.run(lazy(|_| decode_bounded(request))).await?;
        let answer = pin!(self.gateway.answer_send(head, request));
        let response = turn.run(answer).await;
        if (response.status.as_ref()).is_some_and(|status| status.code() == Code::Ok) {
            turn.served();
        }
        Ok(reply::of(&response))
    }

    async fn end(&self, head: Head<'_>, request: Bytes) -> Outcome {
        let request = decode_bounded(request)?;
        Ok(reply::of(&self.gateway.answer_end(head, request).await))
    }

    async fn ack(&self, head: Head<'_>, request: Bytes) -> Outcome {
        let request = decode_bounded(request)?;
        Ok(reply::of(&self.gateway.answer_ack(head, request).await))
    }

    async fn route(
        &self,
        method: Method,
        mut head: Parts,
        upload: Upload,
        peer: &Peer,
    ) -> Response<Body> {
        let replies = self.budgets.of(Kind::Reply);
        if method.fetches && !has_room(replies).await {
            return reply::refusal(method, reply::NO_ROOM);
        }
        note_caller(&mut head.extensions, Some(peer.address));
        head.extensions.insert(peer.wire());
        let request = Request::from_parts(head, upload);
        let Ok(response) = self.routes.clone().oneshot(request).await;
        match method.fetches {
            true => reply::charge(response, method, replies, peer).await,
            false => response,
        }
    }
}

type Outcome = Result<Response<Body>, Status>;

/// The size of a reply is not known beforehand, so the last of the budget is kept for those under way.
async fn has_room(replies: &Budget) -> bool {
    if replies.is_nearly_spent() {
        tokio::time::sleep(WAIT_FOR_REPLY_ROOM).await;
        if replies.is_nearly_spent() {
            replies.refuse();
            return false;
        }
    }
    true
}
