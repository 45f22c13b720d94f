//! `key`: making, changing and ending API keys.

mod settings;

use anyhow::Result;
use sendonce_client::wire::{CreatedKey, KeyInfo, KeyLog, KeyRotation, KeySetting, KeyUpdate, KeyWork, NewKey, Scope};

use self::settings::Settings;
use super::show;
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, count};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a key. Its secret is shown only this once
    Create(Box<Create>),
    /// List keys with their limits and use
    #[command(visible_alias = "ls")]
    List,
    /// Show your own key, and its use of each limit
    Limits,
    /// Change a key's limits. What it has used stays counted
    Update(Box<Update>),
    /// Give a key a new secret. Its work and its limits go on
    Rotate {
        id: String,
        /// How long the old secret goes on working, up to 30d [default: 1h]
        #[arg(long, value_name = "DURATION", value_parser = settings::whole_seconds)]
        grace: Option<u32>,
    },
    /// Revoke a key. Work that it asked for and that is not mined is given up
    Revoke {
        id: String,
        /// Only show what would be given up
        #[arg(long)]
        dry_run: bool,
    },
    /// Show who made, changed or revoked each key, and who paused or unpaused each wallet
    Log,
}

#[derive(clap::Args)]
#[command(after_help = "\
ASSET is `native`, or a token's name or address. A key that can send states its caps, or --no-cap.

Examples:
  sendonce key create --name agent --scope write --daily-cap base:USDC=200 --approval-above base:USDC=20
  sendonce key create --name on-call --scope operator")]
pub struct Create {
    /// Who or what will hold the key
    #[arg(long)]
    name: String,
    /// read looks; write also sends; operator decides but sends no new work; admin does everything
    #[arg(long, value_name = "read|write|operator|admin", value_parser = scope)]
    scope: Scope,
    /// The organisation that the key belongs to [default: yours]
    #[arg(long)]
    org: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
#[command(after_help = "\
What you leave out stays. A limit replaces the one for its chain and asset. --allow, --allow-recipient and --wallet
each replace their whole list.

Example:
  sendonce key update ID --daily-cap base:USDC=500 --clear allow-recipient")]
pub struct Update {
    id: String,
    /// Who or what holds the key
    #[arg(long)]
    name: Option<String>,
    /// Remove what this flag has set, such as approval-above (repeatable)
    #[arg(long, value_name = "FLAG", value_parser = settings::flag)]
    clear: Vec<KeySetting>,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let Session { client, terminal } = session;
    let show = |key: KeyInfo| terminal.show(&key, || table(std::slice::from_ref(&key)));
    match command {
        Command::Create(flags) => {
            let key = NewKey::with_settings(flags.name, flags.scope, flags.org, flags.settings.request());
            show_secret(&client.create_key(&key).await?, terminal)
        }
        Command::List => {
            let list = client.keys().await?;
            terminal.show(&list, || table(&list.keys))
        }
        Command::Limits => show(client.limits().await?),
        Command::Update(flags) => {
            let update = KeyUpdate { name: flags.name, clear: flags.clear, ..flags.settings.request() };
            show(client.update_key(&flags.id, &update).await?)
        }
        Command::Rotate { id, grace } => {
            show_secret(&client.rotate_key(&id, &KeyRotation { grace_seconds: grace }).await?, terminal)
        }
        Command::Revoke { id, dry_run: true } => {
            let work = client.key_work(&id).await?;
            terminal.show(&work, || given_up(&work))
        }
        Command::Revoke { id, dry_run: false } => {
            // A script that revokes a leaked key must be stopped neither by a question nor by a preview that fails.
            let preview = match client.key_work(&id).await {
                Ok(work) => (work.count > 0).then(|| given_up(&work)),
                Err(error) if error.is_not_found() => None,
                Err(error) => Some(Text::default().line(format!("What it gives up cannot be shown: {error}"))),
            };
            if let Some(preview) = preview {
                terminal.preview(&preview)?;
                terminal.confirm_if_attended("Revoke it?")?;
            }
            show(client.revoke_key(&id).await?)
        }
        Command::Log => {
            let log = client.key_log().await?;
            terminal.show(&log, || log_table(&log))
        }
    }
}

fn given_up(work: &KeyWork) -> Text {
    let least = if work.more { "at least " } else { "" };
    let text =
        Text::default().line(format!("Revoking it gives up {least}{}.", count(work.count as usize, "execution")));
    if work.count == 0 {
        return text;
    }
    let rows = work.executions.iter().map(|execution| {
        let action = execution.action.as_ref().map(show::action).unwrap_or_default();
        [execution.execution_id.clone(), show::standing(execution).into(), action]
    });
    text.table(["execution", "state", "action"], rows)
        .line("To replace the secret and keep its work, use `sendonce key rotate`.")
}

fn show_secret(created: &CreatedKey, terminal: &Terminal) -> Result<()> {
    let fields = [("Id", Some(created.id.clone())), ("Key", Some(created.key.clone()))];
    terminal.show(created, || Text::default().fields(fields).line("Store the key now: it is not shown again."))?;
    if let Some(notice) = &created.notice {
        terminal.note(notice);
    }
    Ok(())
}

fn scope(text: &str) -> Result<Scope> {
    Ok(serde_json::from_value(text.into())?)
}

fn table(keys: &[KeyInfo]) -> Text {
    let rows = keys.iter().map(|key| {
        let validity = match (&key.revoked_at, &key.expires_at) {
            (Some(time), _) => format!("revoked {time}"),
            (None, Some(time)) => format!("until {time}"),
            (None, None) => "until revoked".into(),
        };
        [key.id.clone(), key.name.clone(), key.scope.clone(), key.org.clone(), validity, key.settings(true).join("; ")]
    });
    Text::default().table(["id", "name", "scope", "org", "valid", "limits"], rows)
}

fn log_table(log: &KeyLog) -> Text {
    let with_id = |name: &str, id: &Option<String>| id.as_ref().map_or(name.into(), |id| format!("{name} ({id})"));
    let rows = log.entries.iter().map(|entry| {
        let by = with_id(entry.by.as_deref().unwrap_or("-"), &entry.by_id);
        [entry.at.clone(), entry.action.clone(), with_id(&entry.name, &entry.key), by, entry.detail.clone()]
    });
    Text::default().table(["time", "action", "key or wallet", "by", "detail"], rows)
}
