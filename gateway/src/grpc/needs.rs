//! What each RPC needs, beside a key. `Caller` admits no request that is not listed here.
//!
//! The shard checks that a transaction id, receipt or recall handle is of the topic and group named.

use halfmq_protocol::rocketmq::*;
use tonic::Streaming;

use crate::auth::Need::{self, Group, Topic};
use crate::auth::{ANY, CONSUME, PUBLISH};

pub(super) trait Needs {
    fn needs(&self) -> Vec<Need<'_>>;
}

macro_rules! needs {
    ($($request:ty: |$it:pat_param| $needs:expr;)*) => {$(
        impl Needs for $request {
            fn needs(&self) -> Vec<Need<'_>> {
                let $it = self;
                Vec::from_iter($needs)
            }
        }
    )*};
}

needs! {
    QueryRouteRequest: |it| [Topic(ANY, name(&it.topic))];
    SendMessageRequest: |it| it.messages.iter().map(|it| Topic(PUBLISH, name(&it.topic)));
    EndTransactionRequest: |it| [Topic(PUBLISH, name(&it.topic))];
    RecallMessageRequest: |it| [Topic(PUBLISH, name(&it.topic))];
    QueryAssignmentRequest: |it| consuming(name(&it.topic), name(&it.group));
    ReceiveMessageRequest: |it| {
        let topic = it.message_queue.as_ref().map_or("", |queue| name(&queue.topic));
        consuming(topic, name(&it.group))
    };
    AckMessageRequest: |it| consuming(name(&it.topic), name(&it.group));
    ChangeInvisibleDurationRequest: |it| consuming(name(&it.topic), name(&it.group));
    ForwardMessageToDeadLetterQueueRequest: |it| consuming(name(&it.topic), name(&it.group));
    // These reach only the caller's own session. Each check that a stream gets needs Publish.
    Streaming<TelemetryCommand>: |_| [];
    HeartbeatRequest: |_| [];
    NotifyClientTerminationRequest: |_| [];
}

fn name(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |it| &it.name)
}

pub(super) fn consuming<'a>(topic: &'a str, group: &'a str) -> [Need<'a>; 2] {
    [Topic(CONSUME, topic), Group(CONSUME, group)]
}
