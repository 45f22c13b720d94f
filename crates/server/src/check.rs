//! Tries a configuration's journal, providers, tokens and signers. It changes nothing, and sends nothing.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use secrecy::ExposeSecret;
use sendonce_chain::Chain;
use sendonce_chain::rpc::Provider;
use sendonce_core::rules::SlotKind;
use serde::Serialize;
use tokio::time::timeout;

use crate::catalog::{Catalog, LaneSetup};
use crate::config::{CheckedToken, Config};
use crate::server::StartError;
use crate::service::{ADMIN_KEY_VARIABLE, Keyring};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// The server works, but less safely or less conveniently than it could.
    Warning,
    Fault,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub grade: Grade,
    pub subject: String,
    pub detail: String,
}

impl Finding {
    fn new(grade: Grade, subject: impl Into<String>, detail: impl ToString) -> Self {
        Self { grade, subject: subject.into(), detail: detail.to_string() }
    }
}

/// An error is a fault that keeps the rest from being tried.
pub async fn check(config: &Config) -> Result<Vec<Finding>, StartError> {
    config.fixed()?;
    let catalog = config.parts()?.catalog;
    Keyring::new(config.variable(ADMIN_KEY_VARIABLE)).map_err(StartError::AdminKey)?;

    let mut findings = vec![journal(config).await?];
    let of_chains = catalog
        .chains()
        .iter()
        .flat_map(|chain| chain.providers().list().iter().map(|each| provider(chain.as_ref(), each)));
    findings.extend(join_all(of_chains).await);
    findings.extend(config.compare_tokens(&catalog).await.into_iter().map(|checked| match checked {
        Ok(CheckedToken { chain, name, doubt }) => {
            let grade = if doubt.is_some() { Grade::Warning } else { Grade::Ok };
            Finding::new(grade, format!("token {name} on {chain}"), doubt.as_deref().unwrap_or("the chain shows it"))
        }
        Err(error) => Finding::new(Grade::Fault, "token", error),
    }));
    findings.extend(join_all(catalog.lanes().iter().map(|lane| wallet(&catalog, lane))).await.into_iter().flatten());
    Ok(findings)
}

async fn journal(config: &Config) -> Result<Finding, StartError> {
    let database = config.database()?;
    let (grade, detail) = match sendonce_journal::Journal::exists(database.expose_secret(), config.folder()).await {
        Ok(true) => (Grade::Ok, "it opens".into()),
        Ok(false) => (Grade::Warning, "there is none yet, so `serve` will create it".into()),
        Err(error) => (Grade::Fault, error.to_string()),
    };
    Ok(Finding::new(grade, "journal", detail))
}

async fn provider(chain: &dyn Chain, provider: &Provider) -> Finding {
    let subject = format!("provider {} of {}", provider.name(), chain.info().listing.id);
    let why = match timeout(ANSWER_WITHIN, chain.follower().head_of(provider)).await {
        Ok(Ok(head)) => return Finding::new(Grade::Ok, subject, format!("it is at block {}", head.height)),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer in time".into(),
    };
    Finding::new(Grade::Fault, subject, format!("{why}. Check its URL in `rpc`, and that it serves this chain"))
}

/// Refuses a reload that leaves a chain with no working provider. One that has none now holds up no other change.
pub(crate) async fn check_providers(config: &Config, old: &Catalog, new: &Catalog) -> Result<(), StartError> {
    for chain in new.chains() {
        let Some(fault) = fault_of_all_providers(chain.as_ref()).await else { continue };
        match old.chain(&chain.info().identity) {
            Some(before) if fault_of_all_providers(before.as_ref()).await.is_some() => {}
            _ => return Err(config.error(&["chains", &chain.info().listing.id, "rpc"], fault).into()),
        }
    }
    Ok(())
}

/// One of their faults, unless some provider works.
async fn fault_of_all_providers(chain: &dyn Chain) -> Option<String> {
    let mut tries: FuturesUnordered<_> = chain.providers().list().iter().map(|each| provider(chain, each)).collect();
    let mut fault = None;
    while let Some(Finding { grade, subject, detail }) = tries.next().await {
        if grade == Grade::Ok {
            return None;
        }
        fault = Some(format!("{subject}: {detail}"));
    }
    fault
}

async fn wallet(catalog: &Catalog, lane: &LaneSetup) -> Vec<Finding> {
    let finding =
        |grade, detail: &str| Finding::new(grade, format!("wallet {} on {}", lane.wallet, lane.chain_name()), detail);
    let Some(signer) = &lane.signer else {
        return vec![finding(Grade::Warning, "this instance lacks its key, so another has to run it")];
    };
    let mut findings = vec![match timeout(ANSWER_WITHIN, signer.try_signer()).await {
        Ok(Ok(())) => finding(Grade::Ok, &format!("it sends from {}", lane.chain.display_address(&lane.id.address))),
        Ok(Err(why)) => finding(Grade::Fault, &why),
        Err(_) => finding(Grade::Fault, "its signer gave no answer in time"),
    }];
    if matches!(lane.rules.slots, SlotKind::Sequence) && lane.rules.tagging.is_none() {
        let advice = "its payments cannot be recognised after a lost journal. Set tag_secret_env, and keep that secret";
        findings.push(finding(Grade::Warning, advice));
    }
    let beside: Vec<_> = catalog.lanes().iter().filter(|other| other.is_beside(lane)).collect();
    let is_first = beside.first().is_some_and(|other| other.wallet > lane.wallet);
    if is_first && !lane.is_default && !beside.iter().any(|other| other.is_default) {
        let advice = "other wallets serve this chain too, so each request has to name one. Set default = true on one";
        findings.push(finding(Grade::Warning, advice));
    }
    findings
}
