//! One method that fails or hangs holds up nothing that does not need it.

use sendonce_sandbox::TOKEN;
use sendonce_testkit::Call;

use super::*;

/// The selector of `balanceOf`.
const BALANCE_OF: &str = "0x70a08231";

#[derive(Clone, Copy)]
enum Trouble {
    Fails,
    /// So does any batch that it is in.
    Hangs,
}

impl Trouble {
    fn befalls(self, proxy: &Proxy, is_hit: fn(&Call) -> bool) {
        proxy.set_rule(move |call| match self {
            _ if !is_hit(call) => Action::Forward,
            Self::Fails => Action::Answer(Answer::Error(-32_603, "internal error".into())),
            Self::Hangs => Action::ForwardThenHold,
        });
    }
}

/// Runs the scenario for each kind of trouble, side by side.
async fn in_each_trouble(scenario: impl AsyncFn(&Rig, &Proxy, Trouble)) {
    join_all([Trouble::Fails, Trouble::Hangs].map(async |trouble| {
        let chain = development_chain();
        let (proxy, wallet) = (Proxy::start(&chain.url()).await, funded_wallet(&chain));
        chain.mint(wallet.address, 1_000_000_000);
        let rig = Rig { server: server().evm(proxy.url(), &wallet).start().await, chain };
        scenario(&rig, &proxy, trouble).await;
    }))
    .await;
}

#[tokio::test]
async fn trouble_with_receipts_holds_up_no_sending() {
    in_each_trouble(async |rig, proxy, trouble| {
        trouble.befalls(proxy, |call| call.method.contains("Receipt"));
        for index in 0..3 {
            rig.pay(index..index + 1).await;
            let mined = eventually("the payment", async || !rig.chain.balance(recipient(index)).is_zero());
            rig.within_deadline("sending", mined).await;
            let is_asked = async || proxy.counts().keys().any(|method| method.contains("Receipt"));
            eventually("a call for a receipt", is_asked).await;
        }
        proxy.heal();
        rig.finish(3).await;
    })
    .await;
}

#[tokio::test]
async fn trouble_with_fees_holds_up_no_report() {
    in_each_trouble(async |rig, proxy, trouble| {
        rig.pay_held(1).await;
        trouble.befalls(proxy, |call| {
            matches!(call.method.as_str(), "eth_feeHistory" | "eth_maxPriorityFeePerGas" | "eth_gasPrice")
        });
        rig.chain.hold(false);
        rig.finish(1).await;
    })
    .await;
}

#[tokio::test]
async fn trouble_with_a_tokens_balance_holds_up_no_coin_payment() {
    const HOLDER: usize = 9;
    in_each_trouble(async |rig, proxy, trouble| {
        // The server has a reason to read the token's balance for as long as this is unmined.
        rig.chain.hold(true);
        let body = with(&rig.server.transfer_body(recipient(HOLDER), "1"), json!({ "tokenAddress": TOKEN }));
        let token_payment = rig.server.write_until_accepted(TRANSFER, "token", &body).await;
        rig.server.wait_for_state(&token_payment, "sent_unmined").await;
        trouble.befalls(proxy, |call| call.method == "eth_call" && call.params.to_string().contains(BALANCE_OF));

        let ids = rig.pay(0..1).await;
        rig.within_deadline("sending", eventually("both in the pool", async || rig.chain.pooled().len() == 2)).await;
        rig.chain.hold(false);
        rig.within_deadline("completion", rig.server.wait_for_state(&ids[0], "confirmed")).await;
        assert_eq!(rig.chain.balance(recipient(0)), ether(AMOUNT));
        assert_eq!(rig.chain.token_balance(TOKEN, recipient(HOLDER)), Ok(U256::from(1_000_000)));
    })
    .await;
}
