//! `apache.rocketmq.v2.MessagingService`.
//!
//! Every result travels in the reply's own `status`, and the gRPC status stays OK: on a gRPC
//! error the Go client drops its connection, and its Telemetry stream with it.

mod caller;
mod compression;
mod consume;
mod message;
mod needs;
mod present;
mod produce;
mod receipts;
mod reserved;
mod retry_policy;
mod routes;
mod status;
mod telemetry;
mod undelivered;

use std::sync::Arc;

use futures::stream::BoxStream;
use halfmq_protocol::rocketmq::messaging_service_server::MessagingService;
use halfmq_protocol::rocketmq::*;
use tonic::{Request, Response, Streaming};

use self::caller::Caller;
pub(crate) use self::caller::Head;
use self::status::{not_implemented, ok, split};
pub(crate) use self::undelivered::Undelivered;
use crate::Gateway;

type Reply<T> = Result<Response<T>, tonic::Status>;
type Stream<T> = BoxStream<'static, Result<T, tonic::Status>>;

pub(crate) struct Messaging(pub Arc<Gateway>);

fn stream_of<T: Send + 'static>(items: Vec<T>) -> Reply<Stream<T>> {
    let stream = futures::stream::iter(items.into_iter().map(Ok));
    Ok(Response::new(Box::pin(stream)))
}

/// Answers an RPC that halfmq does not serve.
macro_rules! unserved {
    ($response:ident, $what:literal) => {{
        let mut response = $response::default();
        response.status = Some(not_implemented($what));
        Ok(Response::new(response))
    }};
}

/// The client port calls these directly, past tonic.
impl Gateway {
    pub(crate) async fn answer_send(
        &self,
        head: Head<'_>,
        request: SendMessageRequest,
    ) -> SendMessageResponse {
        let (status, entries) = split(match Caller::admit(self, head, &request) {
            Ok(caller) => self.send(&caller, request.messages).await,
            Err(status) => Err(status),
        });
        let status = first_failure(entries.iter().map(|entry| &entry.status)).or(status);
        SendMessageResponse { status, entries }
    }

    pub(crate) async fn answer_end(
        &self,
        head: Head<'_>,
        request: EndTransactionRequest,
    ) -> EndTransactionResponse {
        let (status, ()) = split(match Caller::admit(self, head, &request) {
            Ok(caller) => self.end_transaction(caller, request).await,
            Err(status) => Err(status),
        });
        EndTransactionResponse { status }
    }

    pub(crate) async fn answer_ack(
        &self,
        head: Head<'_>,
        request: AckMessageRequest,
    ) -> AckMessageResponse {
        let (status, entries) = split(match Caller::admit(self, head, &request) {
            Ok(caller) => self.ack(&caller, request).await,
            Err(status) => Err(status),
        });
        let status = first_failure(entries.iter().map(|entry| &entry.status)).or(status);
        AckMessageResponse { status, entries }
    }
}

