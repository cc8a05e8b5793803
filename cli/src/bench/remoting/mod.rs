//! Clients of the classic protocol. They write JSON headers, as the stock clients do.

mod connection;
mod consumer;
mod link;
mod producer;
mod routes;

use halfmq_remoting::{Frame, Malformed, status};

pub use self::consumer::Consumer;
pub use self::producer::Producer;
use super::outcome::{Failure, Result};

/// The property that holds a message's id.
const UNIQUE_KEY: &str = "UNIQ_KEY";

fn succeeded(answer: Frame) -> Result<Frame> {
    let why = || format!("{} (response code {})", answer.remark, answer.code);
    match answer.code {
        status::SUCCESS => Ok(answer),
        status::SYSTEM_BUSY => Err(Failure::Refused(answer.remark)),
        status::NOT_SUPPORTED
        | status::MESSAGE_ILLEGAL
        | status::NO_PERMISSION
        | status::TOPIC_NOT_EXIST
        | status::GROUP_NOT_EXIST
        | status::INVALID_PARAMETER => Err(Failure::Permanent(why())),
        _ => Err(Failure::Transient(why())),
    }
}

impl From<Malformed> for Failure {
    fn from(why: Malformed) -> Self {
        Self::Permanent(format!(
            "the server's answer cannot be read: {why}; check that it is halfmq or Apache RocketMQ"
        ))
    }
}
