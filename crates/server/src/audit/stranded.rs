//! Finds work that has no outcome and that no configured wallet serves.

use std::collections::BTreeMap;

use sendonce_core::{ExecutionId, LaneId, State};
use sendonce_journal::{Journal, Record};

use super::Report;
use crate::config::Config;
use crate::server::StartError;
use crate::service::{STRANDED_NEXT_STEP, lanes_of_live_instances};

/// The executions with no outcome, by lane.
#[derive(Default)]
pub(super) struct Unsettled(BTreeMap<LaneId, Vec<UnsettledExecution>>);

struct UnsettledExecution {
    id: ExecutionId,
    state: State,
    wallet: String,
}

impl Unsettled {
    pub fn note(&mut self, record: &Record) {
        let (intent, ledger) = (&record.intent, record.ledger());
        let Some(state) = ledger.execution(intent.id).map(|execution| ledger.state(execution)) else { return };
        if State::UNSETTLED.contains(&state) {
            let execution = UnsettledExecution { id: intent.id, state, wallet: intent.wallet.clone() };
            self.0.entry(intent.lane.clone()).or_default().push(execution);
        }
    }

    /// Where a wallet's secret is not at hand, its address is the one that a server last ran under its name.
    pub async fn check(self, config: &Config, journal: &Journal, report: &mut Report) -> Result<(), StartError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (catalog, configured) = (config.catalog(false)?, config.readable_lanes()?);
        let (known, served_elsewhere) = (journal.wallets().await?, lanes_of_live_instances(journal).await?);
        for (lane, executions) in self.0 {
            let known = known.iter().find(|known| known.lane == lane);
            let last_name = known.and_then(|known| known.name.as_ref()).or(executions.last().map(|last| &last.wallet));
            let chain = catalog.chain(&lane.chain);
            let serves = |(name, lanes): (&&str, &Option<Vec<LaneId>>)| match lanes {
                Some(lanes) => lanes.contains(&lane),
                None => {
                    last_name.is_some_and(|last| last == name)
                        && !known.is_some_and(|known| known.replaced)
                        && chain.is_some_and(|chain| config.lists_chain(name, &chain.info().listing.id))
                }
            };
            if served_elsewhere.contains(&lane) || configured.iter().any(serves) {
                continue;
            }
            let address = chain.map_or(lane.address.clone(), |chain| chain.display_address(&lane.address));
            let chain = chain.map_or(&lane.chain, |chain| &chain.info().listing.id);
            for UnsettledExecution { id, state, wallet } in executions {
                report.differences.add(format!(
                    "execution {id} of {wallet} is {state}, but no configured wallet has the address {address} on \
                     chain {chain}"
                ));
            }
            report.notes.add(format!("{address} on chain {chain} has stranded work. {STRANDED_NEXT_STEP}"));
        }
        Ok(())
    }
}
