//! The workload's connection, over gRPC.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use halfmq::client::{
    self, Consumer, Delivery, Draft, Error, MAX_BATCH, Receipt, Session, Subscription,
};
use halfmq_protocol::admin::{self, Transaction, TransactionState};
use halfmq_protocol::rocketmq::{Code, Message, TransactionResolution};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::network::Host;
use super::node::{GRPC_PORT, HTTP_PORT};
use crate::history::{Decision, Failure};
use crate::workload::{Check, Connection, Received};

pub struct Client {
    pub raw: client::Client,
    /// A client id has one Telemetry stream, so consumers must not take the producer's.
    consuming: client::Client,
    shards: usize,
    brokers: Vec<Host>,
    /// Idle ones, by topic and group.
    consumers: Mutex<HashMap<(String, String), Vec<Consumer>>>,
    /// What the latest refusal said.
    pub refusal: Mutex<String>,
}

impl Client {
    pub async fn connect(gateway: Host, shards: usize, brokers: Vec<Host>) -> client::Result<Self> {
        Ok(Self {
            raw: client::Client::connect(&gateway.address(GRPC_PORT).into()).await?,
            consuming: client::Client::connect(&gateway.address(GRPC_PORT).into()).await?,
            shards,
            brokers,
            consumers: Mutex::default(),
            refusal: Mutex::default(),
        })
    }

    fn failure(&self, error: Error) -> Failure {
        match error {
            Error::Refused { code, message } => match code {
                Code::TooManyRequests | Code::Forbidden => {
                    *self.refusal.lock() = message;
                    Failure::Refused
                }
                Code::PreconditionFailed => Failure::Contradicted,
                Code::InvalidTransactionId => Failure::NotFound,
                _ => Failure::Unknown,
            },
            Error::Failed {
                code: tonic::Code::NotFound,
                ..
            } => Failure::NotFound,
            _ => Failure::Unknown,
        }
    }

    async fn with_consumer<T>(
        &self,
        subscription: Subscription,
        work: impl AsyncFnOnce(&mut Consumer) -> client::Result<T>,
    ) -> Result<T, Failure> {
        let key = (subscription.topic.clone(), subscription.group.clone());
        let idle = self.consumers.lock().get_mut(&key).and_then(Vec::pop);
        let mut consumer = match idle {
            Some(consumer) => consumer,
            None => {
                // A consumer keeps its first route, which leaves out shards that are away.
                self.require_full_route(&key.0).await?;
                let opened = Consumer::open(&self.consuming, subscription).await;
                self.require_full_route(&key.0).await?;
                opened.map_err(|_| Failure::Unknown)?
            }
        };
        let result = work(&mut consumer).await;
        self.consumers.lock().entry(key).or_default().push(consumer);
        result.map_err(|error| self.failure(error))
    }

    async fn require_full_route(&self, topic: &str) -> Result<(), Failure> {
        let queues = self.raw.route(topic).await.map_err(|_| Failure::Unknown)?;
        let mut names = Vec::from_iter(
            queues
                .into_iter()
                .flat_map(|it| it.broker)
                .map(|it| it.name),
        );
        names.sort();
        names.dedup();
        (names.len() == self.shards)
            .then_some(())
            .ok_or(Failure::Unknown)
    }
}

/// The body of a successful GET on a node's HTTP port.
pub async fn get(host: Host, path: &str) -> Option<String> {
    let exchange = async {
        let mut stream = TcpStream::connect(host.address(HTTP_PORT)).await.ok()?;
        let (request, mut reply) = (format!("GET {path} HTTP/1.0\r\n\r\n"), String::new());
        stream.write_all(request.as_bytes()).await.ok()?;
        stream.read_to_string(&mut reply).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
    };
    timeout(Duration::from_secs(10), exchange).await.ok()?
}

impl Connection for Client {
    async fn send(
        &self,
        topic: &str,
        message_id: &str,
        body: Bytes,
        half: bool,
    ) -> Result<String, Failure> {
        let draft = Draft {
            message_id: message_id.to_owned(),
            is_half: half,
            ..Draft::normal(topic, body)
        };
        let sent = self.raw.send(draft).await;
        sent.map(|it| it.transaction_id)
            .map_err(|it| self.failure(it))
    }

