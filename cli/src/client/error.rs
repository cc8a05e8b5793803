use std::error::Error as _;

use halfmq_protocol::rocketmq::Code;

use super::Endpoint;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot reach {endpoint}: {cause}; start a broker with `halfmq standalone`, \
         or name a running one with --endpoint or HALFMQ_ENDPOINT"
    )]
    Unreachable { endpoint: String, cause: String },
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
                matches!(code, tonic::Code::InvalidArgument | tonic::Code::OutOfRange)
            }
            Self::WrongService { .. } | Self::Malformed(_) => true,
            Self::Unreachable { .. } | Self::NoAnswer { .. } => false,
        }
    }

    pub(super) fn unreachable(endpoint: &Endpoint, error: &dyn std::error::Error) -> Self {
        Self::Unreachable {
            endpoint: endpoint.to_string(),
            cause: root_cause(error),
        }
    }

    pub(super) fn no_answer(endpoint: &Endpoint, cause: &str) -> Self {
        Self::NoAnswer {
            endpoint: endpoint.to_string(),
            cause: cause.to_owned(),
        }
    }

    pub(super) fn from_status(endpoint: &Endpoint, status: &tonic::Status) -> Self {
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
