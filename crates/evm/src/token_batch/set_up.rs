//! What a wallet still needs before it can send batches of a token.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, sol};
use sendonce_chain::Problem;
use sendonce_chain::rpc::Call;
use sendonce_core::Action;
use sendonce_core::intent::{Route, TokenMovement};
use sendonce_core::tags::Tag;
use sendonce_core::token_batch::{AMOUNT_BITS, MAX_ROW_UNITS};

use super::{ADDRESS, CONSTRUCTOR_BYTES, CREATION_CODE, DEPLOYER, Payment, SALT, gas_used, pay_data};
use crate::Network;
use crate::node::decode_at;
use crate::request::{TokenFacts, Trial, number_at};

sol! {
    function allowance(address owner, address spender);
    function approve(address spender, uint256 value);
}

impl Network {
    /// See [`sendonce_chain::Chain::next_batch_set_up`]. Every provider that answers has to show the contract's code.
    pub(crate) async fn next_batch_set_up(&self, wallet: Address, token: Address) -> Result<Option<Action>, Problem> {
        let allowance = Trial::view(token, allowanceCall { owner: wallet, spender: *ADDRESS }.abi_encode());
        let least = Payment { recipient: DEPLOYER, amount: U256::ONE, tag: Tag(0), gas: MAX_ROW_UNITS };
        let batch = Trial::view(*ADDRESS, pay_data(token, &[least])).by(wallet);
        let calls = [Call::new("eth_getCode", (*ADDRESS, "latest")), allowance.call(), batch.call()];
        let answers = self.providers.all(&calls).await;
        let read = |index| -> Vec<Bytes> {
            answers.iter().filter_map(|(_, replies)| decode_at(replies, index).ok()).collect()
        };
        let (codes, allowances, batches) = (read(0), read(1), read(2));
        let has_paid = |answer: &Bytes| matches!(gas_used(answer)[..], [Some(_)]);
        let is_ours = |code: &Bytes| Some(&code[..]) == CREATION_CODE.get(CONSTRUCTOR_BYTES..);
        // Some tokens store the largest allowance as the largest amount of a row.
        let is_ample = |word: &Bytes| number_at(word, 0).is_some_and(|allowed| allowed.bit_len() >= AMOUNT_BITS);
        match () {
            () if codes.is_empty() => Err(Problem::Unavailable("no provider has answered".into())),
            () if codes.iter().all(|code| code.is_empty()) => self.deployment().await.map(Some),
            () if codes.iter().any(|code| !code.is_empty() && !is_ours(code)) => {
                Err(Problem::invalid("batch", format!("{} holds other code than the batch contract's", *ADDRESS)))
            }
            () if !codes.iter().all(is_ours) || allowances.is_empty() => {
                Err(Problem::Unavailable("the providers do not all show the batch contract".into()))
            }
            () if allowances.iter().all(is_ample) => match batches.iter().all(has_paid) {
                _ if batches.is_empty() => Err(Problem::Unavailable("no provider has simulated a batch".into())),
                true => Ok(None),
                false => Err(Problem::invalid("batch", "the token refuses a transfer by the batch contract")),
            },
            () if allowances.iter().any(is_ample) => {
                Err(Problem::Unavailable("the providers do not all show the allowance".into()))
            }
            () => self.grant(token).await.map(Some),
        }
    }

    async fn deployment(&self) -> Result<Action, Problem> {
        self.contracts.require_code(&[("batch".into(), DEPLOYER)]).await?;
        let data = [SALT.as_slice(), &CREATION_CODE].concat().into();
        Ok(Action { route: Route::ContractCall, to: format!("{DEPLOYER:#x}"), data, ..Action::default() })
    }

    async fn grant(&self, token: Address) -> Result<Action, Problem> {
        let TokenFacts { decimals, symbol, .. } = self.contracts.token("batch", token).await?;
        let (recipient, amount) = (format!("{:#x}", *ADDRESS), U256::MAX);
        Ok(Action {
            route: Route::ContractCall,
            to: format!("{token:#x}"),
            data: approveCall { spender: *ADDRESS, value: amount }.abi_encode().into(),
            token: Some(Box::new(TokenMovement {
                address: None,
                recipient,
                amount,
                from_wallet: false,
                decimals,
                symbol,
            })),
            function: Some(approveCall::SIGNATURE.into()),
            ..Action::default()
        })
    }
}
