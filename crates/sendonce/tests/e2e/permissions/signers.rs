//! Remote signers that die, stall and misbehave. Both are doubles, written from their published APIs.

use sendonce_testkit::signers::{
    AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, Alteration, KMS_KEY_ID, KMS_REGION, SignerDouble,
    SignerFaults,
};
use sendonce_testkit::{Anvil, U256, Wallet, ether, eventually, recipient};

use super::*;
use crate::rig::{AMOUNT, assert_balances};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kms,
    Web3Signer,
}

impl Kind {
    /// A double that holds the wallet's key, and the setting of a wallet that uses it.
    pub async fn start(self, wallet: &Wallet) -> (SignerDouble, String) {
        let signer = match self {
            Self::Kms => SignerDouble::kms(&wallet.private_key).await.unwrap(),
            Self::Web3Signer => SignerDouble::web3signer(&wallet.private_key, CHAIN_ID).await.unwrap(),
        };
        let (url, address) = (signer.url(), wallet.address);
        let setting = match self {
            Self::Kms => format!(
                "aws_kms = {{ key_id = '{KMS_KEY_ID}', region = '{KMS_REGION}', address = '{address}', endpoint = '{url}' }}"
            ),
            Self::Web3Signer => format!("web3signer = {{ url = '{url}', address = '{address}' }}"),
        };
        (signer, setting)
    }
}

pub fn with_aws_credentials(server: ServerBuilder) -> ServerBuilder {
    server
        .env("AWS_ACCESS_KEY_ID", AWS_ACCESS_KEY_ID)
        .env("AWS_SECRET_ACCESS_KEY", AWS_SECRET_ACCESS_KEY)
        .env("AWS_SESSION_TOKEN", AWS_SESSION_TOKEN)
}

async fn start(kind: Kind) -> (Rig, SignerDouble) {
    let node = Anvil::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
    let (signer, setting) = kind.start(&wallet).await;
    let server = with_aws_credentials(server_with_wallet(proxy.url(), &setting)).start().await;
    (Rig { server, proxy, node, wallet }, signer)
}

async fn a_kill_during_signing_and_a_new_signature_each_time_pay_once(kind: Kind) {
    let (rig, signer) = start(kind).await;
    let randomised = SignerFaults { randomised: true, ..Default::default() };
    signer.set(SignerFaults { hold: true, ..randomised });
    let signing = rig.pay(0).await;
    eventually("the signer has signed", async || signer.calls() > 0).await;
    assert_eq!(rig.server.status(&signing).await["state"], "submission_prepared", "the slot is committed first");
    rig.server.kill();
    signer.set(randomised);

    // Signed again, and killed again once the node has those bytes.
    rig.proxy.on_send(|_| Action::ForwardThenHold);
    rig.server.restart().await;
    eventually("the node has it", async || rig.proxy.held() > 0).await;
    rig.server.kill();
    rig.proxy.heal();
    rig.server.restart().await;
    rig.server.wait_for_state(&signing, "confirmed").await;
    rig.server.wait_for_state(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 2);
}

async fn only_the_transaction_that_was_asked_for_is_sent(kind: Kind) {
    let (rig, signer) = start(kind).await;
    let (honest, high_s) = (SignerFaults::default(), SignerFaults { high_s: true, ..Default::default() });
    let alterations = [Alteration::Recipient, Alteration::Value, Alteration::Nonce, Alteration::ChainId];
    let mut faults = alterations.map(|altered| SignerFaults { altered: Some(altered), ..honest }).to_vec();
    faults.push(SignerFaults { wrong_key: true, ..honest });
    faults.extend((kind == Kind::Web3Signer).then_some(high_s));

    signer.set(faults[0]);
    let id = rig.pay(0).await;
    for fault in faults {
        signer.set(fault);
        // One call may be from before the change. The third shows that the reply to the second was judged.
        let calls = signer.calls();
        eventually("it is asked again", async || signer.calls() >= calls + 3).await;
        let status = rig.server.status(&id).await;
        assert!(status["waitingFor"].as_str().unwrap().contains("discarded"), "{fault:?}: {status}");
        assert_eq!(rig.proxy.raw_transactions(), [""; 0], "{fault:?}");
    }
    // KMS gives a high `s` half of the time, so it is lowered.
    signer.set(if kind == Kind::Kms { high_s } else { honest });
    rig.server.wait_for_state(&id, "confirmed").await;
    rig.assert_paid_once(0..1).await;
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 1);
}

#[tokio::test]
async fn kms_through_kills() {
    a_kill_during_signing_and_a_new_signature_each_time_pay_once(Kind::Kms).await;
}

#[tokio::test]
async fn web3signer_through_kills() {
    a_kill_during_signing_and_a_new_signature_each_time_pay_once(Kind::Web3Signer).await;
}

#[tokio::test]
async fn kms_with_false_signatures() {
    only_the_transaction_that_was_asked_for_is_sent(Kind::Kms).await;
}

#[tokio::test]
async fn web3signer_with_false_signatures() {
    only_the_transaction_that_was_asked_for_is_sent(Kind::Web3Signer).await;
}

#[tokio::test]
async fn a_dead_or_stalled_signer_delays_only_its_own_lane() {
    let node = Anvil::start().await;
    let (dead, dead_setting) = Kind::Kms.start(&node.funded_wallet().await).await;
    let (stalled, stalled_setting) = Kind::Web3Signer.start(&node.funded_wallet().await).await;
    dead.set(SignerFaults { down: true, ..Default::default() });
    stalled.set(SignerFaults { hold: true, ..Default::default() });
    let server = with_aws_credentials(server()).evm(node.url(), &node.funded_wallet().await);
    let server =
        server.config(&format!("wallets.dead.{dead_setting}\nwallets.stalled.{stalled_setting}")).start().await;
    let pay = async |index: usize, wallet: &str| {
        let body = with(&server.transfer_body(recipient(index), AMOUNT), json!({ "wallet": wallet }));
        server.write_until_accepted(TRANSFER, wallet, &body).await
    };

    let delayed = [pay(0, "dead").await, pay(1, "stalled").await];
    eventually("both are asked", async || dead.calls() > 0 && stalled.calls() > 0).await;
    server.wait_for_state(&pay(2, "main").await, "confirmed").await;
    server.wait_for(&delayed[0], |status| status["waitingFor"].to_string().contains("signer is unavailable")).await;
    assert_balances(&node, 0..2, U256::ZERO).await;

    for (signer, id) in [dead, stalled].iter().zip(delayed) {
        signer.set(SignerFaults::default());
        server.wait_for_state(&id, "confirmed").await;
    }
    assert_balances(&node, 0..3, ether(AMOUNT)).await;
}