#[tonic::async_trait]
impl MessagingService for Messaging {
    type TelemetryStream = Stream<TelemetryCommand>;
    type ReceiveMessageStream = Stream<ReceiveMessageResponse>;
    type PullMessageStream = Stream<PullMessageResponse>;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Reply<QueryRouteResponse> {
        let route = async {
            let (caller, request) = Caller::of(&self.0, request)?;
            self.0.query_route(&caller, request).await
        };
        let (status, message_queues) = split(route.await);
        Ok(Response::new(QueryRouteResponse {
            status,
            message_queues,
        }))
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Reply<Self::TelemetryStream> {
        let wire = request.extensions().get().cloned().unwrap_or_default();
        let opened = Caller::of(&self.0, request)
            .and_then(|(caller, inbound)| telemetry::open(&self.0, &caller, wire, inbound));
        opened.map(Response::new).or_else(|status| {
            let (status, command) = (Some(status), None);
            stream_of(vec![TelemetryCommand { status, command }])
        })
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let noted = Caller::of(&self.0, request).map(|(caller, _)| {
            self.0.producers.heartbeat(&caller.id);
            self.0.push.heard(&caller.id);
        });
        let (status, ()) = split(noted);
        Ok(Response::new(HeartbeatResponse { status }))
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Reply<NotifyClientTerminationResponse> {
        let left = Caller::of(&self.0, request).map(|(caller, _)| {
            self.0.producers.leave(&caller.id);
            self.0.push.leave(&caller.id);
        });
        let (status, ()) = split(left);
        Ok(Response::new(NotifyClientTerminationResponse { status }))
    }

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Reply<SendMessageResponse> {
        let message = request.get_ref().clone();
        Ok(self.0.answer_send(Head::of(&request), message).await.into())
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Reply<EndTransactionResponse> {
        let message = request.get_ref().clone();
        Ok(self.0.answer_end(Head::of(&request), message).await.into())
    }

    async fn receive_message(
        &self,
        request: Request<ReceiveMessageRequest>,
    ) -> Reply<Self::ReceiveMessageStream> {
        use receive_message_response::Content;
        let received = async {
            let is_push = request.get_ref().auto_renew;
            let admitted = Caller::of(&self.0, request);
            if is_push && admitted.is_err() {
                let pause = tokio::time::sleep(consume::REFUSAL_PAUSE);
                self.0.draining.run_until_cancelled(pause).await;
            }
            let (caller, request) = admitted?;
            self.0.receive(&caller, request).await
        };
        let (status, (messages, undelivered)) = split(received.await);
        let status = status.into_iter().map(Content::Status);
        let now = Content::DeliveryTimestamp(std::time::SystemTime::now().into());
        let contents = status.chain(messages.into_iter().map(Content::Message));
        let response = |content| ReceiveMessageResponse {
            content: Some(content),
        };
        let mut response = stream_of(contents.chain([now]).map(response).collect())?;
        if let Some(undelivered) = undelivered {
            response.extensions_mut().insert(undelivered);
        }
        Ok(response)
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Reply<AckMessageResponse> {
        let message = request.get_ref().clone();
        Ok(self.0.answer_ack(Head::of(&request), message).await.into())
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Reply<ChangeInvisibleDurationResponse> {
        // The handle stays valid. It is echoed on failure too, as clients store what they get.
        let receipt_handle = request.get_ref().receipt_handle.clone();
        let changed = async {
            let (caller, request) = Caller::of(&self.0, request)?;
            self.0.change_invisible(&caller, request).await
        };
        let (status, ()) = split(changed.await);
        Ok(Response::new(ChangeInvisibleDurationResponse {
            status,
            receipt_handle,
        }))
    }

    async fn query_assignment(
        &self,
        request: Request<QueryAssignmentRequest>,
    ) -> Reply<QueryAssignmentResponse> {
        let assigned = async {
            let (caller, request) = Caller::of(&self.0, request)?;
            self.0.query_assignment(&caller, request).await
        };
        let (status, assignments) = split(assigned.await);
        Ok(Response::new(QueryAssignmentResponse {
            status,
            assignments,
        }))
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<ForwardMessageToDeadLetterQueueResponse> {
        let forwarded = async {
            let (caller, request) = Caller::of(&self.0, request)?;
            self.0.dead_letter(&caller, request).await
        };
        let (status, ()) = split(forwarded.await);
        Ok(Response::new(ForwardMessageToDeadLetterQueueResponse {
            status,
        }))
    }

    async fn recall_message(
        &self,
        request: Request<RecallMessageRequest>,
    ) -> Reply<RecallMessageResponse> {
        let recalled = async {
            let (caller, request) = Caller::of(&self.0, request)?;
            self.0.recall(&caller, request).await
        };
        let (status, message_id) = split(recalled.await);
        Ok(Response::new(RecallMessageResponse { status, message_id }))
    }

    async fn pull_message(&self, _: Request<PullMessageRequest>) -> Reply<Self::PullMessageStream> {
        let status = not_implemented("pulling by offset; use a SimpleConsumer");
        let content = Some(pull_message_response::Content::Status(status));
        stream_of(vec![PullMessageResponse { content }])
    }

    async fn query_offset(&self, _: Request<QueryOffsetRequest>) -> Reply<QueryOffsetResponse> {
        unserved!(QueryOffsetResponse, "QueryOffset")
    }

    async fn get_offset(&self, _: Request<GetOffsetRequest>) -> Reply<GetOffsetResponse> {
        unserved!(GetOffsetResponse, "GetOffset")
    }

    async fn update_offset(&self, _: Request<UpdateOffsetRequest>) -> Reply<UpdateOffsetResponse> {
        unserved!(UpdateOffsetResponse, "UpdateOffset")
    }

    async fn sync_lite_subscription(
        &self,
        _: Request<SyncLiteSubscriptionRequest>,
    ) -> Reply<SyncLiteSubscriptionResponse> {
        unserved!(SyncLiteSubscriptionResponse, "lite topics")
    }
}

/// A failed entry is repeated at the top, because most clients read no entry's status.
fn first_failure<'a>(statuses: impl Iterator<Item = &'a Option<Status>>) -> Option<Status> {
    statuses.flatten().find(|s| s.code != ok().code).cloned()
}
