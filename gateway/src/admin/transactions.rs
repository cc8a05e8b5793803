//! Transactions. Each belongs to the shard that its id names.

use halfmq_protocol::admin::*;
use halfmq_protocol::cluster::Fault;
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

    /// A page comes from one shard. Its token is that shard's number and that shard's own token.
    pub(super) async fn page_of_transactions(
        &self,
        mut request: ListTransactionsRequest,
    ) -> Result<ListTransactionsResponse, Status> {
        let shards = &self.0.shards;
        if !request.topic.is_empty() {
            check_topic(&request.topic)?;
        }
        let token = std::mem::take(&mut request.page_token);
        let mut shard = 0;
        if !token.is_empty() {
            let bad = || Status::invalid_argument("the page token is bad; start again without one");
            shard = shards.owner_of(&token).ok_or_else(bad)?;
            request.page_token = token.split_once('-').ok_or_else(bad)?.1.to_owned();
        }
        let topic = request.topic.clone();
        let page = shards.call(shard, Kind::ListTransactions(request), PATIENCE);
        let mut page = match page.await {
            Err(failure) if failure.fault() == Fault::UnknownTopic => {
                self.whole_topic(&topic).await?;
                ListTransactionsResponse::default()
            }
            page => page.map_err(status)?,
        };
        if !page.next_page_token.is_empty() {
            page.next_page_token = format!("{shard}-{}", page.next_page_token);
        } else if shard + 1 < shards.count() {
            page.next_page_token = format!("{}-", shard + 1);
        }
        Ok(page)
    }
}
