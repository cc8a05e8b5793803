//! The Kubernetes operator. It is never on the data path: clusters keep serving without it.
//!
//! `cache` watches the resources in [`api`], and `controller` gives each cluster its passes. A pass
//! (`reconcile`) validates what is `declared` into a `plan`, asks the pods through `admin`, builds
//! the `certificates` and `manifests`, applies them through `kubernetes`, and reports a `verdict`
//! on each resource.

mod admin;
pub mod api;
mod cache;
mod certificates;
mod controller;
mod declared;
mod kubernetes;
mod layout;
mod manifests;
mod plan;
mod reconcile;
mod verdict;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use certificates::Lifetimes;
pub use manifests::Images;

/// Manages the clusters of every namespace until SIGTERM or SIGINT.
pub async fn run(
    images: Images,
    lifetimes: Lifetimes,
    health_address: SocketAddr,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let client = kube::Client::try_default()
        .await
        .context("cannot find a Kubernetes cluster; run in a pod, or set KUBECONFIG")?;
    let listener = TcpListener::bind(health_address)
        .await
        .with_context(|| format!("cannot listen on {health_address}; choose another --listen"))?;

    let (cache, changes) = cache::Cache::watch(&client);
    let kubernetes = kubernetes::Kubernetes::new(client);
    let context = Arc::new(reconcile::Context {
        cache,
        kubernetes,
        images,
        lifetimes,
    });
    tokio::select! {
        ended = controller::run(context.clone(), changes) => ended,
        ended = axum::serve(listener, health(context)) => ended.context("the health endpoint failed"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

fn health(context: Arc<reconcile::Context>) -> Router {
    let ready = move || {
        std::future::ready(if context.cache.is_filled() {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "not every kind of resource is listed yet\n",
            )
        })
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
}
