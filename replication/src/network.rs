//! Raft's calls to the other replicas.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use halfmq_protocol::replica::{Append, Handover, Reply, Request, reply, request};
use openraft::RaftMetrics;
use openraft::RaftNetworkFactory;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf, WatchReceiverOf};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::abstention::Abstention;
use crate::context::Context;
use crate::files::Files;
use crate::wire::{self, malformed};
use crate::{Types, snapshot};

/// Room for a full batch and the largest entry.
pub const MAX_MESSAGE_BYTES: usize = halfmq_store::MAX_ENTRY_BYTES + (8 << 20);
/// No more is sent to a follower that has this much, or this many appends, to answer.
const UNANSWERED_BYTES: usize = 8 << 20;
const UNANSWERED_APPENDS: usize = 64;

/// Each has its own connection, so that a snapshot holds up no heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Raft,
    Snapshot,
}

/// Carries conversations to another replica's [`crate::Replica::serve`].
pub trait Transport: Send + Sync {
    /// Within a conversation, messages arrive in order until it breaks. Dropping the result ends it.
    fn talk(
        &self,
        address: &str,
        lane: Lane,
        requests: BoxStream<'static, Request>,
    ) -> BoxStream<'static, io::Result<Reply>>;
}

fn content(reply: Option<io::Result<Reply>>) -> io::Result<reply::Kind> {
    match reply.ok_or(io::ErrorKind::UnexpectedEof)??.kind {
        Some(reply::Kind::Refused(why)) => Err(io::Error::other(why)),
        kind => kind.ok_or_else(|| malformed("reply")),
    }
}

/// A conversation of one request.
pub(crate) fn ask(
    transport: &dyn Transport,
    address: &str,
    lane: Lane,
    request: Request,
    patience: Duration,
) -> BoxFuture<'static, io::Result<reply::Kind>> {
    let replies = transport.talk(address, lane, stream::iter([request]).boxed());
    // Reading to the end closes the conversation, where stopping early would reset it.
    let replies = tokio::time::timeout(patience, replies.take(2).collect::<Vec<_>>());
    async { content(replies.await?.into_iter().next()) }.boxed()
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

/// Empty until Raft has started.
type Metrics = Arc<OnceLock<WatchReceiverOf<Types, RaftMetrics<Types>>>>;

pub(crate) struct Network {
    pub context: Arc<Context>,
    pub files: Files,
    pub abstention: Abstention,
    pub metrics: Metrics,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, node_id: u64, _: &u32) -> Peer {
        Peer {
            context: self.context.clone(),
            files: self.files.clone(),
            abstention: self.abstention,
            metrics: self.metrics.clone(),
            node_id,
        }
    }
}

/// Another member, wherever it is at the time of each call.
pub(crate) struct Peer {
    pub context: Arc<Context>,
    pub files: Files,
    pub node_id: u64,
    abstention: Abstention,
    metrics: Metrics,
}

impl Peer {
    fn route(&self) -> io::Result<(&dyn Transport, String)> {
        let address = self.context.peers.address_of(self.node_id);
        let route = self.context.options.transport.as_deref().zip(address);
        route.ok_or_else(|| io::Error::other("no replica has answered under that id"))
    }

    fn request(&self, kind: request::Kind) -> Request {
        Request {
            node_id: self.node_id,
            group: self.context.home.identity().group,
            kind: Some(kind),
        }
    }

    pub async fn ask(
        &self,
        lane: Lane,
        kind: request::Kind,
        patience: Duration,
    ) -> io::Result<reply::Kind> {
        let (transport, address) = self.route()?;
        ask(transport, &address, lane, self.request(kind), patience).await
    }

    /// Raft sends no entries only after one that was acknowledged. With entries it may be probing.
    fn has_acknowledged_previous(&self, append: &AppendEntriesRequest<Types>) -> bool {
        let matched = self.metrics.get().and_then(|metrics| {
            let m = metrics.borrow_watched();
            let all = m.replication.as_ref().filter(|_| m.vote == append.vote)?;
            *all.get(&self.node_id)?
        });
        append.entries.is_empty() || append.prev_log_id <= matched
    }

    async fn poll(&self, ballot: request::Kind) -> Result<VoteResponse<Types>, RPCError<Types>> {
        if let request::Kind::Vote(ballot) | request::Kind::PreVote(ballot) = &ballot {
            self.abstention.check(ballot).map_err(unreachable)?;
        }
        let verdict = match self
            .ask(Lane::Raft, ballot, self.context.options.lease())
            .await
        {
            Ok(reply::Kind::Verdict(verdict)) => wire::read_verdict(verdict),
            other => other.and(Err(malformed("reply"))),
        };
        Ok(verdict.map_err(unreachable)?)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        ballot: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(request::Kind::Vote(wire::write_ballot(ballot)))
            .await
    }

