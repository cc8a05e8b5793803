use std::net::SocketAddr;
use std::time::Duration;

use halfmq_protocol::rocketmq::{Code, Status};
use hyper::header::{HeaderMap, HeaderName};
use tonic::Request;

use super::needs::Needs;
use super::status::{from_denial, status};
use crate::Gateway;
use crate::auth::signature::Proof;
use crate::auth::{Api, Origin, Pass};

static CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
static LANGUAGE: HeaderName = HeaderName::from_static("x-mq-language");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const MAX_CLIENT_ID_BYTES: usize = 256;
/// Also how long a forwarded send is retried, which the shard must remember it for.
const MAX_PATIENCE: Duration = Duration::from_secs(90);

/// The official clients that need something of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Node,
    Rust,
    Common,
}

/// What a request says beside its message.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub headers: &'a HeaderMap,
    pub address: Option<SocketAddr>,
}

impl<'a> Head<'a> {
    pub(super) fn of<T>(request: &'a Request<T>) -> Self {
        Self {
            headers: request.metadata().as_ref(),
            address: request.remote_addr(),
        }
    }
}

/// Who sent a request.
pub(super) struct Caller {
    /// Starts with its user's name, if it has signed, so that no user reaches another's session.
    pub id: String,
    pub pass: Pass,
    pub dialect: Dialect,
    pub address: Option<SocketAddr>,
    /// How long the gateway may take, and still be heard before the caller's deadline.
    pub patience: Duration,
}

impl Caller {
    pub fn of<T: Needs>(gateway: &Gateway, request: Request<T>) -> Result<(Self, T), Status> {
        let caller = Self::admit(gateway, Head::of(&request), request.get_ref())?;
        Ok((caller, request.into_inner()))
    }

    /// Refuses a caller who lacks a key or a right that the request needs.
    pub fn admit(gateway: &Gateway, head: Head, request: &impl Needs) -> Result<Self, Status> {
        let (headers, peer) = (head.headers, head.address);
        let origin = Origin {
            api: Api::Grpc,
            peer,
        };
        let pass = gateway.guard.admit(origin, || Proof::of_grpc(headers));
        let pass = pass.map_err(from_denial)?;
        (pass.require(&request.needs())).map_err(from_denial)?;
        // The id starts with the client's host name, which need not be ASCII.
        let id = headers.get(&CLIENT_ID).map(|id| id.as_bytes());
        let Some(id) = id.filter(|id| (1..=MAX_CLIENT_ID_BYTES).contains(&id.len())) else {
            let message = format!("send an x-mq-client-id of 1 to {MAX_CLIENT_ID_BYTES} bytes");
            return Err(status(Code::ClientIdRequired, message));
        };
        let timeout = headers.get(&TIMEOUT).and_then(|t| t.to_str().ok());
        let id = String::from_utf8_lossy(id);
        Ok(Self {
            id: match pass.signer() {
                Some(user) => format!("{user}|{id}"),
                None => id.into_owned(),
            },
            pass,
            dialect: match headers.get(&LANGUAGE).map(|it| it.as_bytes()) {
                Some(b"HTTP" | b"NODE_JS") => Dialect::Node,
                Some(b"RUST") => Dialect::Rust,
                _ => Dialect::Common,
            },
            address: peer,
            patience: patience(timeout),
        })
    }
}

fn patience(grpc_timeout: Option<&str>) -> Duration {
    let timeout = grpc_timeout.and_then(|text| {
        let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(digits.parse().ok()?)
    });
    let timeout = timeout.unwrap_or(MAX_PATIENCE).min(MAX_PATIENCE);
    timeout - (timeout / 10).min(Duration::from_millis(200))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_ends_before_the_deadline() {
        let ms = |header| patience(header).as_millis();
        assert_eq!(ms(Some("3S")), 2800);
        assert_eq!(ms(Some("500000u")), 450);
        for no_real_deadline in [None, Some(""), Some("S"), Some("5é"), Some("99999999H")] {
            assert_eq!(ms(no_real_deadline), 89_800);
        }
    }
}
