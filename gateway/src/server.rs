//! A node's ports, from binding to draining.

mod accept;
mod admission;
mod authority;
mod budget;
mod classic;
mod client_tls;
mod dialer;
mod http;
mod http2;
mod limits;
mod pace;
mod tls;
mod unary;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use halfmq_config::Config;
use halfmq_protocol::admin::admin_server::AdminServer;
use halfmq_protocol::backup::backup_server::BackupServer;
use halfmq_protocol::rocketmq::messaging_service_server::{MessagingServiceServer, SERVICE_NAME};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::codegen::http::Request;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::util::MapRequestLayer;

use self::accept::{Peer, Security};
use self::admission::Admission;
use self::client_tls::{ClientTls, Protocol};
pub use self::dialer::Dialer;
use self::http::Probes;
use self::limits::{Connections, MAX_OTHER_REQUEST_BYTES};
use self::tls::ClusterTls;
use crate::admin::AdminService;
use crate::admin::backup::BackupService;
use crate::auth::{Guard, guarded};
use crate::grpc::Messaging;
use crate::push::PushClients;
use crate::remoting::Remoting;
use crate::request_times::RequestTimes;
use crate::{Gateway, LiveConfig, Producers, Role, Shards};

const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
/// A node that vanished is dropped within twice this, and a dead broker then leaves the routes.
const CLUSTER_PING: Duration = Duration::from_secs(3);
const CLUSTER_WINDOW_BYTES: u32 = 8 << 20;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub cluster: Option<SocketAddr>,
    pub remoting_nameserver: Option<SocketAddr>,
    pub remoting_outside: Option<SocketAddr>,
    pub remoting_broker: Option<SocketAddr>,
}

/// An extension of each request on the cluster port, whose callers may do anything.
#[derive(Clone, Copy)]
pub(crate) struct FromNode;

fn from_node<B>(mut request: Request<B>) -> Request<B> {
    let address = request.extensions().get().map(|peer: &Peer| peer.address);
    accept::note_caller(request.extensions_mut(), address);
    request.extensions_mut().insert(FromNode);
    request
}

/// Dropping it stops whatever it still runs.
pub struct Node {
    gateway: Arc<Gateway>,
    addresses: Addresses,
    dialer: Dialer,
    client_tls: Arc<ClientTls>,
    probes: Arc<Probes>,
    health: HealthReporter,
    listeners: Option<(TcpListener, Option<TcpListener>, classic::Listeners)>,
    servers: JoinSet<()>,
    _stop: DropGuard,
}

async fn listen(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot listen on {address}; free that port, or set listen.{key} in the config file"
        )
    })
}

fn slots(connections: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(connections))
}

fn cluster_tls(
    role: Role,
    settings: &Config,
    metrics: &prometheus::Registry,
) -> anyhow::Result<Option<Arc<ClusterTls>>> {
    let address = settings.listen.cluster;
    match &settings.cluster.tls {
        _ if role == Role::Standalone => Ok(None),
        Some(paths) => ClusterTls::load(paths, metrics).map(Some),
        None if address.ip().to_canonical().is_loopback() => Ok(None),
        None => anyhow::bail!(
            "listen.cluster is {address}, where anyone could pose as a node; \
             set cluster.tls, or listen on 127.0.0.1"
        ),
    }
}

