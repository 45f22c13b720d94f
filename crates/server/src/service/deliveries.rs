//! Tells of a lane's notices: by webhook, in the log and in the metrics.

use sendonce_client::wire::WalletEvent;
use sendonce_core::step::{Event, Notice};
use sendonce_journal::Delivery;
use serde_json::{Value, json};

use super::Service;
use super::wallets::wallet_next_step;
use crate::catalog::LaneSetup;
use crate::clock::{self, now};

impl Service {
    pub(crate) fn deliveries(&self, lane: &LaneSetup, notices: &[Notice]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for notice in notices {
            let (Notice::Execution(event, _) | Notice::Wallet(event, _)) = notice;
            let data = || match notice {
                Notice::Execution(_, status) => json!(self.present(status)),
                Notice::Wallet(_, detail) => json!(WalletEvent {
                    wallet: lane.wallet.clone(),
                    chain: lane.chain_name().into(),
                    address: lane.chain.display_address(&lane.id.address),
                    detail: detail.clone(),
                    next_step: wallet_next_step(*event, &lane.wallet),
                }),
            };
            deliveries.extend(self.deliveries_of(&lane.org, *event, data));
        }
        deliveries
    }

    /// For notices that have been committed.
    pub(crate) fn announce(&self, lane: &LaneSetup, notices: &[Notice]) {
        self.metrics.count(&lane.id, notices);
        let (wallet, chain) = (lane.wallet.as_str(), lane.chain_name());
        for notice in notices {
            match notice {
                Notice::Execution(event, status) => {
                    let execution = tracing::field::display(status.intent.id);
                    let reason = status.reason.map(|reason| reason.as_str());
                    match event {
                        Event::Completed | Event::Final => tracing::debug!(wallet, chain, execution, "{event}"),
                        Event::Failed => tracing::info!(wallet, chain, execution, reason, "{event}"),
                        _ => tracing::warn!(wallet, chain, execution, reason, "{event}"),
                    }
                }
                Notice::Wallet(event, detail) => {
                    tracing::warn!(wallet, chain, detail, next_step = wallet_next_step(*event, wallet), "{event}");
                }
            }
        }
    }

    /// One for each of the organisation's endpoints that wants the event.
    pub(super) fn deliveries_of(&self, org: &str, event: Event, data: impl Fn() -> Value) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for endpoint in self.webhooks.endpoints().iter().filter(|endpoint| endpoint.org == org && endpoint.wants(event))
        {
            let body = json!({ "type": event, "timestamp": clock::show(now()), "data": data() }).to_string();
            let id = format!("msg_{}", uuid::Uuid::now_v7().simple());
            deliveries.push(Delivery { id, endpoint: endpoint.name.clone(), body });
        }
        deliveries
    }
}
