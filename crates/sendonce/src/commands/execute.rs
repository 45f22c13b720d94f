//! `execute`: the commands of `kh ex`, and ours beside them.

use anyhow::Result;

use super::{decide, export, look_up, send, write_flags};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The organisation to act for, on KeeperHub. A sendonce key has only one
    #[arg(long, global = true, value_name = "ID")]
    org: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Pay coin or a token
    #[command(visible_alias = "t")]
    Transfer(write_flags::Transfer),
    /// Call a contract: read a view function, or send a transaction
    #[command(visible_alias = "cc")]
    ContractCall(write_flags::ContractCall),
    /// Deploy a contract
    Deploy(write_flags::Deploy),
    /// Show an execution, or its retry if it has one
    #[command(visible_alias = "st")]
    Status(look_up::Status),
    /// List executions, newest first
    #[command(visible_alias = "ls")]
    List(look_up::List),
    /// Show everything that the journal holds about an execution
    History { id: String },
    /// Print all matching executions as CSV or JSON Lines
    Export(export::Args),
    #[command(flatten)]
    Decide(decide::Command),
}

pub async fn run(Args { command, org }: Args, mut session: Session) -> Result<()> {
    if let Some(org) = &org {
        session.client = session.client.organization(org)?;
    }
    match command {
        Command::Transfer(flags) => {
            flags.check_label(&session.client).await?;
            send::run(&flags.request()?, &flags.sending, org.as_deref(), &session).await
        }
        Command::ContractCall(flags) => send::run(&flags.request()?, &flags.sending, org.as_deref(), &session).await,
        Command::Deploy(flags) => send::run(&flags.request()?, &flags.sending, org.as_deref(), &session).await,
        Command::Status(args) => look_up::status(args, &session).await,
        Command::List(args) => look_up::list(args, &session).await,
        Command::History { id } => look_up::history(&id, &session).await,
        Command::Export(args) => export::run(args, &session).await,
        Command::Decide(command) => decide::run(command, &session).await,
    }
}
