//! Sends blockchain transactions at most once, and never guesses their status.

mod commands;
mod exit;
mod jq;
mod key_store;
mod options;
mod secret;
mod session;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    attention, audit, check, decide, demo, dev, execute, init, journal, key, mcp, pay, report, serve, wallet,
};
use crate::options::GlobalOptions;
use crate::session::Session;
use crate::terminal::Terminal;

const AFTER_HELP: &str = "\
Examples:
  sendonce demo
  sendonce ex transfer --chain base --to 0xRECIPIENT --amount 0.1 --wait
  sendonce pay january.csv --chain base --batch payroll-2027-01
  sendonce ex list --state uncertain

Environment:
  SENDONCE_HOST, SENDONCE_API_KEY  The server and the key for it (if neither is set: KH_HOST, KH_API_KEY)
  XDG_STATE_HOME                   Where the keys of unfinished writes are kept
  NO_COLOR                         Turns colour off

Exit codes:
  0  Done, or accepted and not known to have failed
  1  Failed or refused
  2  The command line is wrong, and nothing was sent
  3  The outcome is not known: the same command is safe to run again";

#[derive(Parser)]
#[command(name = "sendonce", version, about, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: GlobalOptions,
}

#[derive(Subcommand)]
enum Command {
    /// See payments survive lost replies, a killed server and a deleted journal, on the built-in chain
    Demo,
    /// Run a server on the built-in chain, with a funded wallet and a test token
    Dev(dev::Args),
    /// Write a configuration, a first admin key and a new keystore, or adopt a wallet that is in use
    Init(init::Args),
    /// Try the configuration, journal, providers, tokens and signers, and say what to fix
    Check(serve::ConfigFile),
    /// Run the service
    Serve(serve::Args),
    /// Send transactions, look them up and decide about them
    #[command(visible_alias = "ex")]
    Execute(Box<execute::Args>),
    /// Pay the rows of a payout sheet, each at most once
    Pay(pay::Args),
    /// Sum what has been paid in each asset, and the fees
    Report(Box<report::Args>),
    /// Show all that needs a person
    Attention,
    #[command(flatten)]
    Decide(decide::Command),
    /// Serve MCP on standard input and output, for a host that starts its tools as programs
    Mcp,
    /// Create, change, rotate and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// List, pause, unpause and empty wallets
    #[command(subcommand)]
    Wallet(wallet::Command),
    /// Check the journal against itself and against the chain
    Audit(audit::Args),
    /// Copy a SQLite journal, also while it is in use
    Backup(journal::Backup),
    /// Move a SQLite journal into PostgreSQL
    Migrate(journal::Migrate),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(sendonce completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let terminal = Terminal::new(&options);
    match run(command, &options, &terminal) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.error(&error);
            exit::code(&error)
        }
    }
}

fn run(command: Command, options: &GlobalOptions, terminal: &Terminal) -> Result<()> {
    let session = || Session::open(options, terminal);
    match command {
        Command::Execute(args) => as_client(execute::run(*args, session()?)),
        Command::Pay(args) => as_client(pay::run(args, &session()?)),
        Command::Decide(command) => as_client(decide::run(command, &session()?)),
        Command::Key(command) => as_client(key::run(command, &session()?)),
        Command::Wallet(command) => as_client(wallet::run(command, &session()?)),
        Command::Report(args) => as_client(report::run(*args, &session()?)),
        Command::Attention => as_client(attention::run(&session()?)),
        Command::Mcp => as_client(mcp::run(&session()?)),
        Command::Demo => as_client(demo::run(terminal)),
        Command::Dev(args) => as_server(dev::run(args, terminal)),
        Command::Init(args) => as_client(init::run(args, terminal)),
        Command::Check(file) => as_client(check::run(file, terminal)),
        Command::Audit(args) => as_client(audit::run(args, terminal)),
        Command::Backup(args) => as_client(journal::backup(args, terminal)),
        Command::Migrate(args) => as_client(journal::migrate(args, terminal)),
        Command::Serve(args) => as_server(serve::run(args)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sendonce", &mut script);
            terminal.write(&script)
        }
    }
}

/// Client commands mostly wait, so one thread serves them and starts faster.
fn as_client(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn as_server(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }
}
