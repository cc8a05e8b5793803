//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus::{IntGauge, Registry, TEXT_FORMAT, TextEncoder};
use tokio_stream::StreamExt;

use super::accept::{Connection, Incoming};
use super::admission::Budgets;
use crate::LiveConfig;

pub(super) struct Probes {
    pub registry: Registry,
    pub budgets: Arc<Budgets>,
    ready: AtomicBool,
    config: Arc<LiveConfig>,
    config_in_force: IntGauge,
    /// Scrapes read the shard's state, so they take turns.
    scraping: tokio::sync::Mutex<()>,
}

impl Probes {
    pub fn new(config: Arc<LiveConfig>) -> prometheus::Result<Arc<Self>> {
        let registry = Registry::new();
        let config_in_force = IntGauge::new(
            "halfmq_config_last_reload_successful",
            "1 if the config file's current text is in force, 0 if it was refused.",
        )?;
        registry.register(Box::new(config_in_force.clone()))?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        Ok(Arc::new(Self {
            budgets: Budgets::new(&registry)?,
            registry,
            ready: AtomicBool::new(false),
            config,
            config_in_force,
            scraping: tokio::sync::Mutex::new(()),
        }))
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub async fn serve(self: Arc<Self>, connections: Incoming) {
        let router = axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self);
        if let Err(error) = axum::serve(Accepted(connections), router).await {
            tracing::error!(%error, "the HTTP server failed");
        }
    }
}

struct Accepted(Incoming);

impl axum::serve::Listener for Accepted {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        match self.0.next().await {
            Some(Ok(connection)) => (connection, ()),
            // The node has stopped.
            _ => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, &'static str) {
    if probes.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn metrics(State(probes): State<Arc<Probes>>) -> Response {
    let _turn = probes.scraping.lock().await;
    let (_, refused) = probes.config.status();
    probes.config_in_force.set(refused.is_none().into());
    probes.budgets.publish();
    let registry = probes.registry.clone();
    let encode = move || TextEncoder::new().encode_to_string(&registry.gather());
    match tokio::task::spawn_blocking(encode).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
