//! A request's body, which is charged as soon as a message's length is known.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tonic::Status;

use super::{Kind, Method};
use crate::server::accept::Peer;
use crate::server::budget::{Budget, Hold, Transfer};

pub(super) const NO_ROOM: &str =
    "this node has too many bytes of requests in flight; slow down and retry";
/// Charged on top of a request's bytes, so that their number is limited too.
const OVERHEAD_BYTES: usize = 1024;

/// Holds the request's bytes for as long as its body or its handler lives.
pub(super) struct Ticket {
    hold: Mutex<Hold>,
    refused: AtomicBool,
}

impl Ticket {
    pub fn was_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}

/// A refused request is read to its end: an answer in mid-upload would reset its stream, and some
/// clients would report that and not the answer.
pub(super) async fn discard(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

/// Follows gRPC's framing: a flag, a length of four bytes, and that many bytes of message.
#[derive(Default)]
struct Framing {
    header: [u8; 5],
    header_bytes: usize,
    missing: usize,
}

impl Framing {
    /// Returns the largest length among the headers that end in `data`.
    fn advance(&mut self, mut data: &[u8]) -> Option<usize> {
        let mut largest = None;
        loop {
            let skipped = self.missing.min(data.len());
            self.missing -= skipped;
            let Some((byte, rest)) = data[skipped..].split_first() else {
                return largest;
            };
            data = rest;
            self.header[self.header_bytes] = *byte;
            self.header_bytes = (self.header_bytes + 1) % self.header.len();
            if self.header_bytes == 0 {
                let [_flag, length @ ..] = self.header;
                self.missing = u32::from_be_bytes(length) as usize;
                largest = largest.max(Some(self.missing));
            }
        }
    }

    fn is_between_messages(&self) -> bool {
        self.missing == 0 && self.header_bytes == 0
    }
}

pub(super) struct Upload {
    body: Incoming,
    method: Method,
    budget: Arc<Budget>,
    peer: Peer,
    ticket: Arc<Ticket>,
    framing: Framing,
    /// From the first wait for the client. A small request comes whole, and never has one.
    transfer: Option<Transfer>,
    is_charged: bool,
}

impl Upload {
    pub fn new(
        body: Incoming,
        method: Method,
        budget: &Arc<Budget>,
        peer: &Peer,
    ) -> (Self, Arc<Ticket>) {
        let ticket = Arc::new(Ticket {
            hold: Mutex::new(budget.hold()),
            refused: AtomicBool::new(false),
        });
        let upload = Self {
            body,
            method,
            budget: budget.clone(),
            peer: peer.clone(),
            ticket: ticket.clone(),
            framing: Framing::default(),
            transfer: None,
            is_charged: false,
        };
        (upload, ticket)
    }

    /// The decoder keeps a buffer as large as the largest message, and so does the hold.
    fn charge(&mut self, data: &[u8]) {
        // A message beyond the limit gets the decoder's error, since a retry would not help.
        if let Some(length) = self.framing.advance(data)
            && length <= self.method.max_request_bytes()
            && !self.ticket.was_refused()
        {
            match self
                .ticket
                .hold
                .lock()
                .grow_for_request(length + OVERHEAD_BYTES)
            {
                true => self.is_charged = true,
                false => self.ticket.refused.store(true, Ordering::Relaxed),
            }
        }
        if self.is_idle_session() {
            self.transfer = None;
        } else if let Some(transfer) = &self.transfer {
            transfer.moved();
        }
    }

    fn is_idle_session(&self) -> bool {
        self.method.kind == Kind::Session && self.framing.is_between_messages()
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
                if self.is_charged && self.transfer.is_none() && !self.is_idle_session() {
                    self.transfer = Some(self.budget.transfer(&self.peer));
                }
                return Poll::Pending;
            };
            let data = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
            match data {
                Some(data) => self.charge(data),
                None => self.transfer = None,
            }
            if !self.ticket.was_refused() {
                let broken = |error| Status::from_error(Box::new(error));
                return Poll::Ready(frame.map(|frame| frame.map_err(broken)));
            }
            // The rest is read and dropped, as in `discard`.
            if data.is_none() || self.is_idle_session() {
                return Poll::Ready(Some(Err(Status::resource_exhausted(NO_ROOM))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_found_however_the_bytes_are_split() {
        let message =
            |length: u32| [&[0][..], &length.to_be_bytes(), &vec![7; length as usize]].concat();
        let bytes = [message(3), message(0), message(300), message(1)].concat();
        for size in 1..=bytes.len() {
            let mut framing = Framing::default();
            let lengths = bytes.chunks(size).map(|chunk| framing.advance(chunk));
            assert_eq!(lengths.max(), Some(Some(300)), "in chunks of {size}");
            assert!(framing.is_between_messages());
            assert_eq!(framing.advance(&message(9)[..8]), Some(9));
            assert!(!framing.is_between_messages());
        }
    }
}
