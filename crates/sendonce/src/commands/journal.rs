//! `backup` and `migrate`: the commands that copy the journal.

use std::path::PathBuf;

use anyhow::{Result, bail};
use sendonce_server::Config;
use serde_json::json;

use super::serve::ConfigFile;
use crate::exit::Exit;
use crate::options::variable;
use crate::terminal::Terminal;
use crate::terminal::text::Text;

#[derive(clap::Args)]
#[command(after_help = "\
It works beside a running server, and never overwrites. A server that is started on the copy pauses its wallets, since
the copy lacks whatever happened after it was made.

Example:
  sendonce backup /var/backups/journal-2027-01-31.db")]
pub struct Backup {
    /// The new file
    #[arg(value_name = "FILE")]
    to: PathBuf,
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(clap::Args)]
#[command(after_help = "\
Stop the server first. The copy is verified, and the file is retired so that it cannot be served again. If the command
is cut short, run it again.

Examples:
  sendonce migrate --to postgres://sendonce@db.internal/sendonce
  sendonce migrate --to env:DATABASE_URL")]
pub struct Migrate {
    /// An empty PostgreSQL database: its URL, or env:NAME for a variable that holds it
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn backup(Backup { to, file }: Backup, terminal: &Terminal) -> Result<()> {
    let journal = Config::load(&file.config)?.read_journal().await?;
    terminal.progress.waiting("copying the journal");
    let copied = journal.backup(&to).await;
    journal.close().await;
    copied?;
    let shown = to.display().to_string();
    terminal.show(&json!({ "backup": shown }), || Text::default().line(format!("The journal was copied to {shown}.")))
}

pub async fn migrate(Migrate { to, file }: Migrate, terminal: &Terminal) -> Result<()> {
    let Some(url) = to.strip_prefix("env:").map_or(Some(to.clone()), variable) else {
        bail!(Exit::Usage("--to: the environment variable that it names is not set".into()));
    };
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        bail!(Exit::Usage("--to must be a URL such as postgres://USER@HOST/DATABASE".into()));
    }
    let journal = Config::load(&file.config)?.read_journal().await?;
    terminal.progress.waiting("copying the journal to PostgreSQL, and verifying the copy");
    journal.move_to(&url).await?;
    let next_step = format!("Set `database` in {} to the new URL, and start the server.", file.config.display());
    terminal.show(&json!({ "migrated": true, "nextStep": next_step }), || {
        Text::default().line("The journal is now in PostgreSQL, and its file is retired.").line(&next_step)
    })
}