    async fn end(
        &self,
        topic: &str,
        message_id: &str,
        transaction_id: &str,
        decision: Option<Decision>,
        answers_check: bool,
    ) -> Result<(), Failure> {
        let half = Receipt {
            topic: topic.to_owned(),
            message_id: message_id.to_owned(),
            transaction_id: transaction_id.to_owned(),
            ..Receipt::default()
        };
        let resolution = match decision {
            Some(Decision::Commit) => TransactionResolution::Commit,
            Some(Decision::Rollback) => TransactionResolution::Rollback,
            None => TransactionResolution::Unspecified,
        };
        let ended = if answers_check {
            let message = Message::default().into();
            self.raw
                .answer(&client::Check { half, message }, resolution)
                .await
        } else {
            self.raw.decide(&half, resolution).await
        };
        ended.map_err(|it| self.failure(it))
    }

    async fn checks(&self, topic: &str) -> Result<BoxStream<'static, Check>, Failure> {
        let session = Session::producer(&self.raw, &[topic]).await;
        let checks = stream::unfold(
            session.map_err(|it| self.failure(it))?,
            |mut session| async {
                let client::Check { half, message } = session.next_check().await.ok()?;
                let check = Check {
                    message_id: half.message_id,
                    transaction_id: half.transaction_id,
                    body: message.body,
                };
                Some((check, session))
            },
        );
        Ok(checks.boxed())
    }

    async fn receive(
        &self,
        topic: &str,
        group: &str,
        invisible: Duration,
    ) -> Result<Vec<Received>, Failure> {
        let subscription = Subscription {
            invisible,
            ..Subscription::new(topic, group)
        };
        let batch = self.with_consumer(subscription, async |it| {
            it.receive(MAX_BATCH, Duration::ZERO).await
        });
        let batch = batch.await?.into_iter().map(|it| Received {
            message_id: it.message_id,
            body: it.body,
            queue: it.queue as u16,
            offset: it.offset as u64,
            receipt: it.receipt_handle,
        });
        Ok(batch.collect())
    }

    async fn ack(&self, topic: &str, group: &str, messages: &[Received]) -> Result<(), Failure> {
        let batch = Vec::from_iter(messages.iter().map(|it| Delivery {
            message_id: it.message_id.clone(),
            receipt_handle: it.receipt.clone(),
            ..Message::default().into()
        }));
        // The receive that came before has left a consumer idle.
        let subscription = Subscription::new(topic, group);
        self.with_consumer(subscription, async move |it| it.ack(&batch).await)
            .await
    }

    async fn create_group(&self, group: &str) -> Result<(), Failure> {
        let request = admin::CreateGroupRequest {
            name: group.to_owned(),
            ..Default::default()
        };
        let created = self
            .raw
            .admin(request, async |api, it| api.create_group(it).await);
        created.await.map(drop).map_err(|it| self.failure(it))
    }

    async fn list(&self, state: TransactionState) -> Result<Vec<Transaction>, Failure> {
        let (mut all, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = admin::ListTransactionsRequest {
                state: state.into(),
                page_size: 1000,
                page_token,
                ..Default::default()
            };
            let page = self
                .raw
                .admin(request, async |api, it| api.list_transactions(it).await);
            let page = page.await.map_err(|it| self.failure(it))?;
            all.extend(page.transactions);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(all);
            }
        }
    }

    async fn lookup(&self, transaction_id: &str) -> Result<Transaction, Failure> {
        let request = admin::GetTransactionRequest {
            id: transaction_id.to_owned(),
        };
        let found = self
            .raw
            .admin(request, async |api, it| api.get_transaction(it).await);
        found.await.map_err(|it| self.failure(it))
    }

    async fn metrics(&self) -> Result<String, Failure> {
        let texts = join_all(self.brokers.iter().map(|&host| get(host, "/metrics"))).await;
        texts
            .into_iter()
            .collect::<Option<_>>()
            .ok_or(Failure::Unknown)
    }
}
