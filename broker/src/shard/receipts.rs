//! What consumers, and gateways on their behalf, do with the messages that they hold.

use futures::future::join_all;
use halfmq_config::limits::RECEIPTS_PER_CALL;
use halfmq_engine::{Applied, Command, Hiding, Lease, Refusal, Unfinished};
use halfmq_protocol::cluster::{
    AckRequest, ChangeInvisibleRequest, Done, Failure, Fault, ReleaseRequest, RenewRequest, Renewed,
};
use halfmq_replication::{Proposal, ProposeError};

use super::Shard;
use super::failure::{OrFail, ToFailure};
use super::ids::Receipt;

/// Whether a command took effect on its lease. That the lease was over is no failure.
pub(super) fn was_current(outcome: Result<Applied, ProposeError>) -> Result<bool, Failure> {
    use Refusal::{Finished, Superseded, UnknownOffset};
    match outcome {
        Err(ProposeError::Refused(Finished | Superseded | UnknownOffset)) => Ok(false),
        outcome => outcome.map(|_| true).or_fail(),
    }
}

/// A repeated call finds the message finished, and must succeed like the first.
fn done(outcome: Result<Applied, ProposeError>) -> Result<Done, Failure> {
    match outcome {
        Ok(_) | Err(ProposeError::Refused(Refusal::Finished)) => Ok(Done {}),
        Err(error) => Err(error.failure()),
    }
}

impl Shard {
    pub(super) async fn ack(&self, request: AckRequest) -> Result<Done, Failure> {
        let Receipt { lease, .. } =
            self.receipt(&request.topic, &request.group, &request.receipt)?;
        done(self.leader.propose(&Command::Ack { lease }).await)
    }

    pub(super) async fn change_invisible(
        &self,
        request: ChangeInvisibleRequest,
    ) -> Result<Done, Failure> {
        let changed = async {
            let Receipt { lease, push } =
                self.receipt(&request.topic, &request.group, &request.receipt)?;
            let (for_ms, why) = match (request.suspend, push) {
                (true, _) => (request.invisible_ms, Hiding::Suspended),
                (false, true) => (self.backoff_ms(lease)?, Hiding::Asked),
                (false, false) => (request.invisible_ms, Hiding::Asked),
            };
            done(self.hide(lease, for_ms, why).await)
        };
        let is_nack = self
            .ids
            .parse_receipt(&request.receipt)
            .is_some_and(|it| it.push);
        match changed.await {
            // Some push consumers repeat a refused nack for ever.
            Err(failure) if is_nack && failure.fault() == Fault::BadReceipt => Ok(Done {}),
            outcome => outcome,
        }
    }

    pub(super) async fn renew(&self, request: RenewRequest) -> Result<Renewed, Failure> {
        let (subject, for_ms) = ((&*request.topic, &*request.group), request.invisible_ms);
        let renewed = self.hide_all(subject, &request.receipts, for_ms, Hiding::Renewed);
        let renewed = renewed.await?.into_iter().zip(request.receipts);
        let ended = renewed.filter_map(|(renewed, receipt)| (!renewed).then_some(receipt));
        Ok(Renewed {
            ended: ended.collect(),
        })
    }

    pub(super) async fn release(&self, request: ReleaseRequest) -> Result<Done, Failure> {
        let why = match request.undelivered {
            true => Hiding::Undelivered,
            false => Hiding::Released,
        };
        let released = self.hide_all((&request.topic, &request.group), &request.receipts, 0, why);
        released.await.map(|_| Done {})
    }

    /// Returns, for each receipt, whether its lease still stood.
    async fn hide_all(
        &self,
        (topic, group): (&str, &str),
        receipts: &[String],
        for_ms: u32,
        why: Hiding,
    ) -> Result<Vec<bool>, Failure> {
        if receipts.len() > RECEIPTS_PER_CALL {
            let message = format!("name at most {RECEIPTS_PER_CALL} receipts in a call");
            return Err(Failure::new(Fault::Invalid, message));
        }
        let hide = async |handle: &String| match self.receipt(topic, group, handle) {
            Ok(receipt) => was_current(self.hide(receipt.lease, for_ms, why).await),
            Err(_) => Ok(false),
        };
        let hidden = join_all(receipts.iter().map(&hide)).await;
        hidden.into_iter().collect()
    }

    pub(super) fn hide(&self, lease: Lease, for_ms: u32, why: Hiding) -> Proposal {
        self.leader.propose(&Command::Hide { lease, for_ms, why })
    }

    pub(super) fn unfinished(&self, lease: Lease) -> Result<Option<Unfinished>, Failure> {
        let leader = &self.leader;
        let row = leader.query(|engine| engine.unfinished(lease.epoch, lease.spot));
        row.or_fail()
    }

    /// The broker sets a push consumer's wait, as some clients misread or ignore the group's.
    fn backoff_ms(&self, lease: Lease) -> Result<u32, Failure> {
        let attempts = self.unfinished(lease)?.map_or(0, |row| row.attempts);
        let engine = self.leader.engine();
        let group = engine.group(lease.subscription.group);
        Ok(group.map_or(0, |group| group.settings.backoff_after(attempts)))
    }

    pub(super) fn receipt(
        &self,
        topic: &str,
        group: &str,
        handle: &str,
    ) -> Result<Receipt, Failure> {
        let receipt = self.ids.parse_receipt(handle).filter(|receipt| {
            let (engine, id) = (self.leader.engine(), receipt.lease.subscription);
            engine.topic_named(topic).map(|topic| topic.id) == Some(id.topic)
                && engine.group_named(group).map(|group| group.id) == Some(id.group)
        });
        receipt.ok_or_else(|| {
            let message = "the receipt handle is not for this topic and group; pass it as received";
            Failure::new(Fault::BadReceipt, message)
        })
    }
}
