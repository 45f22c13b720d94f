//! `attention`: all that needs a person.

use anyhow::Result;
use sendonce_client::wire::{Attention, Execution};

use super::{show, wallet};
use crate::session::Session;
use crate::terminal::text::Text;

pub async fn run(Session { client, terminal }: &Session) -> Result<()> {
    let attention = client.attention().await?;
    terminal.show(&attention, || text(&attention))
}

fn text(attention: &Attention) -> Text {
    let lists = [
        ("Uncertain", &attention.uncertain),
        ("Awaiting approval", &attention.awaiting_approval),
        ("Overdue", &attention.overdue),
        ("Waiting", &attention.waiting),
        ("Unpaid", &attention.unpaid),
    ];
    let mut lines: Vec<String> = wallet::troubles(&attention.wallets).collect();
    for (title, list) in lists.into_iter().filter(|(_, list)| !list.executions.is_empty()) {
        lines.push(format!("{title}{}:", if list.cut_short { ", among others" } else { "" }));
        lines.extend(list.executions.iter().map(line));
    }
    if lines.is_empty() {
        lines.push("Nothing needs attention.".into());
    }
    lines.into_iter().fold(Text::default(), Text::line)
}

fn line(execution: &Execution) -> String {
    let parts = [
        execution.action.as_ref().map(show::action),
        execution.reason.clone().or_else(|| execution.waiting_for.as_ref().map(|wait| format!("waits for {wait}"))),
        execution.expires_at.as_ref().map(|time| format!("expires at {time}")),
        execution.next_step.clone(),
    ];
    format!("  {}  {}", execution.execution_id, parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
