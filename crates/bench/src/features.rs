//! Single requests through each interface that offers them, on small and large inputs.

use std::time::Duration;

use sendonce_testkit::{Anvil, Artifact, Method, Output, Reply, Server, U256, recipient};
use serde_json::json;

use crate::meter::{timed, typical};
use crate::server;
use crate::size::sign_in;
use crate::work::{AMOUNT, call_tool};

const ROUNDS: usize = 11;

pub async fn report() {
    let node = Anvil::start().await;
    let (wallet, token) = (node.funded_wallet().await, node.deploy("Token", &[&18]).await);
    node.send(&token, "mint", &[&wallet.address, &U256::from(u128::MAX)]).await;
    let named = format!("chains.local.tokens.PAY = {{ address = '{}', batch = true }}", token.address);
    let server = server().evm(node.url(), &wallet).sqlite().config(&named).start().await;
    for padding in [0, 40_000] {
        deploy(&server, padding).await;
    }
    assert_eq!(node.nonce(wallet.address).await, 6 * ROUNDS as u64);
    look_ups(&server).await;
    for rows in [300, 20_000] {
        sheet(&server, rows).await;
    }
    for wallets in [1, 50] {
        configuration(&node, wallets).await;
    }
}

fn show(work: &str, times: &[(&str, Duration)]) {
    let times: Vec<String> = times.iter().map(|(interface, time)| format!("{interface} {time:.1?}")).collect();
    println!("  {work}: {}", times.join(", "));
}

/// Until it is completed. Bytes after the creation code make it larger, and are never run.
async fn deploy(server: &Server, padding: usize) {
    let code = format!("{}{}", Artifact::compiled("Counter").bytecode, "fe".repeat(padding));
    std::fs::write(server.folder().join("code.json"), json!({ "abi": [], "bytecode": code }).to_string()).unwrap();
    let key = |interface: &str, round: usize| format!("{interface}-{padding}-{round}");
    let body = json!({ "network": "local", "bytecode": code });
    let http = typical(ROUNDS, async |round| {
        let reply = server.write("/api/execute/deploy", &key("http", round), &body).await;
        assert_eq!(reply.json["status"], "completed", "{}", reply.text);
    });
    let cli = typical(ROUNDS, async |round| {
        let flags = ["--chain", "local", "--artifact", "code.json", "--wait", "--idempotency-key", &key("cli", round)];
        server.cli(&[&["ex", "deploy"], &flags[..]].concat()).await.success();
    });
    let mcp = typical(ROUNDS, async |round| {
        let arguments = json!({ "chain_id": "local", "bytecode": code, "idempotency_key": key("mcp", round) });
        assert!(call_tool(server, "execute_deploy", arguments, "wait=25").await.contains("completed"));
    });
    show(&format!("deploy {} bytes", code.len() / 2), &[("HTTP", http.await), ("CLI", cli.await), ("MCP", mcp.await)]);
}

async fn look_ups(server: &Server) {
    let cookie = sign_in(server).await;
    let wallets = ("/api/wallets", ["wallet", "list"], "get_wallets", "/wallets");
    let executions = ("/api/execute", ["ex", "list"], "list_executions", "/executions");
    for (route, command, tool, page) in [wallets, executions] {
        let http = typical(ROUNDS, async |_| drop(server.get(route).await.expect_status(200))).await;
        let cli = typical(ROUNDS, async |_| drop(server.cli(&command).await.success())).await;
        let mcp = typical(ROUNDS, async |_| drop(call_tool(server, tool, json!({}), "wait=25").await)).await;
        let console = typical(ROUNDS, async |_| {
            let reply = Reply::to(server.request(Method::GET, page).header("Cookie", &cookie)).await.unwrap();
            assert_eq!(reply.status, 200);
        });
        show(&command.join(" "), &[("HTTP", http), ("CLI", cli), ("MCP", mcp), ("console", console.await)]);
    }
}

/// The wallet has no allowance yet, so each row is simulated alone.
async fn sheet(server: &Server, rows: usize) {
    let lines: String = (0..rows).map(|index| format!("{},{AMOUNT},PAY\n", recipient(index))).collect();
    let sheet = format!("recipient,amount,token\n{lines}");
    std::fs::write(server.folder().join("sheet.csv"), &sheet).unwrap();
    let post = server.request(Method::POST, "/api/batches/preview?batch=b&chain=local").body(sheet.clone());
    let (http, reply) = timed(Reply::to(post)).await;
    reply.unwrap().expect_status(200);
    let (cli, preview) =
        timed(server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", "b", "--dry-run"])).await;
    preview.success();

    let part = |(name, value)| format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
    let form = [("batch", "b"), ("chain", "local"), ("sheet", &sheet)].map(part).concat() + "--cut--";
    let upload = server.request(Method::POST, "/batches/preview").header("Cookie", sign_in(server).await);
    let upload = upload.header("Origin", server.url()).header("Content-Type", "multipart/form-data; boundary=cut");
    let (console, page) = timed(Reply::to(upload.body(form))).await;
    assert!(page.unwrap().text.contains("Preview of"));
    show(&format!("preview {rows} token rows"), &[("HTTP", http), ("CLI", cli), ("console", console)]);
}

async fn configuration(node: &Anvil, wallets: usize) {
    let mut builder = server().evm(node.url(), &node.funded_wallet().await).sqlite();
    for number in 1..wallets {
        builder = builder.wallet(&format!("w{number}"), &node.funded_wallet().await);
    }
    let server = builder.start().await;
    let check = typical(ROUNDS, async |_| drop(Output::of(server.command(&["check"])).await.success())).await;
    let reload = typical(ROUNDS, async |_| assert!(server.reload().await.contains("was reloaded"))).await;
    show(&format!("{wallets} wallet(s)"), &[("check", check), ("reload", reload)]);
}
