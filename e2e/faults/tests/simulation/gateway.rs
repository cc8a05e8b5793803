//! Stands in for a gateway and its link: it stays with a leader until that fails it, and repeats a
//! call whose answer it did not get.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use halfmq_faults::history::{Decision, Failure};
use halfmq_faults::workload::{Check, Connection, Outgoing, Received};
use halfmq_protocol::admin::{
    CreateGroupRequest, CreateTopicRequest, DescribeGroupRequest, DescribeTopicRequest,
    GetTransactionRequest, Group, GroupDescription, ListTransactionsRequest,
    ListTransactionsResponse, Topic, Transaction, TransactionState,
};
use halfmq_protocol::cluster::request::Kind;
use halfmq_protocol::cluster::{
    self, AckRequest, ChangeInvisibleRequest, CheckReceipt, Done, EndRequest, Fault,
    ProducerUpdate, RecallRequest, Recalled, ReceiveRequest, RequestId, SendRequest, Sent, Verdict,
    reply,
};
use halfmq_protocol::record::Message;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::brokers::{Brokers, Spell};

/// That of the stock clients.
const DEADLINE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Gateway {
    brokers: Arc<Brokers>,
    id: u64,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// The chance that a reply is lost after the shard has acted.
    pub loss: f64,
    pub lost_answers_to_sends: u32,
    /// Sends that one leader answered in vain, and another answered again.
    pub answered_by_two_leaders: u32,
    random: fastrand::Rng,
    link: Option<Spell>,
    sequence: u64,
    waiting: BTreeSet<u64>,
}

struct Waiting<'a>(&'a Gateway, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting.remove(&self.1);
    }
}

impl Gateway {
    pub fn new(brokers: Arc<Brokers>, id: u64, random: fastrand::Rng) -> Arc<Self> {
        let state = Mutex::new(State {
            random,
            ..State::default()
        });
        Arc::new(Self { brokers, id, state })
    }

    fn client_id(&self) -> String {
        format!("client-{}", self.id)
    }

