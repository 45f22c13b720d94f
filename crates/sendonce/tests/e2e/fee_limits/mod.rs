//! Caps and fee budgets as hard limits, and fees and gas that fit the chain.

mod budgets;
mod caps;
mod gas;
mod neighbours;
mod prices;
mod tokens;

use sendonce_sandbox::Sandbox;
use sendonce_testkit::{Api, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use crate::faults::stage::Stage;
use crate::permissions::Key;
use crate::rig::AMOUNT;

pub fn cap(asset: impl ToString, amount: &str) -> Value {
    json!({ "chain": "local", "asset": asset.to_string(), "amount": amount })
}

/// A key that may move ten coins a day, and pay this much in fees.
pub async fn budgeted(admin: &Api, budget: &str) -> Key {
    Key::create(admin, json!({ "dailyCaps": [cap("native", "10")], "feeBudgets": [cap("native", budget)] })).await
}

impl Stage<Sandbox> {
    fn count_paid(&self, recipients: usize) -> usize {
        (0..recipients).filter(|index| self.chain.balance(recipient(*index)) == ether(AMOUNT)).count()
    }

    /// What the wallet has lost beyond its payments to that many recipients.
    fn fees_paid(&self, recipients: usize) -> U256 {
        let payments = ether(AMOUNT) * U256::from(self.count_paid(recipients));
        ether("1000") - self.chain.balance(self.wallet.address) - payments
    }

    async fn let_blocks_pass(&self, blocks: u64) {
        let until = self.chain.block_number() + blocks;
        eventually("some blocks", async || self.chain.block_number() >= until).await;
    }
}
