//! Sends a write under a key that outlives the process, and follows it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sendonce_client::wire::Execution;
use sendonce_client::{
    Client, Error, Outcome, Prefer, Proof, WriteError, WriteReply, WriteRequest, classify, is_settled,
};

use super::show;
use super::write_flags::Sending;
use crate::exit::Exit;
use crate::key_store::{self, HeldKey};
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::Text;

/// How long the server may hold the reply. With `--wait` it is short, so that the progress line soon has facts.
const HOLD_BEFORE_POLLING: Duration = Duration::from_secs(3);
const HOLD_FOR_OUTCOME: Duration = Duration::from_secs(25);
/// The longest is more than the 25 s that the server may take to check a request through a slow provider.
const SILENCE: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(30);

pub async fn run<R: WriteRequest>(request: &R, flags: &Sending, org: Option<&str>, session: &Session) -> Result<()> {
    let terminal = &session.terminal;
    let client = client_for(flags, &session.client);
    if flags.simulate {
        return show::simulation(&client.simulate(request).await?, terminal);
    }
    // The API key is no part of the command, so that replacing it between two runs does not pay twice.
    let key = match &flags.idempotency_key {
        Some(key) => Key::Given(key.clone()),
        None => Key::Held(key_store::hold(&(client.host(), org, R::ROUTE, request), flags.new)?),
    };
    key.announce(terminal);

    terminal.progress.waiting("sending");
    let reply = match key.earlier_execution(&client).await.with_context(|| key.unknown_outcome())? {
        Some(execution) => Ok(WriteReply::Accepted(Box::new(execution))),
        None => client.send(request, key.as_str()).await,
    };
    match reply {
        Ok(WriteReply::Accepted(execution)) => return follow(*execution, key, flags.wait, &client, terminal).await,
        Ok(WriteReply::Read(read)) => {
            terminal.show(&read, || Text::default().fields([("Result", Some(show::plain(&read.result)))]))?;
        }
        Ok(WriteReply::ConditionNotMet(_)) => bail!(Exit::Unknown("the reply is for another route".into())),
        Err(error) => return Err(explain(error, key, terminal)),
    }
    key.forget(terminal);
    Ok(())
}

/// One try takes only a part of `--timeout`, so that a silent connection leaves time for another.
fn client_for(flags: &Sending, client: &Client) -> Client {
    let share = flags.timeout / 6;
    let hold = if flags.wait { HOLD_BEFORE_POLLING.min(share) } else { HOLD_FOR_OUTCOME.min(share * 3) };
    let client = client.clone().retry_for(Duration::MAX).deadline_in(flags.timeout);
    client.prefer(Prefer::Wait(hold)).allow_silence(share.clamp(*SILENCE.start(), *SILENCE.end()))
}

async fn follow(reply: Execution, mut key: Key, wait: bool, client: &Client, terminal: &Terminal) -> Result<()> {
    let id = reply.execution_id.clone();
    let idempotent_replay = reply.idempotent_replay;
    key.remember(&id, terminal);
    if idempotent_replay == Some(true) && matches!(key, Key::Given(_)) {
        terminal.note("This key was used before. Nothing new was sent: this is the original execution.");
    }

    let mut last_pending = None;
    let followed = if wait {
        let observe = |execution: &Execution| {
            terminal.progress.waiting(&show::progress_line(execution));
            last_pending = Some(execution.clone());
        };
        client.wait(reply, observe).await
    } else {
        client.follow_retries(reply).await
    };
    let execution = match followed {
        Ok(execution) => Execution { idempotent_replay, ..execution },
        Err(error) => {
            if let Some(execution) = &last_pending {
                show::execution(&id, execution, terminal)?;
            }
            let advice = key.how_to_go_on();
            bail!(Exit::Unknown(format!("{}\nExecution {id} may still go through. {advice}", gave_up(&error))));
        }
    };

    // The key is removed only after the outcome is shown, so a kill in between repeats the report and not the payment.
    show::execution(&id, &execution, terminal).with_context(|| key.unknown_outcome())?;
    let verdict = show::judge(&execution, Proof::Status, terminal);
    if is_settled(&execution) {
        key.forget(terminal);
    } else if matches!(classify(&execution, Proof::Status), Outcome::Pending | Outcome::Unconfirmed) {
        terminal.note(&format!("No outcome yet. {}", key.how_to_go_on()));
    }
    verdict
}

