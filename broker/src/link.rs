//! The shard's end of its links to gateways: a standalone node's own, and those of a cluster.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{AbortHandle, Abortable, Aborted, BoxFuture};
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use halfmq_gateway::{LINK_BATCH_BYTES, LINK_MAX_BYTES, MAX_CALLS, Producers};
use halfmq_protocol::cluster::shard_server::{self, ShardServer};
use halfmq_protocol::cluster::{
    Answer, Call, Check, Failure, Fault, FromShard, Reply, ToShard, answer,
};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::leadership::Leadership;
use crate::{CheckPort, Shard};

/// A standalone node's gateway calls the shard directly, so only checks pass through here.
pub(crate) async fn serve_local(shard: Arc<Shard>, producers: Arc<Producers>) {
    let (port, mut checks) = shard.open_check_port();
    let (feed, (receipts, mut received)) =
        (producers.feed(shard.ids.shard), mpsc::unbounded_channel());
    loop {
        tokio::select! {
            updates = feed.next() => updates.into_iter().for_each(|update| port.update(update)),
            Some(receipt) = received.recv() => port.receipt(receipt),
            Some(check) = checks.next() => producers.deliver(check, &receipts),
        }
    }
}

pub(crate) fn service(leadership: Arc<Leadership>) -> ShardServer<LinkService> {
    ShardServer::new(LinkService(leadership)).max_decoding_message_size(LINK_MAX_BYTES)
}

pub(crate) struct LinkService(Arc<Leadership>);

#[tonic::async_trait]
impl shard_server::Shard for LinkService {
    type LinkStream = ReceiverStream<Result<FromShard, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<ToShard>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let mut inbound = request.into_inner();
        let hello = inbound.message().await?.and_then(|batch| batch.hello);
        let shard = self.0.shard();
        let shard = shard.ok_or_else(|| Status::unavailable("that broker does not lead it"))?;
        let cluster = &shard.config.get().cluster;
        if hello.is_none_or(|h| (&h.cluster, h.shard) != (&cluster.name, cluster.shard)) {
            return Err(Status::failed_precondition(format!(
                "this is shard {} of the cluster {}",
                cluster.shard, cluster.name
            )));
        }
        let (port, checks) = shard.open_check_port();
        let link = Link {
            shard,
            port,
            checks,
            running: FuturesUnordered::new(),
            cancels: HashMap::new(),
        };
        let (outbound, batches) = mpsc::channel(1);
        let leader = link.shard.leader.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = link.run(inbound, outbound) => {}
                () = leader.ended() => {}
            }
        });
        Ok(Response::new(ReceiverStream::new(batches)))
    }
}

type Finished = (u64, Result<answer::Result, Aborted>);

struct Link {
    shard: Arc<Shard>,
    port: CheckPort,
    checks: BoxStream<'static, Check>,
    running: FuturesUnordered<BoxFuture<'static, Finished>>,
    cancels: HashMap<u64, AbortHandle>,
}

impl Link {
    /// While draining it reads no more, answers what it has read, and ends. Once the spell is over
    /// it answers nothing: the gateway puts the same calls to the next leader.
    async fn run(
        mut self,
        mut inbound: Streaming<ToShard>,
        outbound: mpsc::Sender<Result<FromShard, Status>>,
    ) {
        let draining = self.shard.draining.clone();
        while !(draining.is_cancelled() && self.running.is_empty()) {
            let open = !draining.is_cancelled();
            let (mut batch, mut bytes) = (FromShard::default(), 0);
            tokio::select! {
                received = inbound.message(), if open => match received {
                    Ok(Some(received)) => self.accept(received),
                    _ => return,
                },
                Some(finished) = self.running.next() => bytes += self.finish(finished, &mut batch),
                Some(check) = self.checks.next(), if open => {
                    bytes += check.encoded_len();
                    batch.checks.push(check);
                }
                () = draining.cancelled(), if open => {}
                () = outbound.closed() => return,
            }
            while bytes < LINK_BATCH_BYTES
                && let Some(Some(finished)) = self.running.next().now_or_never()
            {
                bytes += self.finish(finished, &mut batch);
            }
            if bytes > 0 && (!self.shard.leader.holds() || outbound.send(Ok(batch)).await.is_err())
            {
                return;
            }
        }
    }

    fn accept(&mut self, batch: ToShard) {
        batch
            .producers
            .into_iter()
            .for_each(|u| self.port.update(u));
        batch
            .receipts
            .into_iter()
            .for_each(|r| self.port.receipt(r));
        batch.calls.into_iter().for_each(|call| self.start(call));
        for id in batch.cancelled {
            if let Some(cancel) = self.cancels.get(&id) {
                cancel.abort();
            }
        }
    }

    fn start(&mut self, Call { id, request }: Call) {
        let (shard, has_room) = (self.shard.clone(), self.running.len() < MAX_CALLS);
        let call = async move {
            let outcome = match request.and_then(|request| request.kind) {
                Some(request) if has_room => shard.serve(request).await,
                Some(_) => Err(Failure::new(Fault::Overloaded, "the shard is busy; retry")),
                None => Err(Failure::new(
                    Fault::Invalid,
                    "the broker is too old for this request",
                )),
            };
            match outcome {
                Ok(kind) => answer::Result::Reply(Reply { kind: Some(kind) }),
                Err(failure) => answer::Result::Failure(failure),
            }
        };
        let (cancel, registration) = AbortHandle::new_pair();
        self.cancels.insert(id, cancel);
        let call = Abortable::new(call, registration).map(move |result| (id, result));
        self.running.push(call.boxed());
    }

    /// Returns the bytes that it added to the batch.
    fn finish(&mut self, (id, result): Finished, batch: &mut FromShard) -> usize {
        self.cancels.remove(&id);
        let Ok(result) = result else {
            return 0;
        };
        let result = Some(result);
        batch.answers.push_mut(Answer { id, result }).encoded_len()
    }
}
