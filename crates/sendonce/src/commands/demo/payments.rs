//! What the demo's clients ask for, and how that compares with the chain.

use std::cmp::Ordering;

use alloy_primitives::keccak256;
use anyhow::{Result, bail};
use sendonce_client::wire::TransferRequest;
use sendonce_client::{Client, Outcome, Proof, WriteReply, classify};
use sendonce_core::Decimal;
use sendonce_sandbox::{Address, B256, ETHER, Sandbox, TOKEN, TOKEN_DECIMALS, U256};
use serde::Serialize;

use crate::commands::playground::{CHAIN, Playground};

pub struct Payment {
    number: usize,
    to: Address,
    token: Option<Address>,
    units: U256,
    decimals: u8,
}

/// What a client ended up believing.
pub struct ClientOutcome {
    payment: Payment,
    pub replayed: bool,
    /// The transaction, if the status is `completed` with a verified receipt.
    pub hash: Option<B256>,
}

impl Payment {
    /// Each has a recipient and an amount of its own. Every other one is in the token.
    pub fn numbered(number: usize) -> Self {
        let token = (number % 2 == 1).then_some(TOKEN);
        let decimals = if token.is_some() { TOKEN_DECIMALS } else { ETHER.ilog10() as u8 };
        let hundredth = U256::from(10u128.pow(u32::from(decimals) - 2));
        let to = Address::from_word(keccak256(format!("recipient {number}")));
        Self { number, to, token, units: hundredth * U256::from(number + 1), decimals }
    }

    pub async fn make(self, client: Client) -> Result<ClientOutcome> {
        let request = TransferRequest {
            network: Some(CHAIN.to_owned().into()),
            recipient_address: self.to.to_string(),
            amount: Decimal::from_units(self.units, self.decimals).to_string().into(),
            token_address: self.token.map(|token| token.to_string()),
            ..Default::default()
        };
        let WriteReply::Accepted(reply) = client.send(&request, &format!("invoice-{}", self.number)).await? else {
            bail!("the reply to a transfer is for another route");
        };
        let replayed = reply.idempotent_replay == Some(true);
        let status = client.wait(*reply, |_| ()).await?;
        let completed = classify(&status, Proof::VerifiedReceipts) == Outcome::Success;
        let hash = status.transaction_hash.filter(|_| completed).and_then(|hash| hash.parse().ok());
        Ok(ClientOutcome { payment: self, replayed, hash })
    }

    fn received(&self, chain: &Sandbox) -> Result<U256> {
        Ok(self.token.map_or(Ok(chain.balance(self.to)), |token| chain.token_balance(token, self.to))?)
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub asked: usize,
    /// The wallet's, in blocks.
    pub transactions: usize,
    /// The wallet's, still waiting for a block.
    pub pooled: usize,
    pub paid_once: usize,
    pub overpaid: usize,
    pub underpaid: usize,
    /// Clients that were not told `completed`, or were shown a transaction that did not succeed.
    pub misreported: usize,
}

impl Tally {
    /// Read from the chain's own state, past the server and the faulty node.
    pub fn of(Playground { chain, wallet, .. }: &Playground, told: &[ClientOutcome]) -> Result<Self> {
        let pooled = chain.pooled().len();
        let transactions = chain.nonce(*wallet).try_into()?;
        let mut tally = Self { asked: told.len(), transactions, pooled, ..Self::default() };
        for ClientOutcome { payment, hash, .. } in told {
            match payment.received(chain)?.cmp(&payment.units) {
                Ordering::Equal => tally.paid_once += 1,
                Ordering::Greater => tally.overpaid += 1,
                Ordering::Less => tally.underpaid += 1,
            }
            let succeeded = hash.and_then(|hash| chain.receipt(hash)).is_some_and(|receipt| receipt.success);
            tally.misreported += usize::from(!succeeded);
        }
        Ok(tally)
    }

    pub fn is_exact(&self) -> bool {
        (self.paid_once, self.transactions, self.pooled, self.misreported) == (self.asked, self.asked, 0, 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_double_payment_and_a_missing_one_are_both_differences() {
        let playground = Playground::new(Duration::from_secs(3_600)).unwrap();
        let told =
            [0, 1, 2].map(|number| ClientOutcome { payment: Payment::numbered(number), replayed: false, hash: None });
        playground.chain.fund(told[0].payment.to, 2 * told[0].payment.units.to::<u128>());
        playground.chain.mint(told[1].payment.to, told[1].payment.units.to());
        let tally = Tally::of(&playground, &told).unwrap();
        assert_eq!((tally.overpaid, tally.paid_once, tally.underpaid, tally.misreported), (1, 1, 1, 3));
        assert!(!tally.is_exact());
    }
}
