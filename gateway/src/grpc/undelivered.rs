//! Giving back the messages of a reply that is not sent.

use std::sync::Arc;
use std::time::Duration;

use crate::Gateway;
use crate::shards::Leased;

const PATIENCE: Duration = Duration::from_millis(250);

/// Travels in the extensions of a receive's response, in case that does not reach the client.
#[derive(Clone)]
pub(crate) struct Undelivered {
    pub(super) gateway: Arc<Gateway>,
    pub(super) client: String,
    pub(super) leased: Leased,
}

impl Undelivered {
    /// A push consumer's leases are not renewed, and run out.
    pub fn let_lapse(&self) {
        (self.gateway.push).forget(&self.client, &self.leased.receipts);
    }

    pub async fn give_back(self) {
        self.let_lapse();
        self.gateway
            .shards
            .release(self.leased, true, PATIENCE)
            .await;
    }
}
