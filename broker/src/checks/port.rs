//! One gateway's connection to the checker.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use halfmq_engine::Command;
use halfmq_protocol::cluster::{Check, CheckReceipt, ProducerUpdate};
use tokio_stream::wrappers::ReceiverStream;

use super::roster::Order;
use crate::Shard;

/// Dropping it takes the gateway's producers out of the rotation.
pub struct CheckPort {
    shard: Arc<Shard>,
    gateway: u64,
}

impl Shard {
    /// The stream has the checks for this gateway. Each needs a [`CheckPort::receipt`].
    pub fn open_check_port(self: &Arc<Self>) -> (CheckPort, BoxStream<'static, Check>) {
        let (gateway, orders) = self.checker.roster.lock().add_gateway();
        let shard = self.clone();
        // A body is read only when the gateway is ready for it.
        let checks = ReceiverStream::new(orders).filter_map(move |o| shard.clone().fill_order(o));
        let shard = self.clone();
        (CheckPort { shard, gateway }, checks.boxed())
    }

    async fn fill_order(self: Arc<Self>, order: Order) -> Option<Check> {
        let message = self.read_one(order.transaction).await;
        let (Ok(Some(message)), true) = (message, self.leader.holds()) else {
            self.close_order(order.token, false);
            return None;
        };
        Some(Check {
            token: order.token,
            client_id: order.client_id,
            transaction_id: self.ids.transaction(order.transaction),
            topic: order.topic,
            message: Some(message),
            number: order.number,
            locator: order.transaction.0,
            queue: order.queue.into(),
            resends: order.resends.into(),
        })
    }

    fn close_order(&self, token: u64, handed_over: bool) {
        let mut roster = self.checker.roster.lock();
        if let Some((transaction, client)) = roster.receipt(token, handed_over, self.now_ms()) {
            let proposal = self.leader.propose(&Command::Checked {
                transaction,
                client,
            });
            roster.logging.push((transaction, proposal));
        }
    }
}

impl CheckPort {
    pub fn update(&self, update: ProducerUpdate) {
        let checker = &self.shard.checker;
        checker.roster.lock().update(self.gateway, update);
        checker.wake.notify_one();
    }

    pub fn receipt(&self, receipt: CheckReceipt) {
        self.shard.close_order(receipt.token, receipt.handed_over);
        if !receipt.handed_over {
            // Another producer may take it at once.
            self.shard.checker.wake.notify_one();
        }
    }
}

impl Drop for CheckPort {
    fn drop(&mut self) {
        self.shard
            .checker
            .roster
            .lock()
            .remove_gateway(self.gateway);
    }
}
