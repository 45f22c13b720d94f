//! Compares the configuration's wallets with those that the journal remembers.

use std::time::Duration;

use sendonce_journal::{ConfiguredWallet, Journal, OrgConflict};

use crate::catalog::Catalog;
use crate::config::Config;
use crate::server::StartError;

const TRY_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct Registration(Vec<ConfiguredWallet>);

impl Registration {
    /// Refuses a configuration that would free idempotency keys. An instance starts while its database is down, and
    /// then gets back the registration that it has yet to [finish](Self::finish).
    pub async fn begin(config: &Config, catalog: &Catalog, journal: &Journal) -> Result<Option<Self>, StartError> {
        let wallets = catalog.lanes().iter().map(|lane| ConfiguredWallet {
            lane: lane.id.clone(),
            name: lane.wallet.clone(),
            org: lane.org.clone(),
            moved_from_org: config.file.wallets.get(&lane.wallet).and_then(|table| table.moved_from_org.clone()),
        });
        let wallets: Vec<_> = wallets.collect();
        match journal.register_wallets(&wallets).await {
            Ok(Ok(())) => Ok(None),
            Ok(Err(conflict)) => Err(config.error(&["wallets", &conflict.wallet, "org"], explain(&conflict)).into()),
            Err(error) if error.is_unavailable() => Ok(Some(Self(wallets))),
            Err(error) => Err(error.into()),
        }
    }

    /// It is too late to refuse to start, but the journal itself admits no work of the wrong organisation.
    pub async fn finish(self, journal: &Journal) {
        loop {
            match journal.register_wallets(&self.0).await {
                Ok(Ok(())) => return,
                Ok(Err(conflict)) => {
                    return tracing::error!(
                        wallet = conflict.wallet,
                        "wallets.{}.org: {}",
                        conflict.wallet,
                        explain(&conflict)
                    );
                }
                // The supervisor logs that the journal is out of reach.
                Err(_) => tokio::time::sleep(TRY_AGAIN_AFTER).await,
            }
        }
    }
}

/// Refuses a reload that would strand work. Only a pause keeps requests from adding work meanwhile. On a shared journal
/// another instance may have the wallet, and stranded work is looked for all the time.
pub(crate) async fn check_removals(
    config: &Config,
    old: &Catalog,
    new: &Catalog,
    journal: &Journal,
) -> Result<(), StartError> {
    for lane in old.lanes().iter().filter(|lane| new.lane(&lane.id).is_none() && !journal.is_shared()) {
        let is_paused = journal.summary(&lane.id).await?.is_some_and(|summary| summary.pause.is_some());
        if !is_paused || journal.count_unsettled(&lane.id).await? > 0 {
            let (wallet, chain) = (&lane.wallet, lane.chain_name());
            let message = format!(
                "this would take {wallet} off {chain}. First let its work end, and run \
                 `sendonce wallet pause {wallet} --chain {chain}`"
            );
            return Err(config.error(&["wallets", wallet], message).into());
        }
    }
    Ok(())
}

fn explain(OrgConflict { remembered_org, .. }: &OrgConflict) -> String {
    format!(
        "this wallet has accepted work for the organisation '{remembered_org}', and under another one the same \
         idempotency keys could be paid again. Set org = '{remembered_org}'. To move the wallet on purpose, add \
         moved_from_org = '{remembered_org}': the keys that were used on it then move with it"
    )
}
