//! Replies that are charged until the socket has taken them, and refusals.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use halfmq_protocol::rocketmq::{self, Code, HeartbeatResponse};
use http_body::{Body as _, Frame};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue, Response, header};

use super::Method;
use crate::grpc::Undelivered;
use crate::server::accept::Peer;
use crate::server::budget::{Budget, Hold, Transfer};
use crate::server::client_tls::PLAINTEXT_REFUSED;
use crate::server::unary::framed;

pub(super) const NO_ROOM: &str =
    "this node has too many bytes of replies that wait for their readers; retry";
/// A reply is handed over in pieces, so that its progress shows.
const PIECE_BYTES: usize = 64 << 10;

/// Encodes the whole reply at once, which frees the shard's budget however slowly the client reads.
pub(super) async fn charge(
    response: Response<Body>,
    method: Method,
    budget: &Arc<Budget>,
    peer: &Peer,
) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    let undelivered = head.extensions.remove::<Undelivered>();
    if body.is_end_stream() {
        return Response::from_parts(head, body);
    }
    let mut reply = Encoded::default();
    while let Some(frame) = std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        match frame.map(Frame::into_data) {
            Ok(Ok(data)) => reply.data.push_back(data),
            Ok(Err(trailers)) => reply.trailers = trailers.into_trailers().ok(),
            Err(status) => return status.into_http(),
        }
    }
    let mut hold = budget.hold();
    if !hold.grow_for_reply(reply.data.iter().map(Bytes::len).sum()) {
        drop((reply, body));
        if let Some(undelivered) = undelivered {
            undelivered.give_back().await;
        }
        return refusal(method, NO_ROOM);
    }
    reply.undelivered = undelivered;
    reply.charge = Some(Arc::new(Charge {
        _hold: hold,
        transfer: budget.transfer(peer),
    }));
    Response::from_parts(head, Body::new(reply))
}

pub(super) fn refusal(method: Method, why: &str) -> Response<Body> {
    if !method.is_rocketmq {
        return Status::resource_exhausted(why).into_http();
    }
    with_status(Code::TooManyRequests, why)
}

pub(super) fn lacks_tls(method: Method) -> Response<Body> {
    match method.is_rocketmq {
        true => with_status(Code::Forbidden, PLAINTEXT_REFUSED),
        false => Status::failed_precondition(PLAINTEXT_REFUSED).into_http(),
    }
}

fn with_status(code: Code, why: &str) -> Response<Body> {
    // Every response has its status in field 1, so this one decodes as any of them.
    let status = Some(rocketmq::Status {
        code: code.into(),
        message: why.to_owned(),
    });
    of(&HeartbeatResponse { status })
}

/// A whole reply of one message.
pub(super) fn of(message: &impl Message) -> Response<Body> {
    let ok = HeaderValue::from_static("0");
    let mut response = Response::new(Body::new(Encoded {
        data: [framed(message)].into(),
        trailers: Some(HeaderMap::from_iter([(Status::GRPC_STATUS, ok)])),
        charge: None,
        undelivered: None,
    }));
    let grpc = HeaderValue::from_static("application/grpc");
    response.headers_mut().insert(header::CONTENT_TYPE, grpc);
    response
}

struct Charge {
    _hold: Hold,
    transfer: Transfer,
}

/// Carries the charge into HTTP/2's buffers, where it outlives the body.
struct Piece {
    bytes: Bytes,
    _charge: Arc<Charge>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[derive(Default)]
struct Encoded {
    data: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
    charge: Option<Arc<Charge>>,
    undelivered: Option<Undelivered>,
}

/// Clients act only on a whole reply. One that was cut off must not be renewed for hours.
impl Drop for Encoded {
    fn drop(&mut self) {
        if let (Some(undelivered), Some(_)) = (&self.undelivered, &self.trailers) {
            undelivered.let_lapse();
        }
    }
}

impl http_body::Body for Encoded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(mut bytes) = self.data.pop_front() else {
            return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
        };
        if bytes.len() > PIECE_BYTES {
            self.data.push_front(bytes.split_off(PIECE_BYTES));
        }
        if let Some(charge) = &self.charge {
            charge.transfer.moved();
            let _charge = charge.clone();
            bytes = Bytes::from_owner(Piece { bytes, _charge });
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }
}
