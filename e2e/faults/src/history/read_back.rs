//! Everything that one replica holds, read after the faults were healed and the workload settled.

use halfmq_protocol::admin::{self, TransactionState};

use super::{Copy, Key, Time};

#[derive(Clone, Debug)]
pub struct ReadBack {
    /// The replica that served it, in every shard.
    pub replica: u32,
    pub begun: Time,
    pub finished: Time,
    /// All retained messages of all topics.
    pub copies: Vec<Copy>,
    /// All pending, parked and conflicted transactions.
    pub listing: Vec<Listed>,
    /// Any transactions that were looked up by id.
    pub lookups: Vec<Lookup>,
    /// Summed over topics and shards, while the listing stood still.
    pub gauges: Gauges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Pending,
    Parked,
    Conflicted,
    Committed,
    RolledBack,
}

impl State {
    pub fn of(transaction: &admin::Transaction) -> Option<Self> {
        match transaction.state() {
            TransactionState::Unspecified => None,
            TransactionState::Pending => Some(Self::Pending),
            TransactionState::Parked => Some(Self::Parked),
            TransactionState::Conflicted => Some(Self::Conflicted),
            TransactionState::Committed => Some(Self::Committed),
            TransactionState::RolledBack => Some(Self::RolledBack),
        }
    }

    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Pending | Self::Parked)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub key: Key,
    pub id: String,
    pub state: State,
    /// How many checks the broker has counted.
    pub checks: u32,
}

impl super::History {
    /// Describes a row of the listing, unless nobody sent its message.
    pub fn listed(&self, transaction: &admin::Transaction) -> Option<Listed> {
        let mut facts = self.facts();
        let key = facts.identify(&transaction.message_id)?;
        facts.message_mut(key).transaction_mut(&transaction.id);
        Some(Listed {
            key,
            id: transaction.id.clone(),
            state: State::of(transaction)?,
            checks: transaction.checks,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Lookup {
    pub key: Key,
    pub id: String,
    /// `None` if the broker does not know it.
    pub state: Option<State>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    pub pending: u64,
    pub parked: u64,
    pub conflicted: u64,
    pub committed: u64,
    pub rolled_back: u64,
}

impl Gauges {
    /// Adds the series in one node's Prometheus text.
    pub fn add_metrics(&mut self, text: &str) {
        for (series, value) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let outcome = |outcome| labels.contains(&format!("outcome=\"{outcome}\""));
            let sum = match name {
                "halfmq_half_messages_pending" => &mut self.pending,
                "halfmq_half_messages_parked" => &mut self.parked,
                "halfmq_half_messages_conflicted" => &mut self.conflicted,
                "halfmq_transactions_total" if outcome("committed") => &mut self.committed,
                "halfmq_transactions_total" if outcome("rolled_back") => &mut self.rolled_back,
                _ => continue,
            };
            *sum += value.parse::<f64>().unwrap_or_default() as u64;
        }
    }
}
