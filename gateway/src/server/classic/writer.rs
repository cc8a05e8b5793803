//! Writing answers, and the node's own requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use halfmq_remoting::Frame;
use tokio::io::{AsyncWriteExt, BufWriter, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;

use super::busy;
use crate::producers::ProducerStream;
use crate::remoting::Session;
use crate::server::accept::{Connection, Peer};
use crate::server::admission::{Budgets, Kind};
use crate::server::budget::{Budget, Hold};

const MAX_STALL: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = 64 << 10;
const SMALL_BODY_BYTES: usize = 1 << 10;
const TIDY_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Answer {
    head: Vec<u8>,
    body: Bytes,
    held: (Hold, OwnedSemaphorePermit),
}

impl Answer {
    /// With no room it becomes a refusal, unless it is small: that may tell of work that is done.
    pub fn new(mut frame: Frame, budgets: &Budgets, slot: OwnedSemaphorePermit) -> Self {
        let (mut head, mut hold) = (frame.encode_head(), budgets.of(Kind::Reply).hold());
        if !hold.grow_for_reply(head.len() + frame.body.len())
            && frame.body.len() > SMALL_BODY_BYTES
        {
            frame = busy().into_frame().answering(frame.opaque, frame.encoding);
            head = frame.encode_head();
        }
        Self {
            head,
            body: frame.body,
            held: (hold, slot),
        }
    }
}

/// This answer and those that wait behind it, up to a chunk. They share a system call.
fn turn(
    first: Answer,
    others: &mut mpsc::UnboundedReceiver<Answer>,
) -> impl Iterator<Item = (Vec<u8>, Bytes, impl Send)> {
    let (mut first, mut bytes) = (Some(first), 0);
    std::iter::from_fn(move || {
        let next = || (bytes < CHUNK_BYTES).then(|| others.try_recv().ok())?;
        let Answer { head, body, held } = first.take().or_else(next)?;
        bytes += head.len() + body.len();
        Some((head, body, held))
    })
}

pub(super) struct Writer {
    client: BufWriter<WriteHalf<Connection>>,
    peer: Peer,
    budget: Arc<Budget>,
}

impl Writer {
    pub fn new(client: WriteHalf<Connection>, peer: Peer, budget: Arc<Budget>) -> Self {
        Self {
            client: BufWriter::new(client),
            peer,
            budget,
        }
    }

    /// Returns after the last answer.
    pub async fn run(
        &mut self,
        session: &Session,
        mut answers: mpsc::UnboundedReceiver<Answer>,
        mut checks: Option<ProducerStream>,
    ) -> io::Result<()> {
        let mut tidy = tokio::time::interval(TIDY_EVERY);
        loop {
            checks.take_if(|_| session.ended.is_cancelled());
            let takes_checks = checks.is_some();
            // A check counts once it is taken, so that waits until it can be written.
            let check = async { checks.as_mut()?.next_check().await };
            tokio::select! {
                biased;
                () = session.ended.cancelled(), if takes_checks => {}
                Some(check) = check => {
                    let request = session.check_request(check).map_err(io::Error::other)?;
                    self.write([(request.encode_head(), request.body, ())]).await?;
                }
                notice = session.next_notice() => self.write([(notice.encode_head(), notice.body, ())]).await?,
                answer = answers.recv() => match answer {
                    Some(answer) => self.write(turn(answer, &mut answers)).await?,
                    None => return Ok(()),
                },
                _ = tidy.tick() => session.tidy(),
            }
        }
    }

    /// Each frame is its head, its body, and what it holds until it is written.
    async fn write<T>(
        &mut self,
        frames: impl IntoIterator<Item = (Vec<u8>, Bytes, T)>,
    ) -> io::Result<()> {
        let transfer = self.budget.transfer(&self.peer);
        for (head, body, _held) in frames {
            for chunk in head.chunks(CHUNK_BYTES).chain(body.chunks(CHUNK_BYTES)) {
                timeout(MAX_STALL, self.client.write_all(chunk)).await??;
                transfer.moved();
            }
        }
        timeout(MAX_STALL, self.client.flush()).await?
    }
}
