//! Writes the webhooks that tell of a lane's notices.

use sendonce_core::step::Notice;
use sendonce_journal::Delivery;
use serde_json::json;

use super::Service;
use super::wallets::wallet_next_step;
use crate::catalog::LaneSetup;
use crate::clock::{self, now};

impl Service {
    pub(crate) fn deliveries(&self, lane: &LaneSetup, notices: &[Notice]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for endpoint in self.webhooks.endpoints().iter().filter(|endpoint| endpoint.org == lane.org) {
            for notice in notices {
                let (Notice::Execution(event, _) | Notice::Wallet(event, _)) = notice;
                if !endpoint.wants(*event) {
                    continue;
                }
                let data = match notice {
                    Notice::Execution(_, status) => json!(self.present(status)),
                    Notice::Wallet(_, detail) => json!({
                        "wallet": lane.wallet,
                        "chain": lane.chain_name(),
                        "address": lane.chain.display_address(&lane.id.address),
                        "detail": detail,
                        "nextStep": wallet_next_step(*event, &lane.wallet),
                    }),
                };
                let body = json!({ "type": event, "timestamp": clock::show(now()), "data": data }).to_string();
                let id = format!("msg_{}", uuid::Uuid::now_v7().simple());
                deliveries.push(Delivery { id, endpoint: endpoint.name.clone(), body });
            }
        }
        deliveries
    }
}
