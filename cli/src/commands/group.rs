use halfmq_protocol::admin::{CreateGroupRequest, Group, ListGroupsRequest};
use serde::Serialize;

use super::ClientArgs;
use crate::output::Row;

#[derive(clap::Args)]
pub struct GroupArgs {
    #[command(subcommand)]
    command: GroupCommand,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum GroupCommand {
    /// Create a consumer group; repeating it is harmless
    Create { name: String },
    /// List the consumer groups
    List,
}

pub async fn run(args: GroupArgs) -> anyhow::Result<()> {
    let client = args.client.connect().await?;
    let format = args.client.output;
    match args.command {
        GroupCommand::Create { name } => {
            let request = CreateGroupRequest {
                name,
                ..Default::default()
            };
            let group = client.admin(request, async |api, r| api.create_group(r).await);
            let view = GroupView::from(group.await?);
            format.done(&view, &format!("group {} is ready", view.name))
        }
        GroupCommand::List => {
            let list = client.admin(ListGroupsRequest {}, async |api, r| {
                api.list_groups(r).await
            });
            let groups = list.await?.groups.into_iter();
            format.list(&groups.map(GroupView::from).collect::<Vec<_>>())
        }
    }
}

#[derive(Serialize)]
struct GroupView {
    name: String,
}

impl From<Group> for GroupView {
    fn from(group: Group) -> Self {
        Self { name: group.name }
    }
}

impl Row for GroupView {
    const HEADER: &[&str] = &["NAME"];

    fn cells(&self) -> Vec<String> {
        vec![self.name.clone()]
    }
}
