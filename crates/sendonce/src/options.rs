//! The options and environment variables that all commands share.

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The server [default: $SENDONCE_HOST, else http://127.0.0.1:8420]
    #[arg(short = 'H', long, global = true, value_name = "URL")]
    pub host: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print JSON through a jq filter
    #[arg(long, global = true, value_name = "FILTER", value_parser = crate::jq::checked)]
    pub jq: Option<String>,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Print no colours
    #[arg(long, global = true)]
    pub no_color: bool,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
