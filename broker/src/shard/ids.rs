//! Transaction ids and receipt handles. They hold all that is needed to serve them, so they stay
//! valid on any node and after any restart.

use halfmq_engine::{GroupId, Locator, Subscription, TopicId};

pub(crate) struct Ids {
    pub shard: u32,
    /// A shard that starts again on an empty volume reuses locators, but not this.
    pub creation_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Receipt {
    pub subscription: Subscription,
    pub offset: u64,
    pub attempt: u32,
}

impl Ids {
    pub fn transaction(&self, locator: Locator) -> String {
        format!("{}-{:016X}-{:X}", self.shard, self.creation_id, locator.0)
    }

    pub(super) fn parse_transaction(&self, id: &str) -> Option<Locator> {
        let [locator] = self.fields(id)?;
        Some(Locator(locator))
    }

    pub(super) fn receipt(&self, receipt: Receipt) -> String {
        let Subscription {
            topic,
            group,
            queue,
        } = receipt.subscription;
        format!(
            "{}-{:016X}-{:X}-{:X}-{queue:X}-{:X}-{:X}",
            self.shard, self.creation_id, topic.0, group.0, receipt.offset, receipt.attempt
        )
    }

    pub(super) fn parse_receipt(&self, handle: &str) -> Option<Receipt> {
        let [topic, group, queue, offset, attempt] = self.fields(handle)?;
        Some(Receipt {
            subscription: Subscription {
                topic: TopicId(topic.try_into().ok()?),
                group: GroupId(group.try_into().ok()?),
                queue: queue.try_into().ok()?,
            },
            offset,
            attempt: attempt.try_into().ok()?,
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
        let receipt = IDS.parse_receipt("12-0000000000000ABC-1-2-3-FF-4").unwrap();
        assert_eq!((receipt.offset, receipt.attempt), (255, 4));
        assert_eq!(IDS.receipt(receipt), "12-0000000000000ABC-1-2-3-FF-4");
        assert_eq!(IDS.parse_receipt("12-ABC-1-2-10000-FF-4"), None);
    }
}
