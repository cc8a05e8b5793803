//! Answering the other replicas.

use std::future::ready;
use std::io;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use halfmq_protocol::replica::{Append, HandoverHeard, Matched, Reply, Request, reply, request};
use openraft::raft::{StreamAppendError, TransferLeaderRequest};

use crate::checkpoint::off_thread;
use crate::halt::LostEntries;
use crate::open_copy::OpenCopy;
use crate::replica::Replica;
use crate::snapshot;
use crate::wire::{self, malformed};

type Replies = BoxStream<'static, io::Result<reply::Kind>>;

impl Replica {
    /// Serves one conversation.
    pub fn serve(
        self: &Arc<Self>,
        requests: BoxStream<'static, Request>,
    ) -> BoxStream<'static, Reply> {
        let replies = self
            .clone()
            .converse(requests)
            .map(|replies| replies.unwrap_or_else(|error| stream::iter([Err(error)]).boxed()));
        let reply = |kind: io::Result<_>| Reply {
            kind: Some(kind.unwrap_or_else(|error| reply::Kind::Refused(error.to_string()))),
        };
        replies.flatten_stream().map(reply).boxed()
    }

    async fn converse(
        self: Arc<Self>,
        mut requests: BoxStream<'static, Request>,
    ) -> io::Result<Replies> {
        let Some(Request {
            node_id,
            group,
            kind,
        }) = requests.next().await
        else {
            return Ok(stream::empty().boxed());
        };
        let copy = self.admit(node_id, group);
        let reply = match kind.ok_or_else(|| malformed("request"))? {
            request::Kind::Survey(caller) => {
                let options = &self.context.options;
                if (&caller.cluster, caller.shard) == (&options.cluster, options.shard) {
                    self.context.peers.discover(&caller.address);
                }
                reply::Kind::Report(self.report())
            }
            request::Kind::Append(first) => return append(&*copy.await?, first, requests),
            request::Kind::Vote(ballot) => {
                let copy = copy.await?;
                copy.abstention.check(&ballot)?;
                let verdict = copy.raft.vote(wire::read_ballot(ballot)?).await;
                reply::Kind::Verdict(wire::write_verdict(verdict.map_err(io::Error::other)?))
            }
            request::Kind::PreVote(ballot) => {
                let copy = copy.await?;
                copy.abstention.check(&ballot)?;
                let verdict = copy.raft.pre_vote(wire::read_ballot(ballot)?).await;
                reply::Kind::Verdict(wire::write_verdict(verdict.map_err(io::Error::other)?))
            }
            request::Kind::Handover(handover) => {
                let (vote, last) = (
                    wire::read_vote(handover.vote)?,
                    handover.last.map(wire::read_id),
                );
                let transfer = TransferLeaderRequest::new(vote, handover.successor, last);
                let heard = copy.await?.raft.handle_transfer_leader(transfer).await;
                heard.map_err(io::Error::other)?.map_err(io::Error::other)?;
                reply::Kind::Handover(HandoverHeard {})
            }
            request::Kind::Snapshot(part) => {
                reply::Kind::Snapshot(snapshot::receive(&self, copy.await?, part).await?)
            }
        };
        Ok(stream::iter([Ok(reply)]).boxed())
    }

    /// The open copy, if this is the node that is meant. A new node joins the group that calls it.
    async fn admit(&self, node_id: u64, group: u64) -> io::Result<Arc<OpenCopy>> {
        let copy = self
            .open_copy()
            .filter(|copy| *copy.raft.node_id() == node_id);
        let copy = copy.ok_or_else(|| io::Error::other("that node is not running here"))?;
        let is_member = match self.context.home.identity().group {
            _ if group == 0 => false,
            0 => {
                let context = self.context.clone();
                let joined = off_thread(move || context.home.join(group)).await;
                joined.map_err(|error| copy.halt().because(error))?
            }
            own => own == group,
        };
        match is_member {
            true => Ok(copy),
            false => Err(io::Error::other("this replica holds other data")),
        }
    }
}

fn append(
    copy: &OpenCopy,
    first: Append,
    rest: BoxStream<'static, Request>,
) -> io::Result<Replies> {
    let mut follows_acknowledged = first.follows_acknowledged;
    let rest = tokio_stream::StreamExt::map_while(rest, |request| match request.kind {
        Some(request::Kind::Append(append)) => wire::read_append(append).ok(),
        _ => None,
    });
    let appends = stream::once(ready(wire::read_append(first)?)).chain(rest);
    let halt = copy.halt().clone();
    let replies = copy.raft.stream_append(appends).map(move |result| {
        let is_acknowledged = std::mem::take(&mut follows_acknowledged);
        Ok(match result.map_err(io::Error::other)? {
            Ok(last) => reply::Kind::Matched(Matched {
                last: last.map(wire::write_id),
            }),
            Err(StreamAppendError::HigherVote(vote)) => {
                reply::Kind::HigherVote(wire::write_vote(vote))
            }
            Err(StreamAppendError::Conflict(id)) if is_acknowledged => {
                return Err(halt.because(LostEntries(id.index)).into());
            }
            Err(StreamAppendError::Conflict(id)) => reply::Kind::Conflict(wire::write_id(id)),
        })
    });
    Ok(replies.boxed())
}
