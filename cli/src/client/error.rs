use std::error::Error as _;

use halfmq_protocol::rocketmq::Code;

use super::Endpoint;
use super::tls::Handshake;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot reach {endpoint}: {cause}; start a broker with `halfmq standalone`, \
         or name a running one with --endpoint or HALFMQ_ENDPOINT"
    )]
    Unreachable { endpoint: String, cause: String },
    #[error(
        "TLS with {endpoint} failed: {cause}; name the server's CA with --tls-ca, and one of its \
         certificate's names with --tls-server-name"
    )]
    Tls { endpoint: String, cause: String },
    /// The request may or may not have taken effect.
    #[error(
        "no answer from {endpoint}: {cause}; check that the broker is running \
         and that this is its gRPC port"
    )]
    NoAnswer { endpoint: String, cause: String },
    #[error(
        "{endpoint} does not serve this request; name halfmq's client port \
         (8081 by default) with --endpoint or HALFMQ_ENDPOINT"
    )]
    WrongService { endpoint: String },
    /// A refusal of the messaging API.
    #[error("{message} ({})", code.as_str_name())]
    Refused { code: Code, message: String },
    /// A gRPC status from the server, which is how the admin API refuses.
    #[error("{message}")]
    Failed { code: tonic::Code, message: String },
    #[error("the server sent {0}; check that it is halfmq or Apache RocketMQ 5")]
    Malformed(&'static str),
}

impl Error {
    /// Whether the request itself is at fault, so that sending it again cannot help.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Refused { code, .. } => {
                (40_000..50_000).contains(&(*code as i32)) && *code != Code::TooManyRequests
            }
            Self::Failed { code, .. } => {
                use tonic::Code::*;
                matches!(
                    code,
                    InvalidArgument | OutOfRange | Unauthenticated | PermissionDenied
                )
            }
            Self::WrongService { .. } | Self::Tls { .. } | Self::Malformed(_) => true,
            Self::Unreachable { .. } | Self::NoAnswer { .. } => false,
        }
    }

    pub(crate) fn unreachable(
        endpoint: &Endpoint,
        error: &(dyn std::error::Error + 'static),
    ) -> Self {
        let (endpoint, cause) = (endpoint.to_string(), root_cause(error));
        let causes = std::iter::successors(Some(error), |it| (*it).source());
        let mut wrapped = causes.filter_map(|it| it.downcast_ref::<std::io::Error>()?.get_ref());
        match wrapped.any(|it| it.is::<Handshake>()) {
            true => Self::Tls { endpoint, cause },
            false => Self::Unreachable { endpoint, cause },
        }
    }

    pub(crate) fn no_answer(endpoint: &Endpoint, cause: &str) -> Self {
        Self::NoAnswer {
            endpoint: endpoint.to_string(),
            cause: cause.to_owned(),
        }
    }

    pub(crate) fn from_status(endpoint: &Endpoint, status: &tonic::Status) -> Self {
        // Only a status that was made on this side of the connection has a source.
        match (status.source(), status.code()) {
            (Some(source), _) => Self::no_answer(endpoint, &root_cause(source)),
            (None, tonic::Code::Unimplemented) => Self::WrongService {
                endpoint: endpoint.to_string(),
            },
            (None, code) if status.message().is_empty() => {
                Self::no_answer(endpoint, code.description())
            }
            (None, code) => Self::Failed {
                code,
                message: status.message().to_owned(),
            },
        }
    }
}

/// The layers above the root say only "transport error".
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
