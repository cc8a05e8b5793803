//! Reading requests, each within a budget. One that is refused is skipped, not stored.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use halfmq_remoting::{Frame, Malformed, bodies, status};
use tokio::io::{AsyncReadExt, BufReader, ReadHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::busy;
use crate::compression::MAX_BODY_BYTES;
use crate::remoting::{Refusal, is_pull, is_send, misreads_errors};
use crate::server::accept::{Connection, Peer};
use crate::server::admission::{Budgets, Kind};
use crate::server::budget::{Budget, Hold, Transfer};
use crate::server::client_tls::PLAINTEXT_REFUSED;
use crate::server::pace::{TOO_FAST, Turn};

/// Clients send a heartbeat, or ask for routes, every 30 s.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const LAST_CALL: Duration = Duration::from_millis(100);
/// How much longer a node that stops takes one-way requests. The last half that it answered is
/// followed by a decision, and a producer that loses that does not know, so the commit would wait
/// for a check. Other requests fail when the connection closes, and clients repeat them.
const ONE_WAY_CALL: Duration = Duration::from_millis(300);
/// Room for the longest properties, with each separator escaped.
const MAX_HEADER_BYTES: usize = 256 << 10;
/// A larger header is charged while it is read, before it shows what kind of request it starts.
const FREE_HEADER_BYTES: usize = 4 << 10;
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;

pub(super) struct Arrival {
    pub request: Frame,
    /// If it is refused, it may have no body.
    pub refusal: Option<Refusal>,
    pub hold: Hold,
    /// For a send.
    pub turn: Option<Turn>,
    /// Kept until the answer is written, so that a client which reads none is not read either.
    pub slot: OwnedSemaphorePermit,
}

pub(super) struct Reader {
    client: BufReader<ReadHalf<Connection>>,
    pub peer: Peer,
    slots: Arc<Semaphore>,
    last_call: Option<Instant>,
}

fn bad(malformed: Malformed) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, malformed)
}

impl Reader {
    pub fn new(client: ReadHalf<Connection>, peer: Peer, slots: usize) -> Self {
        Self {
            client: BufReader::new(client),
            peer,
            slots: Arc::new(Semaphore::new(slots)),
            last_call: None,
        }
    }

    /// None a moment after `ended`, which is time to read the frames that have arrived by then.
    pub async fn next(
        &mut self,
        budgets: &Budgets,
        ended: &CancellationToken,
        is_draining: impl Fn() -> bool,
    ) -> io::Result<Option<Arrival>> {
        loop {
            let mut last_call = self.last_call;
            let closing = async {
                ended.cancelled().await;
                let last_call = *last_call.get_or_insert_with(|| Instant::now() + LAST_CALL);
                sleep_until(last_call).await;
                if is_draining() {
                    sleep_until(last_call + ONE_WAY_CALL).await;
                }
            };
            let arrival = tokio::select! {
                biased;
                () = closing => return Ok(None),
                arrival = timeout(MAX_SILENCE, self.read(budgets)) => arrival??,
            };
            self.last_call = last_call;
            let is_late = last_call.is_some_and(|last_call| Instant::now() > last_call);
            // This node sends only one-way requests, so it awaits no response.
            if !arrival.request.is_response() && (!is_late || arrival.request.is_one_way()) {
                return Ok(Some(arrival));
            }
        }
    }

    async fn read(&mut self, budgets: &Budgets) -> io::Result<Arrival> {
        let slot = self
            .slots
            .clone()
            .acquire_owned()
            .await
            .map_err(io::Error::other)?;
        let length = Frame::length(self.client.read_u32().await?.to_be_bytes()).map_err(bad)?;
        let start = self.client.read_u32().await?;
        let head_bytes = 4 + (start & 0xFF_FFFF) as usize;
        if head_bytes > length.min(MAX_HEADER_BYTES) {
            return Err(bad(Malformed(
                "a header is longer than its frame, or than 256 KiB".into(),
            )));
        }
        let mut request = {
            let (budget, mut head) = (budgets.of(Kind::Send), start.to_be_bytes().to_vec());
            let mut hold = budget.hold();
            if head_bytes > FREE_HEADER_BYTES && !hold.grow_for_reply(head_bytes) {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            fill(&mut self.client, &mut head, head_bytes, || {
                budget.transfer(&self.peer)
            })
            .await?;
            Frame::decode(head.into()).map_err(bad)?
        };

        let body_bytes = length - head_bytes;
        let budget = budgets.of(match request.code {
            code if is_send(code) => Kind::Send,
            code if is_pull(code) => Kind::Receive,
            _ => Kind::Other,
        });
        let mut hold = budget.hold();
        let refusal = self.peer.lacks_tls.then(|| {
            Refusal::new(status::NO_PERMISSION, PLAINTEXT_REFUSED)
                .hang_up_if(misreads_errors(&request))
        });
        let refusal = refusal
            .or_else(|| too_large(&request, body_bytes))
            .or_else(|| {
                let lacks_room = !hold.grow_for_request(length + REQUEST_OVERHEAD_BYTES)
                    || (is_pull(request.code) && !has_room(budgets.of(Kind::Reply)));
                lacks_room.then(|| busy().hang_up_if(misreads_errors(&request)))
            });
        if refusal.is_some() {
            let mut body = (&mut self.client).take(body_bytes as u64);
            tokio::io::copy_buf(&mut body, &mut tokio::io::sink()).await?;
        } else {
            let mut body = Vec::new();
            fill(&mut self.client, &mut body, body_bytes, || {
                budget.transfer(&self.peer)
            })
            .await?;
            request.body = body.into();
        }
        // After the body, so that a slow client neither holds a turn nor slows the node.
        let turn = (refusal.is_none() && is_send(request.code)).then(|| budgets.pace.turn());
        let (refusal, turn) = match turn {
            Some(None) => (Some(Refusal::new(status::SYSTEM_BUSY, TOO_FAST)), None),
            turn => (refusal, turn.flatten()),
        };
        Ok(Arrival {
            request,
            refusal,
            hold,
            turn,
            slot,
        })
    }
}

/// Counts a refusal if not, which is what frees the replies of clients that do not read.
fn has_room(replies: &Budget) -> bool {
    let is_spent = replies.is_nearly_spent();
    if is_spent {
        replies.refuse();
    }
    !is_spent
}

/// Reads until `into` has `length` bytes.
async fn fill(
    client: &mut BufReader<ReadHalf<Connection>>,
    into: &mut Vec<u8>,
    length: usize,
    watch: impl FnOnce() -> Transfer,
) -> io::Result<()> {
    into.reserve_exact(length - into.len());
    let transfer = (client.buffer().len() < length - into.len()).then(watch);
    while into.len() < length {
        let mut rest = (&mut *client).take((length - into.len()) as u64);
        if rest.read_buf(into).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        transfer.iter().for_each(Transfer::moved);
    }
    Ok(())
}

fn too_large(request: &Frame, bytes: usize) -> Option<Refusal> {
    match is_send(request.code) {
        true => (bytes > MAX_BODY_BYTES).then(|| {
            Refusal::illegal_message(format!(
                "the message body is too large: {bytes} bytes, and the limit is 4 MiB \
                 ({MAX_BODY_BYTES} bytes); store the data elsewhere and send a reference to it"
            ))
        }),
        false => (bytes > bodies::MAX_BYTES).then(|| {
            Refusal::invalid(
                "the request's body is over 1 MiB; use fewer groups and topics in one client",
            )
        }),
    }
}
