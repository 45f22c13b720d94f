//! Takes on a wallet that has sent before. A server runs on the new journal for as long as that takes, and reads the
//! wallet's past as it would after any loss.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, bail};
use sendonce_client::wire::{Wallet, WalletDecision};
use sendonce_server::{Config, Server};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Args, WALLET};
use crate::commands::serve::url_of;
use crate::commands::wallet::{ALTHOUGH_UNREAD, Target, findings};
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, count};

/// What became of the wallet's past transactions.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    dismissed: u64,
    /// They have no mark, and hold requests for the same payments.
    holding: u64,
    /// They have our mark, and wait for their keys.
    marked: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_read: Option<String>,
    paused: bool,
}

pub async fn adopt(
    config: Config,
    admin_key: &str,
    args: &Args,
    terminal: &Terminal,
    stop: impl Future<Output = ()>,
) -> Result<Adopted> {
    let server = Server::start(config.listening_on((Ipv4Addr::LOCALHOST, 0).into())).await?;
    let session = Session::at(&url_of(server.address()), admin_key, terminal)?;
    let mut outcome = None;
    let dialogue = async {
        outcome = tokio::select! {
            () = stop => None,
            reviewed = review(args, &session) => Some(reviewed),
        };
    };
    server.run(dialogue).await;
    outcome.context("init was stopped")?
}

async fn review(args: &Args, session: &Session) -> Result<Adopted> {
    let target = Target { name: WALLET.into(), chain: None, note: Some("adopted by init".into()) };
    let only = |mut wallets: Vec<Wallet>| wallets.pop().context("the server lists no wallet");
    let waive_reading = args.reading.waive_reading;
    let found = only(target.read_past(args.reading.since_block, !waive_reading, session).await?)?;
    if found.comparing {
        let errors = found.providers.iter().filter_map(|provider| provider.error.as_deref());
        let why = errors.chain(found.next_step.as_deref()).next().unwrap_or("no provider is up to date");
        bail!("the wallet's past cannot be read from {}: {why}", found.chain);
    }
    if !found.paused && found.unexplained_count == 0 {
        return Ok(Adopted::of(&found, 0));
    }

    let terminal = &session.terminal;
    terminal.preview(&findings(Text::default(), &found))?;
    let mut decision = WalletDecision { waive_reading, keep_marked: true, ..target.decision() };
    let dismisses = found.unmarked_count() > 0 && !args.dismiss_none && ask(terminal, dismissal(&found)).await?;
    if dismisses && found.unexplained.len() as u64 == found.unexplained_count {
        // By name, so that one that is mined while the question is open is not dismissed unseen.
        let unmarked = found.unexplained.iter().filter(|transaction| !transaction.marked);
        decision.dismiss = unmarked.map(|transaction| transaction.transaction_hash.clone()).collect();
    } else {
        decision.dismiss_all = dismisses;
    }
    if let Some(question) = doubt(&found)
        && !ask(terminal, question).await?
    {
        return Ok(Adopted::of(&found, 0));
    }
    let now = only(target.unpause(decision, &session.client).await?.wallets)?;
    Ok(Adopted::of(&now, found.unmarked_count().saturating_sub(now.unmarked_count())))
}

fn dismissal(wallet: &Wallet) -> String {
    let unmarked = count(wallet.unmarked_count() as usize, "transaction");
    format!(
        "Dismiss the {unmarked} with no mark? Say no if a lost journal may have made some, as on Bitcoin or before \
         marks: a client that repeats its key would be paid again."
    )
}

/// A wallet whose past has all been read, and is none of ours, goes on without a further question.
fn doubt(wallet: &Wallet) -> Option<String> {
    let unread = if wallet.surveying || wallet.survey_gap.is_some() { ALTHOUGH_UNREAD } else { "" };
    let elsewhere =
        if wallet.marked_count > 0 { "Another journal has used this wallet, and must not run again. " } else { "" };
    (!unread.is_empty() || !elsewhere.is_empty()).then(|| format!("{elsewhere}Let the wallet take work{unread}?"))
}

/// On a thread of its own, so that the server goes on and a signal can end the wait.
async fn ask(terminal: &Terminal, question: String) -> Result<bool> {
    let (terminal, (reply, answer)) = (terminal.clone(), oneshot::channel());
    std::thread::spawn(move || drop(reply.send(terminal.ask(&question))));
    answer.await.map_err(|_| anyhow!("the question got no answer"))?
}

impl Adopted {
    fn of(wallet: &Wallet, dismissed: u64) -> Self {
        Self {
            dismissed,
            holding: wallet.unmarked_count(),
            marked: wallet.marked_count,
            not_read: wallet.survey_gap.clone(),
            paused: wallet.paused,
        }
    }

    pub fn text(&self, text: Text) -> Text {
        let counted = |number: u64, meaning: &str| {
            (number > 0).then(|| format!("{}{meaning}", count(number as usize, "transaction")))
        };
        let unpause = format!("until you run `sendonce wallet unpause {WALLET}`");
        text.fields([
            ("  Dismissed", counted(self.dismissed, "")),
            ("  Not dismissed", counted(self.holding, ", which will hold requests for the same payments")),
            ("  Lost work", counted(self.marked, ", which clients get back by repeating their keys")),
            ("  Not read", self.not_read.clone()),
            ("  Paused", self.paused.then_some(unpause)),
        ])
    }
}
