//! `audit`.

use anyhow::{Result, bail};
use sendonce_server::Config;
use sendonce_server::audit::{Findings, Report, audit};

use super::serve::ConfigFile;
use crate::exit::Exit;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, count};

#[derive(clap::Args)]
#[command(after_help = "\
It works beside a running server, and needs no wallet's secret.

Exit codes:
  0  Everything agrees
  1  There is a difference, or the audit could not run
  3  No difference was found, but something could not be checked

Examples:
  sendonce audit --config /etc/sendonce/sendonce.toml
  sendonce audit --jq '.differences.listed[]'")]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// First rewrite the look-up tables from the journal. On SQLite, stop the server for this
    #[arg(long)]
    rebuild: bool,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let config = Config::load(&args.file.config)?;
    if args.rebuild {
        terminal.progress.waiting("rebuilding the look-up tables");
        config.rebuild_journal().await?;
        terminal.note("The look-up tables were rebuilt from the journal.");
    }
    let report = audit(&config, |step| terminal.progress.waiting(step)).await?;
    terminal.show(&report, || text(&report))?;
    match (report.differences.count, report.unchecked.count) {
        (0, 0) => Ok(()),
        (0, _) => bail!(Exit::Unknown("the audit found no difference, but could not check everything".into())),
        (differences, _) => bail!("the audit found {}", count(differences, "difference")),
    }
}

fn text(report: &Report) -> Text {
    let counts = [
        ("Wallets", report.wallets),
        ("Executions", report.executions),
        ("  shown by the chain as recorded", report.verified),
        ("  abandoned with nothing sent", report.abandoned),
        ("  resolved on an operator's word", report.resolved),
        ("  with no outcome yet", report.unsettled),
    ];
    let text = Text::default().fields(counts.map(|(name, number)| (name, Some(number.to_string()))));
    let text = match report.recovered {
        0 => text,
        recovered => text.line(format!("{recovered} of them got a lost journal's transaction back by its tag.")),
    };
    let sections = [("Notes", &report.notes), ("Not checked", &report.unchecked), ("Differences", &report.differences)];
    let text = sections.into_iter().filter(|(_, findings)| findings.count > 0).fold(text, section);
    match report.differences.count + report.unchecked.count {
        0 => text.line("").line("No differences: the journal agrees with itself and with the chain."),
        _ => text,
    }
}

fn section(text: Text, (heading, Findings { count, listed }): (&str, &Findings)) -> Text {
    let more = (*count > listed.len()).then(|| format!("and {} more", count - listed.len()));
    listed
        .iter()
        .chain(&more)
        .fold(text.line("").line(format!("{heading}:")), |text, line| text.line(format!("  {line}")))
}
