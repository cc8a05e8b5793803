//! Finding messages, a shard at a time.

use halfmq_protocol::admin::{FindMessagesRequest, FindMessagesResponse};
use halfmq_protocol::cluster::request::Kind;
use tonic::Status;

use super::{AdminService, check_topic};

impl AdminService {
    pub(super) async fn page_of_messages(
        &self,
        mut request: FindMessagesRequest,
    ) -> Result<FindMessagesResponse, Status> {
        if !request.topic.is_empty() {
            check_topic(&request.topic)?;
        }
        if request.to_ms != 0 && request.to_ms < request.from_ms {
            let message = "the time range ends before it starts; swap from_ms and to_ms";
            return Err(Status::invalid_argument(message));
        }
        let shard = self.open_token(&mut request.page_token)?;
        let topic = request.topic.clone();
        let page = self.page(shard, &topic, Kind::FindMessages(request));
        let mut page: FindMessagesResponse = page.await?;
        self.wrap_token(shard, &mut page.next_page_token);
        Ok(page)
    }
}