fn explain(error: WriteError, key: Key, terminal: &Terminal) -> anyhow::Error {
    if error.cause().has_code("idempotency_conflict") {
        return anyhow!(
            "{error}\nThis key names other work, so nothing new was sent. Look at that execution before you use a \
             new key, which would send a second transaction."
        );
    }
    match error {
        WriteError::NeverLeft(error @ Error::Invalid(_)) => error.into(),
        // A refusal says nothing about what an earlier run sent, so that run's key stays.
        WriteError::Refused(error) if key.is_resumed() => {
            anyhow!("{error}\nAn earlier run may have sent this. {}", key.how_to_go_on())
        }
        WriteError::Refused(error) => {
            key.forget(terminal);
            anyhow!(gave_up(&error))
        }
        WriteError::NeverLeft(error) => {
            Exit::Unknown(format!("{}\nThis run sent nothing. {}", gave_up(&error), key.how_to_go_on())).into()
        }
        WriteError::OutcomeUnknown(error) => {
            Exit::Unknown(format!("{}\n{}", gave_up(&error), key.unknown_outcome())).into()
        }
    }
}

/// A temporary fault is given up on only when `--timeout` runs out.
fn gave_up(error: &Error) -> String {
    if error.is_temporary() { format!("timeout: {error}") } else { error.to_string() }
}

enum Key {
    /// From `--idempotency-key`: the caller keeps it.
    Given(String),
    Held(HeldKey),
}

impl Key {
    fn as_str(&self) -> &str {
        let (Self::Given(key) | Self::Held(HeldKey { key, .. })) = self;
        key
    }

    fn is_resumed(&self) -> bool {
        matches!(self, Self::Held(HeldKey { resumed_from: Some(_), .. }))
    }

    fn announce(&self, terminal: &Terminal) {
        if let Self::Held(HeldKey { key, resumed_from: Some(time), .. }) = self {
            terminal.note(&format!(
                "Resuming the run of {time}, which never showed an outcome (key {key}). Pass --new for new work."
            ));
        }
    }

    /// A server that no longer knows the execution may have lost its journal. It is then offered the same key again.
    async fn earlier_execution(&self, client: &Client) -> Result<Option<Execution>, Error> {
        let Self::Held(HeldKey { execution_id: Some(id), .. }) = self else { return Ok(None) };
        match client.status(id).await {
            Err(error) if error.is_not_found() => Ok(None),
            status => status.map(|execution| Some(Execution { idempotent_replay: Some(true), ..execution })),
        }
    }

    fn remember(&mut self, execution_id: &str, terminal: &Terminal) {
        if let Self::Held(held) = self
            && let Err(error) = held.remember(execution_id)
        {
            terminal.note(&format!("The execution's id could not be kept beside its key: {error}"));
        }
    }

    /// A failure here is no failure of the work, so it leaves the exit code alone.
    fn forget(self, terminal: &Terminal) {
        if let Self::Held(held) = self
            && let Err(error) = held.forget()
        {
            terminal.note(&format!("The key could not be removed, so the same command will need --new: {error}"));
        }
    }

    fn how_to_go_on(&self) -> String {
        format!("Running the same command again picks it up, and never sends it twice (key {}).", self.as_str())
    }

    fn unknown_outcome(&self) -> Exit {
        Exit::Unknown(format!("The outcome is not known. {}", self.how_to_go_on()))
    }
}
