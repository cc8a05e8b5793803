//! How an operation ended, in terms that both protocols share.

use halfmq_protocol::rocketmq::Code;

use crate::client;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// TOO_MANY_REQUESTS or SYSTEM_BUSY.
    #[error("the server is overloaded: {0}")]
    Refused(String),
    #[error("{0}")]
    Transient(String),
    /// The request itself is at fault, so the run ends.
    #[error("{0}")]
    Permanent(String),
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Refused {
                code: Code::TooManyRequests,
                message,
            } => Self::Refused(message),
            error if error.is_permanent() => Self::Permanent(error.to_string()),
            error => Self::Transient(error.to_string()),
        }
    }
}

/// In messages. A batch can succeed in part, and a receive can bring nothing.
#[derive(Default)]
pub struct Outcome {
    pub completed: u32,
    pub failed: u32,
    /// Why the first of those failed.
    pub failure: Option<Failure>,
}

impl Outcome {
    pub fn completed(messages: u32) -> Self {
        Self {
            completed: messages,
            ..Self::default()
        }
    }

    pub fn failed(messages: u32, failure: Failure) -> Self {
        let mut outcome = Self::default();
        outcome.add(messages, Err(failure));
        outcome
    }

    pub fn add(&mut self, messages: u32, result: Result<()>) {
        match result {
            Ok(()) => self.completed += messages,
            Err(failure) => {
                self.failed += messages;
                self.failure.get_or_insert(failure);
            }
        }
    }
}
