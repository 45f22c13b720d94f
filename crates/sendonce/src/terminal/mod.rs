//! Everything that the client commands print or ask. Results go to standard output and the rest to standard error,
//! and no text reaches either with its control characters.

mod progress;

pub mod text;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use clap::builder::styling::{AnsiColor, Style};
use sendonce_client::{harmless, harmless_json};
use serde::Serialize;

use self::progress::Progress;
use self::text::Text;
use crate::exit::Exit;
use crate::jq;
use crate::options::{GlobalOptions, variable};

#[derive(Clone)]
pub struct Terminal {
    pub progress: Progress,
    json: bool,
    jq: Option<String>,
    yes: bool,
    color: bool,
}

impl Terminal {
    pub fn new(options: &GlobalOptions) -> Self {
        Self {
            progress: Progress::default(),
            json: options.json || options.jq.is_some(),
            jq: options.jq.clone(),
            yes: options.yes,
            color: !options.no_color && variable("NO_COLOR").is_none() && variable("TERM").as_deref() != Some("dumb"),
        }
    }

    pub fn says_yes(&self) -> bool {
        self.yes
    }

    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Prints a result: `value` with `--json` or `--jq`, else `text`.
    pub fn show(&self, value: &impl Serialize, text: impl FnOnce() -> Text) -> Result<()> {
        if self.json { self.json(&serde_json::to_string_pretty(value)?) } else { self.text(&text()) }
    }

    /// Prints one JSON document, through the `--jq` filter if there is one.
    pub fn json(&self, json: &str) -> Result<()> {
        let documents = match &self.jq {
            Some(filter) => jq::apply(filter, json)?,
            None => vec![json.to_owned()],
        };
        documents.iter().try_for_each(|document| self.write(format!("{}\n", harmless_json(document)).as_bytes()))
    }

    fn text(&self, text: &Text) -> Result<()> {
        self.write(text.render(self.color && io::stdout().is_terminal()).as_bytes())
    }

    /// Prints bytes that are known to be harmless.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.progress.clear();
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes)?;
        Ok(stdout.flush()?)
    }

    /// Prints what is about to be done. With `--json` it goes to standard error, to keep the output one document.
    pub fn preview(&self, text: &Text) -> Result<()> {
        if !self.json {
            return self.text(text);
        }
        self.to_stderr(&text.render(false));
        Ok(())
    }

    pub fn note(&self, note: &str) {
        self.to_stderr(&format!("{}\n", harmless(note)));
    }

    /// An error's later lines are indented, so that text from elsewhere cannot pass for a message of ours.
    pub fn error(&self, error: &anyhow::Error) {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return;
        }
        let style = if self.color && io::stderr().is_terminal() { AnsiColor::Red.on_default() } else { Style::new() };
        let lines: Vec<String> = format!("{error:#}").lines().map(harmless).collect();
        self.to_stderr(&format!("{style}error:{style:#} {}\n", lines.join("\n  ")));
    }

    /// Goes on only with `--yes`, or a yes typed at a terminal.
    pub fn confirm(&self, question: &str) -> Result<()> {
        if !self.ask(question)? {
            bail!("stopped, as the answer was not yes");
        }
        Ok(())
    }

    /// As [`Self::confirm`], but goes on where there is no terminal to ask on.
    pub fn confirm_if_attended(&self, question: &str) -> Result<()> {
        if io::stdin().is_terminal() { self.confirm(question) } else { Ok(()) }
    }

    /// `--yes` answers yes. With neither that nor a terminal, there is no answer, which is an error.
    pub fn ask(&self, question: &str) -> Result<bool> {
        if self.yes {
            return Ok(true);
        }
        if !io::stdin().is_terminal() {
            bail!(Exit::Usage(format!("{question} There is no terminal to ask on: pass --yes to go ahead")));
        }
        self.to_stderr(&format!("{} [y/N] ", harmless(question)));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    fn to_stderr(&self, text: &str) {
        self.progress.clear();
        // There is nowhere left to report a failure to.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
