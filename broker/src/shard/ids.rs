//! Transaction ids, recall handles and receipts. They hold all that is needed to serve them, so
//! they stay valid on any node and after any restart.

use halfmq_engine::{Epoch, GroupId, Lease, Locator, Spot, Subscription, TopicId};

pub(crate) struct Ids {
    pub shard: u32,
    /// A shard that starts again on an empty volume reuses locators, but not this.
    pub creation_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Receipt {
    pub lease: Lease,
    /// It went to a push consumer.
    pub push: bool,
}

impl Ids {
    pub fn transaction(&self, locator: Locator) -> String {
        format!("{}-{:016X}-{:X}", self.shard, self.creation_id, locator.0)
    }

    pub(super) fn parse_transaction(&self, id: &str) -> Option<Locator> {
        let [locator] = self.fields(id)?;
        Some(Locator(locator))
    }

    /// Spelled like a transaction id: the engine knows which of the two a locator is.
    pub(super) fn recall_handle(&self, timer: Locator) -> String {
        self.transaction(timer)
    }

    pub(super) fn parse_recall_handle(&self, handle: &str) -> Option<Locator> {
        self.parse_transaction(handle)
    }

    pub(super) fn receipt(&self, Receipt { lease, push }: Receipt) -> String {
        let (Subscription { topic, group }, spot) = (lease.subscription, lease.spot);
        format!(
            "{}-{:016X}-{:X}-{:X}-{:X}-{:X}-{:X}-{:X}-{:X}",
            self.shard,
            self.creation_id,
            topic.0,
            group.0,
            lease.epoch.0,
            spot.queue,
            spot.offset,
            lease.serial,
            u8::from(push)
        )
    }

    pub(super) fn parse_receipt(&self, handle: &str) -> Option<Receipt> {
        let [topic, group, epoch, queue, offset, serial, push] = self.fields(handle)?;
        let lease = Lease {
            subscription: Subscription {
                topic: TopicId(topic.try_into().ok()?),
                group: GroupId(group.try_into().ok()?),
            },
            epoch: Epoch(epoch),
            spot: Spot {
                queue: queue.try_into().ok()?,
                offset,
            },
            serial: serial.try_into().ok()?,
        };
        (push <= 1).then_some(Receipt {
            lease,
            push: push == 1,
        })
    }

    /// The `N` numbers after this shard's own prefix. Each has at most 63 bits.
    fn fields<const N: usize>(&self, text: &str) -> Option<[u64; N]> {
        let mut parts = text.split('-');
        let hex = |part: Option<&str>| u64::from_str_radix(part?, 16).ok();
        if parts.next()?.parse() != Ok(self.shard) || hex(parts.next())? != self.creation_id {
            return None;
        }
        let mut fields = [0; N];
        for field in &mut fields {
            *field = hex(parts.next()).filter(|number| number >> 63 == 0)?;
        }
        parts.next().is_none().then_some(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: Ids = Ids {
        shard: 12,
        creation_id: 0xABC,
    };

    #[test]
    fn a_transaction_id_is_valid_only_on_the_shard_that_made_it() {
        let locator = Locator::new(5, 1);
        let id = IDS.transaction(locator);
        assert_eq!(id, "12-0000000000000ABC-50001");
        assert_eq!(IDS.parse_transaction(&id), Some(locator));
        let others = [
            "1-ABC-50001",
            "12-ABD-50001",
            "12-ABC",
            "12-ABC-5-1",
            "12-ABC-",
            "",
        ];
        for other in others.into_iter().chain(["12-ABC-FFFFFFFFFFFFFFFF"]) {
            assert_eq!(IDS.parse_transaction(other), None, "{other}");
        }
    }

    #[test]
    fn a_receipt_survives_its_text_form() {
        let receipt = IDS
            .parse_receipt("12-0000000000000ABC-1-2-9-3-FF-4-1")
            .unwrap();
        assert_eq!((receipt.lease.spot.offset, receipt.lease.serial), (255, 4));
        assert!(receipt.push);
        assert_eq!(IDS.receipt(receipt), "12-0000000000000ABC-1-2-9-3-FF-4-1");
        assert_eq!(IDS.parse_receipt("12-ABC-1-2-9-10000-FF-4-1"), None);
    }
}