    async fn pre_vote(
        &mut self,
        ballot: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(request::Kind::PreVote(wire::write_ballot(ballot)))
            .await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let handover = request::Kind::Handover(Handover {
            vote: Some(wire::write_vote(*transfer.from_leader())),
            successor: *transfer.to_node_id(),
            last: transfer.last_log_id().copied().map(wire::write_id),
        });
        let heard = self
            .ask(Lane::Raft, handover, self.context.options.lease())
            .await;
        Ok(heard.map(|_| Ok(())).map_err(unreachable)?)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = ();

    /// Sends the latest checkpoint, which is never older than the one that Raft knows of.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        _: SnapshotOf<Types, ()>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = snapshot::send(self, vote.into()) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?.into())),
            closed = cancel => Err(closed.into()),
        }
    }
}

type Appended = Result<StreamAppendResult<Types>, RPCError<Types>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        mut appends: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // Raft's back-off is a delay in this stream, so to fail before reading it would spin.
            let first = appends.next().await;
            let (transport, address) = self.route().map_err(unreachable)?;
            let (requests, queued) = mpsc::unbounded_channel();
            let queued = UnboundedReceiverStream::new(queued).boxed();
            let pipeline = Pipeline {
                peer: self,
                appends: stream::iter(first).chain(appends),
                requests: Some(requests),
                replies: transport.talk(&address, Lane::Raft, queued),
                unanswered: VecDeque::new(),
                waiting_since: Instant::now(),
            };
            let results = stream::unfold(pipeline, async |mut pipeline| {
                let result = pipeline.next().await.transpose()?;
                Some((result.map_err(|error| unreachable(error).into()), pipeline))
            });
            Ok(results.boxed())
        })
    }
}

/// Appends on their way to a follower. Raft's stream is read here and not by the transport: it
/// holds a lock, which must be free as soon as Raft drops this.
struct Pipeline<'a, S> {
    peer: &'a Peer,
    appends: S,
    /// None once Raft has no more.
    requests: Option<mpsc::UnboundedSender<Request>>,
    replies: BoxStream<'static, io::Result<Reply>>,
    /// The size of each, and whether it follows an entry.
    unanswered: VecDeque<(usize, bool)>,
    waiting_since: Instant,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next(&mut self) -> io::Result<Option<StreamAppendResult<Types>>> {
        let patience = 5 * self.peer.context.options.lease();
        loop {
            let is_open = self.requests.is_some();
            let has_room = self.unanswered.len() < UNANSWERED_APPENDS
                && self.unanswered.iter().map(|a| a.0).sum::<usize>() < UNANSWERED_BYTES;
            let expects_more = !is_open || !self.unanswered.is_empty();
            tokio::select! {
                biased;
                append = self.appends.next(), if is_open && has_room => self.send(append),
                reply = self.replies.next() => return self.receive(reply),
                () = tokio::time::sleep_until(self.waiting_since + patience), if expects_more => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
    }

    fn send(&mut self, append: Option<AppendEntriesRequest<Types>>) {
        if self.unanswered.is_empty() {
            self.waiting_since = Instant::now();
        }
        let (Some(append), Some(requests)) = (append, &self.requests) else {
            self.requests = None;
            return;
        };
        let follows = append.prev_log_id.is_some();
        let append = request::Kind::Append(Append {
            follows_acknowledged: self.peer.has_acknowledged_previous(&append),
            ..wire::write_append(append)
        });
        self.unanswered.push_back((append.encoded_len(), follows));
        // If the conversation has broken, its replies say so.
        let _ = requests.send(self.peer.request(append));
    }

    fn receive(
        &mut self,
        reply: Option<io::Result<Reply>>,
    ) -> io::Result<Option<StreamAppendResult<Types>>> {
        self.waiting_since = Instant::now();
        let answered = self.unanswered.pop_front();
        if answered.is_none() && reply.is_none() && self.requests.is_none() {
            return Ok(None);
        }
        Ok(Some(match content(reply)? {
            reply::Kind::Matched(matched) => Ok(matched.last.map(wire::read_id)),
            reply::Kind::Conflict(id) if answered.is_some_and(|(_, follows)| follows) => {
                Err(StreamAppendError::Conflict(wire::read_id(id)))
            }
            reply::Kind::HigherVote(vote) => {
                Err(StreamAppendError::HigherVote(wire::read_vote(Some(vote))?))
            }
            _ => return Err(malformed("reply")),
        }))
    }
}
