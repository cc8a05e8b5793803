//! The messages of one gRPC response.

use bytes::{Buf, BytesMut};
use h2::RecvStream;
use h2::client::ResponseFuture;
use prost::Message;
use tonic::codegen::http::HeaderMap;

use super::channel::lost;
use crate::bench::outcome::Result;
use crate::client::{Endpoint, Error, MAX_REPLY_BYTES};

/// A flag for compression, and a length.
pub const PREFIX_BYTES: usize = 5;

pub struct Replies<'a> {
    endpoint: &'a Endpoint,
    stream: RecvStream,
    unread: BytesMut,
}

impl<'a> Replies<'a> {
    pub async fn read(endpoint: &'a Endpoint, response: ResponseFuture) -> Result<Self> {
        let response = response.await.map_err(|error| lost(endpoint, &error))?;
        // A response with no messages has its status here.
        check_status(endpoint, response.headers())?;
        if !response.status().is_success() {
            let cause = format!("HTTP status {}", response.status());
            return Err(Error::no_answer(endpoint, &cause).into());
        }
        Ok(Self {
            endpoint,
            stream: response.into_body(),
            unread: BytesMut::new(),
        })
    }

    /// `None` once the response has ended well. Cancelling the wait loses nothing.
    pub async fn next<A: Message + Default>(&mut self) -> Result<Option<A>> {
        let endpoint = self.endpoint;
        let lost = |error| lost(endpoint, &error);
        loop {
            if let Some(message) = self.take()? {
                return Ok(Some(message));
            }
            let Some(chunk) = self.stream.data().await.transpose().map_err(lost)? else {
                break;
            };
            // It fails only on a stream that has ended, which the next read reports.
            let _ = self.stream.flow_control().release_capacity(chunk.len());
            self.unread.extend_from_slice(&chunk);
        }
        if let Some(trailers) = self.stream.trailers().await.map_err(lost)? {
            check_status(endpoint, &trailers)?;
        }
        match self.unread.is_empty() {
            true => Ok(None),
            false => Err(Error::no_answer(endpoint, "a reply was cut short").into()),
        }
    }

    fn take<A: Message + Default>(&mut self) -> Result<Option<A>> {
        let Some([is_compressed, length @ ..]) = self.unread.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if *is_compressed != 0 || length > MAX_REPLY_BYTES {
            return Err(Error::Malformed("a compressed or oversized reply").into());
        }
        if self.unread.len() < PREFIX_BYTES + length {
            return Ok(None);
        }
        self.unread.advance(PREFIX_BYTES);
        let message = A::decode(self.unread.split_to(length).freeze());
        let unreadable = |_| Error::Malformed("a reply that cannot be decoded").into();
        message.map(Some).map_err(unreadable)
    }
}

fn check_status(endpoint: &Endpoint, headers: &HeaderMap) -> Result<()> {
    let failed = headers.get("grpc-status").filter(|code| *code != "0");
    match failed.and_then(|_| tonic::Status::from_header_map(headers)) {
        Some(status) => Err(Error::from_status(endpoint, &status).into()),
        None => Ok(()),
    }
}
