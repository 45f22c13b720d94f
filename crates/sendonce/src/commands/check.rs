//! `check`: tries a configuration before a start or a reload.

use anyhow::{Result, bail};
use sendonce_server::Config;
use sendonce_server::check::{Finding, Grade, check};
use serde_json::json;

use super::serve::ConfigFile;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, count};

pub async fn run(file: ConfigFile, terminal: &Terminal) -> Result<()> {
    terminal.progress.waiting("trying the providers and signers");
    let findings = check(&Config::load(&file.config)?).await?;
    let row = |Finding { grade, subject, detail }: &Finding| {
        [format!("{grade:?}").to_lowercase(), subject.clone(), detail.clone()]
    };
    let table = || Text::default().table(["result", "subject", "detail"], findings.iter().map(row));
    terminal.show(&json!({ "findings": findings }), table)?;
    match findings.iter().filter(|finding| finding.grade == Grade::Fault).count() {
        0 => Ok(()),
        faults => bail!("the check found {}", count(faults, "fault")),
    }
}
