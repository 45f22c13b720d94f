//! A deployment has the guarantee of any other write. It is judged by the chain's code, coin and nonces.

use sendonce_testkit::{Action, Address, Artifact, Contract, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use crate::audit::audit;
use crate::permissions::{Key, assert_refused_by};
use crate::rig::{Rig, lose_the_journal, with};

const DEPLOY: &str = "/api/execute/deploy";

pub fn counter() -> Value {
    json!({ "network": "local", "bytecode": Artifact::compiled("Counter").bytecode })
}

fn endowed(owner: Address) -> Value {
    let Artifact { abi, bytecode } = Artifact::compiled("Endowed");
    json!({ "network": "local", "bytecode": bytecode, "abi": abi, "constructorArgs": [owner], "value": "0.5" })
}

async fn assert_deployed_once(rig: &Rig, status: &Value) {
    let address = rig.wallet.address.create(0);
    assert_eq!(status["contractAddress"], address.to_string(), "{status}");
    assert_eq!((&status["result"]["contractAddress"], &status["type"]), (&status["contractAddress"], &json!("deploy")));
    let contract = Contract { address, abi: Artifact::compiled("Endowed").abi };
    assert_eq!(rig.node.call(&contract, "owner", &[]).await[0].as_address(), Some(recipient(0)));
    assert_eq!((rig.node.balance(address).await, rig.node.nonce(rig.wallet.address).await), (ether("0.5"), 1));
}

#[tokio::test]
async fn it_is_deployed_once_through_a_kill_and_a_lost_journal() {
    let rig = Rig::start().await;
    let body = endowed(recipient(0));
    rig.proxy.on_send(|_| Action::ForwardThenHold);
    let id = rig.server.write_until_accepted(DEPLOY, "vault", &body).await;
    eventually("the node has it", async || rig.proxy.held() > 0).await;
    rig.server.kill();
    rig.proxy.heal();
    rig.server.restart().await;
    assert_eq!(rig.server.write_until_accepted(DEPLOY, "vault", &body).await, id);
    assert_deployed_once(&rig, &rig.server.wait_for_state(&id, "confirmed").await).await;
    rig.server.write(DEPLOY, "vault", &endowed(recipient(1))).await.expect_status(409);
    audit(&rig.server, 0).await;

    lose_the_journal(&rig.server, "main").await;
    let id = rig.server.write_until_accepted(DEPLOY, "vault", &body).await;
    assert_deployed_once(&rig, &rig.server.wait_for_state(&id, "confirmed").await).await;
}

#[tokio::test]
async fn the_command_line_takes_a_compilers_artifact() {
    let rig = Rig::start().await;
    let Artifact { abi, bytecode } = Artifact::compiled("Endowed");
    let artifact = json!({ "abi": abi, "bytecode": { "object": bytecode } });
    std::fs::write(rig.server.folder().join("Endowed.json"), artifact.to_string()).unwrap();
    let arguments = json!([recipient(0)]).to_string();
    let flags = ["--artifact", "Endowed.json", "--args", &arguments, "--value", "0.5", "--wait", "--json"];
    let output = rig.server.cli(&[&["ex", "deploy", "--chain", "local"], &flags[..]].concat()).await;
    assert_deployed_once(&rig, &output.success().json()).await;
}

#[tokio::test]
async fn a_provider_that_names_another_address_is_not_believed() {
    let rig = Rig::start().await;
    rig.proxy.on_method("eth_getTransactionReceipt", |_| {
        Action::rewrite(|receipt| match receipt.is_object() {
            true => with(&receipt, json!({ "contractAddress": recipient(9) })),
            false => receipt,
        })
    });
    let id = rig.server.write_until_accepted(DEPLOY, "counter", &counter()).await;
    let status =
        rig.server.wait_for(&id, |status| status["state"] == "uncertain" || status["status"] == "completed").await;
    let truth = json!(rig.wallet.address.create(0).to_string());
    assert!(status["reason"] == "effect_not_observed" || status["contractAddress"] == truth, "{status}");
}

#[tokio::test]
async fn a_capped_key_needs_leave_and_its_cap_covers_the_coin() {
    let rig = Rig::start().await;
    let caps = json!([{ "chain": "local", "asset": "native", "amount": "0.7" }]);
    let agent = Key::create(&rig.server, json!({ "dailyCaps": caps })).await;
    assert_refused_by(agent.write(DEPLOY, "first", &counter()).await, "allow_deploy");
    rig.server.cli(&["key", "update", &agent.id, "--allow-deploy"]).await.success();
    let id = agent.write_until_accepted(DEPLOY, "first", &endowed(recipient(0))).await;
    let status = agent.wait_for_state(&id, "confirmed").await;
    assert_refused_by(agent.write(DEPLOY, "second", &endowed(recipient(0))).await, "daily_cap");
    assert_deployed_once(&rig, &status).await;
}

#[tokio::test]
async fn a_deployment_that_cannot_work_names_its_field_and_sends_nothing() {
    let rig = Rig::start().await;
    let good = endowed(recipient(0));
    let token = Artifact::compiled("Token");
    let unpayable = json!({ "bytecode": token.bytecode, "abi": token.abi, "constructorArgs": [6] });
    // These return 32 KiB of code, and code that begins with 0xEF.
    let (too_large, reserved) = ("0x6180006000f3", "0x60ef60005360016000f3");
    let bare = |bytecode: &str| with(&counter(), json!({ "bytecode": bytecode }));
    let cases = [
        (bare("0x"), "bytecode", "empty"),
        (bare("0x60__$abc$__"), "bytecode", "linked"),
        (bare("0x00"), "bytecode", "no code"),
        (bare(too_large), "bytecode", ""),
        (bare(reserved), "bytecode", ""),
        (bare(&"00".repeat(60_000)), "bytecode", ""),
        (endowed(Address::ZERO), "bytecode", "NoOwner"),
        (with(&good, json!({ "constructorArgs": [] })), "constructorArgs", "takes 1"),
        (with(&good, json!({ "abi": ["constructor(address owner, uint8 more)"] })), "constructorArgs", "takes 2"),
        (with(&good, json!({ "abi": null })), "constructorArgs", "abi"),
        (with(&good, unpayable), "value", "not payable"),
        (with(&good, json!({ "safe": recipient(1) })), "safe", "deployment"),
    ];
    for (body, field, words) in cases {
        let refusal = rig.server.write(DEPLOY, "vault", &body).await.expect_status(400);
        assert!(refusal["field"] == field && refusal.to_string().contains(words), "{field}, {words}: {refusal}");
    }
    let tried = rig.server.post(DEPLOY, &with(&good, json!({ "simulate": true }))).await.expect_status(200);
    assert_eq!((&tried["success"], &tried["to"]), (&json!(true), &Value::Null));
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 0);
    assert_eq!(rig.node.balance(rig.wallet.address.create(0)).await, U256::ZERO);
}