    async fn link(&self) -> Spell {
        loop {
            {
                let State { link, random, .. } = &mut *self.state.lock();
                *link = link.take().or_else(|| self.brokers.any_spell(random));
                if let Some(spell) = link {
                    return spell.clone();
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns the leader's epoch and its answer. Without one, the call may still take effect: a
    /// frozen broker serves it when it thaws.
    async fn attempt(&self, request: Kind) -> Option<(u64, Result<reply::Kind, cluster::Failure>)> {
        let Spell {
            shard,
            leader,
            runtime,
        } = self.link().await;
        let call = runtime.spawn(async move { shard.handle(request).await });
        match timeout(2 * self.brokers.cluster.lease(), call).await {
            Ok(Ok(answer))
                if !answer
                    .as_ref()
                    .is_err_and(|it| it.fault() == Fault::Unavailable) =>
            {
                Some((leader.epoch(), answer))
            }
            _ => {
                self.state.lock().link = None;
                None
            }
        }
    }

    async fn exchange(&self, request: Kind) -> Result<reply::Kind, Failure> {
        let mut first_answer = None;
        loop {
            if let Some((epoch, answer)) = self.attempt(request.clone()).await {
                let mut state = self.state.lock();
                let is_lost = state.random.f64() < state.loss;
                if let Ok(reply::Kind::Sent(sent)) = &answer {
                    let (first_epoch, first) = first_answer.get_or_insert((epoch, sent.clone()));
                    assert_eq!(sent, first, "a repeated send got another answer");
                    state.lost_answers_to_sends += u32::from(is_lost);
                    state.answered_by_two_leaders += u32::from(!is_lost && epoch != *first_epoch);
                }
                if !is_lost {
                    return answer.map_err(|failure| match failure.fault() {
                        Fault::Overloaded | Fault::DiskFull => Failure::Refused,
                        Fault::NotAllowed => Failure::Contradicted,
                        Fault::UnknownTransaction => Failure::NotFound,
                        Fault::Invalid if matches!(request, Kind::Recall(_)) => Failure::NotFound,
                        Fault::BadReceipt => Failure::Unknown,
                        _ => panic!("{request:?} got {failure:?}"),
                    });
                }
            }
            // Its reader must know that messages may be hidden from it.
            if matches!(request, Kind::Receive(_)) {
                return Err(Failure::Unknown);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn call<T: TryFrom<reply::Kind, Error = cluster::Failure>>(
        &self,
        request: Kind,
    ) -> Result<T, Failure> {
        let reply = timeout(DEADLINE, self.exchange(request)).await;
        Ok(T::try_from(reply.map_err(|_| Failure::Unknown)??).unwrap())
    }
}

impl Connection for Gateway {
    async fn send(&self, topic: &str, message: Outgoing) -> Result<String, Failure> {
        let id = {
            let state = &mut *self.state.lock();
            state.sequence += 1;
            state.waiting.insert(state.sequence);
            RequestId {
                gateway: self.id,
                sequence: state.sequence,
                settled_below: *state.waiting.first().unwrap(),
                // `call` repeats it as it is.
                repeated: true,
            }
        };
        let _waiting = Waiting(self, id.sequence);
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let deliver_at = message.deliver_at.map(since_epoch).unwrap_or_default();
        let send = SendRequest {
            topic: topic.into(),
            message: Some(Message {
                message_id: message.message_id,
                body: message.body,
                message_group: message.message_group.unwrap_or_default(),
                deliver_at_ms: deliver_at.as_millis() as u64,
                sender: self.client_id(),
                ..Message::default()
            }),
            queue: id.sequence as u32,
            half: message.half,
            request_id: Some(id),
            ..SendRequest::default()
        };
        let sent: Sent = self.call(Kind::Send(Box::new(send))).await?;
        Ok(match message.half {
            true => sent.transaction_id,
            false => sent.recall_handle,
        })
    }

    async fn recall(&self, topic: &str, handle: &str) -> Result<(), Failure> {
        let (topic, handle) = (topic.into(), handle.into());
        let recall = Kind::Recall(RecallRequest { topic, handle });
        self.call::<Recalled>(recall).await.map(drop)
    }

    async fn end(
        &self,
        topic: &str,
        message_id: &str,
        transaction_id: &str,
        decision: Option<Decision>,
        answers_check: bool,
    ) -> Result<(), Failure> {
        let verdict = match decision {
            Some(Decision::Commit) => Verdict::Commit,
            Some(Decision::Rollback) => Verdict::Rollback,
            None => Verdict::Unknown,
        };
        let end = EndRequest {
            topic: topic.into(),
            message_id: message_id.into(),
            transaction_id: transaction_id.into(),
            verdict: verdict.into(),
            answers_check,
            client_id: self.client_id(),
            classic: None,
        };
        self.call(Kind::End(end)).await.map(|Done {}| ())
    }

    async fn checks(&self, topic: &str) -> Result<BoxStream<'static, Check>, Failure> {
        let spell = self.brokers.any_spell(&mut self.state.lock().random);
        let Spell {
            shard,
            leader,
            runtime,
        } = spell.ok_or(Failure::Unknown)?;
        let (producer, stream) = mpsc::unbounded_channel();
        let update = ProducerUpdate {
            client_id: self.client_id(),
            stream: 1,
            topics: vec![topic.into()],
            ..ProducerUpdate::default()
        };
        runtime.spawn(async move {
            let (port, checks) = shard.open_check_port();
            port.update(update);
            let mut checks = std::pin::pin!(checks.take_until(leader.ended()));
            while let Some(check) = checks.next().await {
                let Message {
                    message_id, body, ..
                } = check.message.unwrap();
                let (token, transaction_id) = (check.token, check.transaction_id);
                let handed_over = producer
                    .send(Check {
                        message_id,
                        transaction_id,
                        body,
                    })
                    .is_ok();
                port.receipt(CheckReceipt { token, handed_over });
            }
        });
        Ok(UnboundedReceiverStream::new(stream).boxed())
    }

    async fn receive(
        &self,
        topic: &str,
        group: &str,
        invisible: Duration,
        wait: Duration,
    ) -> Result<Vec<Received>, Failure> {
        let receive = ReceiveRequest {
            topic: topic.into(),
            group: group.into(),
            max_messages: 32,
            invisible_ms: invisible.as_millis() as u32,
            wait_ms: wait.as_millis() as u32,
            ..ReceiveRequest::default()
        };
        let received = self
            .call::<cluster::Received>(Kind::Receive(receive))
            .await?;
        let unpack = |delivery: cluster::Delivery| {
            let Message {
                message_id, body, ..
            } = delivery.message.unwrap();
            Received {
                message_id,
                body,
                queue: delivery.queue as u16,
                offset: delivery.offset,
                attempt: delivery.attempt,
                receipt: delivery.receipt,
            }
        };
        Ok(received.deliveries.into_iter().map(unpack).collect())
    }

    async fn ack(&self, topic: &str, group: &str, messages: &[Received]) -> Result<(), Failure> {
        let ack = |message: &Received| {
            let ack = AckRequest {
                topic: topic.into(),
                group: group.into(),
                receipt: message.receipt.clone(),
            };
            self.call::<Done>(Kind::Ack(ack))
        };
        try_join_all(messages.iter().map(ack)).await.map(drop)
    }

    async fn change_invisible(
        &self,
        topic: &str,
        group: &str,
        message: &Received,
        invisible: Duration,
    ) -> Result<(), Failure> {
        let change = Kind::ChangeInvisible(ChangeInvisibleRequest {
            topic: topic.into(),
            group: group.into(),
            receipt: message.receipt.clone(),
            invisible_ms: invisible.as_millis() as u32,
            suspend: false,
        });
        self.call(change).await.map(|Done {}| ())
    }

    async fn create_topic(&self, settings: CreateTopicRequest) -> Result<(), Failure> {
        self.call::<Topic>(Kind::CreateTopic(settings))
            .await
            .map(drop)
    }

    async fn describe_topic(&self, topic: &str) -> Result<Topic, Failure> {
        let name = topic.into();
        self.call(Kind::DescribeTopic(DescribeTopicRequest { name }))
            .await
    }

    async fn create_group(&self, settings: CreateGroupRequest) -> Result<(), Failure> {
        self.call::<Group>(Kind::CreateGroup(settings))
            .await
            .map(drop)
    }

    async fn describe_group(&self, group: &str) -> Result<GroupDescription, Failure> {
        let name = group.into();
        self.call(Kind::DescribeGroup(DescribeGroupRequest { name }))
            .await
    }

    async fn list(&self, state: TransactionState) -> Result<Vec<Transaction>, Failure> {
        let (mut all, mut page_token) = (Vec::new(), String::new());
        loop {
            let list = ListTransactionsRequest {
                state: state.into(),
                page_token,
                ..ListTransactionsRequest::default()
            };
            let page: ListTransactionsResponse = self.call(Kind::ListTransactions(list)).await?;
            all.extend(page.transactions);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(all);
            }
        }
    }

    async fn lookup(&self, transaction_id: &str) -> Result<Transaction, Failure> {
        let id = transaction_id.into();
        self.call(Kind::GetTransaction(GetTransactionRequest {
            id,
            with_message: false,
        }))
        .await
    }

    /// Fails between spells, when no broker has the series.
    async fn metrics(&self) -> Result<String, Failure> {
        Some(self.brokers.metrics())
            .filter(|text| !text.is_empty())
            .ok_or(Failure::Unknown)
    }
}
