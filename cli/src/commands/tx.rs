use anyhow::Context;
use halfmq_protocol::admin::{
    Decider, GetTransactionRequest, ListTransactionsRequest, SettleAction,
    SettleTransactionRequest, Transaction, TransactionState,
};
use serde::Serialize;

use super::ClientArgs;
use crate::client::Client;
use crate::output::{self, Row};

const PAGE_SIZE: usize = 1000;
const KEYS_COLUMN_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct TxArgs {
    #[command(subcommand)]
    command: TxCommand,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum TxCommand {
    /// List pending, parked and conflicted transactions
    List(ListArgs),
    /// Show one transaction, decided or not
    Show { id: String },
    /// Commit a pending or parked transaction, which delivers its message
    Commit { id: String },
    /// Roll back a pending or parked transaction, or confirm a conflicted one's rollback
    Rollback { id: String },
    /// Make a parked transaction pending again, with its checks restored
    Resume { id: String },
    /// Send a conflicted transaction's body as a new message, once
    Republish { id: String },
}

#[derive(clap::Args)]
struct ListArgs {
    /// Only this topic's
    #[arg(long)]
    topic: Option<String>,
    /// Only those in this state
    #[arg(long)]
    state: Option<ListedState>,
    /// Only those whose message has this key
    #[arg(long)]
    key: Option<String>,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ListedState {
    Pending,
    Parked,
    Conflicted,
}

pub async fn run(args: TxArgs) -> anyhow::Result<()> {
    let client = args.client.connect().await?;
    let format = args.client.output;
    let (id, action) = match args.command {
        TxCommand::List(filter) => return format.list(&list(&client, filter).await?),
        TxCommand::Show { id } => {
            let request = GetTransactionRequest { id: id.clone() };
            let found = client.admin(request, async |api, r| api.get_transaction(r).await);
            let view = TxView::from(found.await.with_context(|| format!("transaction {id}"))?);
            return format.one(&view, view.fields());
        }
        TxCommand::Commit { id } => (id, SettleAction::Commit),
        TxCommand::Rollback { id } => (id, SettleAction::Rollback),
        TxCommand::Resume { id } => (id, SettleAction::Resume),
        TxCommand::Republish { id } => (id, SettleAction::Republish),
    };
    let request = SettleTransactionRequest {
        id: id.clone(),
        action: action.into(),
    };
    let settled = client.admin(request, async |api, r| api.settle_transaction(r).await);
    let view = TxView::from(settled.await.with_context(|| format!("transaction {id}"))?);
    let outcome = match action {
        SettleAction::Republish => "republished as a new message".to_owned(),
        _ => view.state.replace('_', " "),
    };
    format.done(&view, &format!("transaction {} is {outcome}", view.id))
}

async fn list(client: &Client, filter: ListArgs) -> anyhow::Result<Vec<TxView>> {
    let limit = filter.limit as usize;
    let state = match filter.state {
        None => TransactionState::Unspecified,
        Some(ListedState::Pending) => TransactionState::Pending,
        Some(ListedState::Parked) => TransactionState::Parked,
        Some(ListedState::Conflicted) => TransactionState::Conflicted,
    };
    let mut request = ListTransactionsRequest {
        topic: filter.topic.unwrap_or_default(),
        state: state.into(),
        key: filter.key.unwrap_or_default(),
        ..Default::default()
    };
    let mut views = Vec::new();
    // One more than the limit shows whether any were left out.
    while views.len() <= limit {
        request.page_size = (limit + 1 - views.len()).min(PAGE_SIZE) as u32;
        let page = client
            .admin(request.clone(), async |api, r| {
                api.list_transactions(r).await
            })
            .await?;
        views.extend(page.transactions.into_iter().map(TxView::from));
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    if views.len() > limit {
        views.truncate(limit);
        output::note(&format!(
            "there are more than these {limit}; raise --limit, or narrow the list with --topic, --state or --key"
        ));
    }
    Ok(views)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TxView {
    id: String,
    topic: String,
    state: &'static str,
    message_id: String,
    tag: Option<String>,
    keys: Vec<String>,
    body_bytes: u32,
    sender: Option<String>,
    producer_group: Option<String>,
    stored_at: Option<String>,
    checks: u32,
    max_checks: Option<u32>,
    policy: Option<String>,
    deadline: Option<String>,
    decided_at: Option<String>,
    decided_by: Option<&'static str>,
    republished: bool,
    #[serde(skip)]
    stored_ms: u64,
}

impl From<Transaction> for TxView {
    fn from(tx: Transaction) -> Self {
        let present = |text: String| (!text.is_empty()).then_some(text);
        Self {
            state: match tx.state() {
                TransactionState::Unspecified => "unknown",
                TransactionState::Pending => "pending",
                TransactionState::Parked => "parked",
                TransactionState::Conflicted => "conflicted",
                TransactionState::Committed => "committed",
                TransactionState::RolledBack => "rolled_back",
            },
            decided_by: match tx.decider() {
                Decider::Unspecified => None,
                Decider::Producer => Some("producer"),
                Decider::Check => Some("check"),
                Decider::Operator => Some("operator"),
                Decider::Discard => Some("discard"),
                Decider::Expiry => Some("expiry"),
            },
            id: tx.id,
            topic: tx.topic,
            message_id: tx.message_id,
            tag: present(tx.tag),
            keys: tx.keys,
            body_bytes: tx.body_bytes,
            sender: present(tx.sender),
            producer_group: present(tx.producer_group),
            stored_at: output::timestamp(tx.stored_ms),
            checks: tx.checks,
            max_checks: (tx.max_checks > 0).then_some(tx.max_checks),
            policy: present(tx.policy),
            deadline: output::timestamp(tx.deadline_ms),
            decided_at: output::timestamp(tx.decided_ms),
            republished: tx.republished,
            stored_ms: tx.stored_ms,
        }
    }
}

impl TxView {
    fn checks_used(&self) -> String {
        match self.max_checks {
            Some(max) => format!("{}/{max}", self.checks),
            None => self.checks.to_string(),
        }
    }

    fn fields(&self) -> Vec<(&str, String)> {
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        let has_checks_left = self.max_checks.is_some_and(|max| self.checks < max);
        let deadline_label = match self.state {
            "pending" if has_checks_left => "Next check",
            "pending" => "Out of checks at",
            _ => "Expires",
        };
        vec![
            ("Id", self.id.clone()),
            ("Topic", self.topic.clone()),
            ("State", self.state.to_owned()),
            ("Message id", self.message_id.clone()),
            ("Tag", text(&self.tag)),
            ("Keys", self.keys.join(" ")),
            ("Body bytes", self.body_bytes.to_string()),
            ("Sender", text(&self.sender)),
            ("Producer group", text(&self.producer_group)),
            ("Stored", text(&self.stored_at)),
            ("Checks", self.checks_used()),
            ("Policy", text(&self.policy)),
            (deadline_label, text(&self.deadline)),
            ("Decided", text(&self.decided_at)),
            ("Decided by", self.decided_by.unwrap_or("").to_owned()),
            (
                "Republished",
                if self.republished { "yes" } else { "" }.into(),
            ),
        ]
    }
}

impl Row for TxView {
    const HEADER: &[&str] = &[
        "ID",
        "TOPIC",
        "STATE",
        "AGE",
        "CHECKS",
        "MESSAGE ID",
        "KEYS",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.clone(),
            self.topic.clone(),
            self.state.to_owned(),
            output::age(self.stored_ms),
            self.checks_used(),
            self.message_id.clone(),
            output::excerpt(&self.keys.join(" "), KEYS_COLUMN_CHARS),
        ]
    }
}
