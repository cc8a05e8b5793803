//! Giving back the messages of a reply that is not sent.

use std::sync::Arc;
use std::time::Duration;

use crate::Gateway;
use crate::shards::Leased;

const PATIENCE: Duration = Duration::from_millis(250);

/// Travels in the extensions of a receive's response, in case there is no room to send that.
#[derive(Clone)]
pub(crate) struct Undelivered {
    pub(super) gateway: Arc<Gateway>,
    pub(super) client: String,
    pub(super) leased: Leased,
}

impl Undelivered {
    pub async fn give_back(self) {
        self.gateway
            .push
            .forget(&self.client, &self.leased.receipts);
        self.gateway
            .shards
            .release(self.leased, true, PATIENCE)
            .await;
    }
}