/// Why a call to another node failed, without tonic's wrapping around that node's own words.
pub fn cluster_error(error: &anyhow::Error) -> String {
    match error.downcast_ref::<tonic::Status>() {
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}

impl Node {
    /// Binds every port, and serves probes and metrics. Clients wait until [`Node::serve`].
    pub async fn bind(role: Role, config: Arc<LiveConfig>) -> anyhow::Result<Self> {
        let (settings, probes) = (config.get(), Probes::new(config.clone())?);
        let tls = cluster_tls(role, &settings, &probes.registry)?;
        let client_tls = ClientTls::load(config.clone(), &probes.registry)?;
        let guard = Guard::load(role, config.clone(), &probes.registry)?;
        let grpc = listen(settings.listen.grpc, "grpc").await?;
        let http = listen(settings.listen.http, "http").await?;
        let cluster = match role {
            Role::Standalone => None,
            _ => Some(listen(settings.listen.cluster, "cluster").await?),
        };
        let classic = classic::Listeners::bind(role, &settings.listen).await?;
        let address =
            |listener: Option<&TcpListener>| listener.map(TcpListener::local_addr).transpose();
        let addresses = Addresses {
            grpc: grpc.local_addr()?,
            http: http.local_addr()?,
            cluster: address(cluster.as_ref())?,
            remoting_nameserver: address(classic.nameserver.as_ref())?,
            remoting_outside: address(classic.outside.as_ref())?,
            remoting_broker: address(classic.broker.as_ref().map(|[main, _]| main))?,
        };

        let stopped = CancellationToken::new();
        let until_stopped = || stopped.clone();
        let http = accept::incoming(
            http,
            slots(Connections::of_this_process().http),
            Security::Plaintext,
            until_stopped(),
        );
        tokio::spawn(until_stopped().run_until_cancelled_owned(config.clone().follow(role)));
        tokio::spawn(until_stopped().run_until_cancelled_owned(probes.budgets.clone().keep_time()));
        tokio::spawn(until_stopped().run_until_cancelled_owned(client_tls.clone().follow()));
        if let Some(tls) = tls.clone() {
            tokio::spawn(until_stopped().run_until_cancelled_owned(tls.follow()));
        }

        let (producers, dialer) = (Producers::new(settings.cluster.shard), Dialer { tls });
        let local = (role == Role::Standalone).then_some(settings.cluster.shard);
        let shards = Shards::start(&config, local, &producers, &dialer, &stopped);
        shards.export_reach(&probes.registry)?;
        let draining = stopped.child_token();
        let gateway = Arc::new(Gateway {
            role,
            config,
            guard,
            push: PushClients::start(shards.clone(), &draining),
            shards,
            producers,
            draining,
        });
        tokio::spawn(until_stopped().run_until_cancelled_owned(gateway.clone().follow_users()));
        let site = http::Site::new(probes.clone(), gateway.clone(), client_tls.clone());
        tokio::spawn(until_stopped().run_until_cancelled_owned(site.serve(http)));
        Ok(Self {
            gateway,
            addresses,
            dialer,
            client_tls,
            probes,
            health: HealthReporter::new(),
            listeners: Some((grpc, cluster, classic)),
            servers: JoinSet::new(),
            _stop: stopped.drop_guard(),
        })
    }

    /// Starts to serve clients, and `cluster_routes` to other nodes. The node reports ready
    /// once `ready` has resolved.
    pub async fn serve(
        &mut self,
        cluster_routes: Routes,
        ready: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let (grpc, cluster, classic) = self.listeners.take().context("the node serves already")?;
        let (draining, limits) = (self.draining(), Connections::of_this_process());

        report(&self.health, &self.probes, false).await;
        let health = tonic_health::server::HealthService::from_health_reporter(self.health.clone());
        let health = tonic_health::pb::health_server::HealthServer::new(health);
        let messaging = MessagingServiceServer::new(Messaging(self.gateway.clone()))
            .max_decoding_message_size(MAX_OTHER_REQUEST_BYTES);
        let admin = AdminServer::new(AdminService(self.gateway.clone()))
            .max_decoding_message_size(MAX_OTHER_REQUEST_BYTES);
        let backup = BackupServer::new(BackupService(self.gateway.clone()));
        let routes = Routes::new(messaging)
            .add_service(backup.max_decoding_message_size(MAX_OTHER_REQUEST_BYTES))
            .add_service(admin.clone())
            .add_service(health.max_decoding_message_size(MAX_OTHER_REQUEST_BYTES));
        let (budgets, client_slots) = (self.probes.budgets.clone(), slots(limits.clients));
        let grpc_security = Security::Clients(self.client_tls.clone(), Protocol::Grpc);
        let times = Arc::new(RequestTimes::new(self.metrics())?);
        let admission = Arc::new(Admission {
            gateway: self.gateway.clone(),
            budgets,
            times: times.clone(),
            routes: guarded(routes, self.gateway.guard.clone()).prepare(),
        });
        let clients = accept::incoming(grpc, client_slots.clone(), grpc_security, draining.clone());
        let until = draining.clone();
        // A token of its own, or all connections would take one lock whenever they are polled.
        let converse = move |it| http2::converse(admission.clone(), it, until.child_token());
        self.servers.spawn(accept::serve_each(clients, converse));
        self.serve_classic(classic, &client_slots, times)?;

        if let Some(cluster) = cluster {
            let security = self
                .dialer
                .tls
                .clone()
                .map_or(Security::Plaintext, Security::Mutual);
            let nodes = Server::builder()
                .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
                .http2_keepalive_interval(Some(CLUSTER_PING))
                .http2_keepalive_timeout(Some(CLUSTER_PING))
                .initial_stream_window_size(CLUSTER_WINDOW_BYTES)
                .initial_connection_window_size(CLUSTER_WINDOW_BYTES)
                .layer(MapRequestLayer::new(from_node))
                .add_routes(cluster_routes.add_service(admin))
                .serve_with_incoming_shutdown(
                    accept::incoming(cluster, slots(limits.cluster), security, draining.clone()),
                    draining.clone().cancelled_owned(),
                );
            self.servers.spawn(async {
                if let Err(error) = nodes.await {
                    tracing::error!(%error, "the cluster port failed");
                }
            });
        }

        let (health, probes) = (self.health.clone(), self.probes.clone());
        let mut readiness = Box::pin(async move {
            if draining.run_until_cancelled(ready).await.is_some() {
                report(&health, &probes, true).await;
                draining.cancelled().await;
                report(&health, &probes, false).await;
            }
        });
        // A node that is ready at once says so before it logs that it serves.
        if futures::poll!(&mut readiness).is_pending() {
            self.servers.spawn(readiness);
        }
        let Addresses {
            grpc,
            http,
            cluster,
            remoting_nameserver,
            remoting_outside,
            remoting_broker,
        } = self.addresses;
        let [
            cluster,
            remoting_nameserver,
            remoting_outside,
            remoting_broker,
        ] = [
            cluster,
            remoting_nameserver,
            remoting_outside,
            remoting_broker,
        ]
        .map(|it| it.map(tracing::field::display));
        let role = self.gateway.role.name();
        tracing::info!(role, %grpc, %http, cluster, remoting_nameserver, remoting_outside, remoting_broker, "ready");
        Ok(())
    }

    fn serve_classic(
        &mut self,
        listeners: classic::Listeners,
        slots: &Arc<Semaphore>,
        times: Arc<RequestTimes>,
    ) -> anyhow::Result<()> {
        let broker_port = self.addresses.remoting_broker.map(|it| it.port());
        let node = Remoting::new(self.gateway.clone(), broker_port, self.metrics(), times)?;
        if broker_port.is_some() {
            tokio::spawn(
                self.draining()
                    .run_until_cancelled_owned(node.clone().run()),
            );
        }
        let security = Security::Clients(self.client_tls.clone(), Protocol::Classic);
        for (door, listener) in listeners.into_doors() {
            let incoming =
                accept::incoming(listener, slots.clone(), security.clone(), self.draining());
            let (node, budgets) = (node.clone(), self.probes.budgets.clone());
            let converse = move |it| classic::converse(node.clone(), budgets.clone(), door, it);
            self.servers.spawn(accept::serve_each(incoming, converse));
        }
        Ok(())
    }

    /// Takes no new requests, ends streams and long polls, and lets the rest finish.
    pub async fn drain(&mut self) {
        tracing::info!("draining");
        self.gateway.draining.cancel();
        let finished = async { while self.servers.join_next().await.is_some() {} };
        if tokio::time::timeout(DRAIN_TIMEOUT, finished).await.is_err() {
            tracing::warn!("closing the connections that are still open");
        }
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    pub fn dialer(&self) -> Dialer {
        self.dialer.clone()
    }

    pub fn draining(&self) -> CancellationToken {
        self.gateway.draining.clone()
    }

    pub fn shards(&self) -> &Arc<Shards> {
        &self.gateway.shards
    }

    pub fn producers(&self) -> &Arc<Producers> {
        &self.gateway.producers
    }

    pub fn metrics(&self) -> &prometheus::Registry {
        &self.probes.registry
    }
}

async fn report(health: &HealthReporter, probes: &Probes, ready: bool) {
    probes.set_ready(ready);
    let status = if ready {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}
