//! Transactions. Each belongs to the shard that its id names.

use halfmq_protocol::admin::*;
use halfmq_protocol::cluster::request::Kind;
use tonic::Status;

use super::{AdminService, PATIENCE, check_topic, status};

impl AdminService {
    pub(super) async fn one_transaction(
        &self,
        id: &str,
        request: Kind,
    ) -> Result<Transaction, Status> {
        let shard = self.0.shards.owner_of(id).ok_or_else(|| {
            Status::not_found("no transaction has this id; `halfmq tx list` shows the ids")
        })?;
        let reply = self.0.shards.call(shard, request, PATIENCE).await;
        reply.map_err(status)
    }

    pub(super) async fn page_of_transactions(
        &self,
        mut request: ListTransactionsRequest,
    ) -> Result<ListTransactionsResponse, Status> {
        if !request.topic.is_empty() {
            check_topic(&request.topic)?;
        }
        let shard = self.open_token(&mut request.page_token)?;
        let topic = request.topic.clone();
        let page = self.page(shard, &topic, Kind::ListTransactions(request));
        let mut page: ListTransactionsResponse = page.await?;
        self.wrap_token(shard, &mut page.next_page_token);
        Ok(page)
    }
}
