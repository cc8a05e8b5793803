//! The part of `MessagingService` that a producer needs.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use halfmq_protocol::rocketmq::messaging_service_server::MessagingService;
use halfmq_protocol::rocketmq::*;
use tonic::{Request, Response, Streaming};

use crate::journal::Journal;

type Reply<T> = tonic::Result<Response<T>>;
type Stream<T> = BoxStream<'static, tonic::Result<T>>;

pub struct Floor {
    /// Without one, it only echoes.
    pub journal: Option<Journal>,
}

impl Floor {
    async fn store(&self, request: &impl prost::Message) -> tonic::Result<()> {
        match &self.journal {
            Some(journal) => journal.append(request).await,
            None => Ok(()),
        }
    }
}

fn ok() -> Option<Status> {
    Some(Status {
        code: Code::Ok.into(),
        message: String::new(),
    })
}

fn accept(message: Message) -> SendResultEntry {
    let message_id = message.system_properties.unwrap_or_default().message_id;
    SendResultEntry {
        status: ok(),
        transaction_id: message_id.clone(),
        message_id,
        ..Default::default()
    }
}

/// `async_trait` cannot see into a macro, so this spells out what it would write.
macro_rules! unserved {
    ($($method:ident($request:ty) -> $response:ty;)*) => {$(
        fn $method<'this: 'call, 'call>(
            &'this self,
            _: Request<$request>,
        ) -> BoxFuture<'call, Reply<$response>> {
            Box::pin(async { Err(tonic::Status::unimplemented("the floor only takes sends")) })
        }
    )*};
}

#[tonic::async_trait]
impl MessagingService for Floor {
    type TelemetryStream = Stream<TelemetryCommand>;
    type ReceiveMessageStream = Stream<ReceiveMessageResponse>;
    type PullMessageStream = Stream<PullMessageResponse>;

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Reply<SendMessageResponse> {
        let request = request.into_inner();
        self.store(&request).await?;
        Ok(Response::new(SendMessageResponse {
            status: ok(),
            entries: request.messages.into_iter().map(accept).collect(),
        }))
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Reply<EndTransactionResponse> {
        self.store(&request.into_inner()).await?;
        Ok(Response::new(EndTransactionResponse { status: ok() }))
    }

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Reply<QueryRouteResponse> {
        let QueryRouteRequest { topic, endpoints } = request.into_inner();
        let queue = MessageQueue {
            topic,
            permission: Permission::ReadWrite.into(),
            broker: Some(Broker {
                name: "floor".to_owned(),
                id: 0,
                endpoints,
            }),
            ..Default::default()
        };
        Ok(Response::new(QueryRouteResponse {
            status: ok(),
            message_queues: vec![queue],
        }))
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Reply<Self::TelemetryStream> {
        let echoes = request.into_inner().map_ok(|it| TelemetryCommand {
            status: ok(),
            command: it.command,
        });
        Ok(Response::new(echoes.boxed()))
    }

    async fn heartbeat(&self, _: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        Ok(Response::new(HeartbeatResponse { status: ok() }))
    }

    async fn notify_client_termination(
        &self,
        _: Request<NotifyClientTerminationRequest>,
    ) -> Reply<NotifyClientTerminationResponse> {
        let status = ok();
        Ok(Response::new(NotifyClientTerminationResponse { status }))
    }

    unserved! {
        query_assignment(QueryAssignmentRequest) -> QueryAssignmentResponse;
        recall_message(RecallMessageRequest) -> RecallMessageResponse;
        receive_message(ReceiveMessageRequest) -> Self::ReceiveMessageStream;
        ack_message(AckMessageRequest) -> AckMessageResponse;
        change_invisible_duration(ChangeInvisibleDurationRequest) -> ChangeInvisibleDurationResponse;
        forward_message_to_dead_letter_queue(ForwardMessageToDeadLetterQueueRequest)
            -> ForwardMessageToDeadLetterQueueResponse;
        pull_message(PullMessageRequest) -> Self::PullMessageStream;
        query_offset(QueryOffsetRequest) -> QueryOffsetResponse;
        get_offset(GetOffsetRequest) -> GetOffsetResponse;
        update_offset(UpdateOffsetRequest) -> UpdateOffsetResponse;
        sync_lite_subscription(SyncLiteSubscriptionRequest) -> SyncLiteSubscriptionResponse;
    }
}
