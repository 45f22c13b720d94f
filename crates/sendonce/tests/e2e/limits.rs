//! Past each limit the refusal names it, the key stays unused, and nothing that was accepted is lost.

use std::net::SocketAddr;
use std::ops::Range;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sendonce_testkit::{Anvil, Api, Method, Reply, Server, U256, ether, eventually, recipient};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::rig::{AMOUNT, CONTRACT_CALL, Rig, TRANSFER, assert_balances, key, with};

const MIB: usize = 1 << 20;
/// Half of them are for clients.
const DESCRIPTORS: usize = 128;
const CONNECTIONS: usize = DESCRIPTORS / 2;

async fn post(api: &Api, path: &str, key: &str, body: String) -> Reply {
    let request = api.request(Method::POST, path).header("Idempotency-Key", key).header("Prefer", "wait=300");
    Reply::to(request.body(body)).await.unwrap()
}

#[track_caller]
fn assert_names(reply: &Reply, status: u16, limit: &str) {
    assert!(reply.status == status && reply.text.contains(limit), "{}: {:.400}", reply.status, reply.text);
    assert_eq!(reply.header("retry-after").is_some(), matches!(status, 429 | 503));
}

async fn executions(api: &Api, query: &str) -> usize {
    api.get(&format!("/api/execute?{query}")).await.expect_status(200)["executions"].as_array().unwrap().len()
}

async fn assert_unused(api: &Api, key: &str) {
    assert_eq!(executions(api, &format!("idempotencyKey={key}")).await, 0, "{key}");
}

/// Sends each payment under its key, new or not, and mines until the wallet has sent exactly these.
async fn finish(server: &Server, node: &Anvil, payments: Range<usize>) {
    node.set_automine(true).await;
    node.mine(1).await;
    let pay = async |index| server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    for id in futures_util::future::join_all(payments.clone().map(pay)).await {
        server.wait_for_state(&id, "confirmed").await;
    }
    assert_balances(node, payments, ether(AMOUNT)).await;
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[tokio::test]
async fn what_is_too_large_or_too_deep_is_refused_by_name() {
    let rig = Rig::start().await;
    let send = async |path: &str, body: String| post(&rig.server, path, &key(0), body).await;
    for path in [TRANSFER, "/mcp"] {
        assert_names(&send(path, " ".repeat(MIB + 1)).await, 413, "limit of 1048576 bytes");
    }
    let sign_in = rig.server.request(Method::POST, "/sign-in").header("sec-fetch-site", "same-origin");
    assert_names(&Reply::to(sign_in.body("k".repeat((16 << 10) + 1))).await.unwrap(), 413, "limit of 16384 bytes");
    let headers = rig.server.request(Method::GET, "/healthz").header("cookie", "k".repeat(40 << 10));
    assert_eq!(Reply::to(headers).await.unwrap().status, 431);

    let deep = format!(r#"{{"functionArgs":{}}}"#, nested(400_000));
    let tool = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"arguments":{deep}}}}}"#);
    assert_names(&send(CONTRACT_CALL, deep).await, 400, "limit of 64 levels");
    assert_names(&send("/mcp", tool).await, 400, "limit of 64 levels");

    let abi = |input: Value| json!([{ "type": "function", "name": "f", "inputs": [input] }]);
    let of_type = |kind: &str| abi(json!({ "type": kind }));
    let tuples = |depth| {
        abi((0..depth).fold(json!({ "type": "bool" }), |inner, _| json!({ "type": "tuple", "components": [inner] })))
    };
    let token = rig.token().await;
    let call = json!({ "network": "local", "contractAddress": token.address, "functionName": "f" });
    for (abi, arguments, limit) in [
        (tuples(17), json!([]), "limit of 16 levels"),
        (of_type(&format!("bool{}", "[]".repeat(10_000))), json!([]), "limit of 16 levels"),
        (json!(tuples(100).to_string()), json!([]), "recursion limit"),
        (json!(" ".repeat(MIB / 2) + "[]"), json!([]), "limit of 524288 bytes"),
        (json!([format!("function f({})", "bool,".repeat(1_000))]), json!([]), "limit of 4096 bytes"),
        (of_type("bool[4097]"), json!([]), "limit of 4096 items"),
        (of_type("bool[]"), json!([vec![true; 4_097]]), "limit of 4096 items"),
        (of_type("bool[]"), json!(nested(200_000)), "must be true or false"),
        (of_type("string"), json!(["k".repeat(MIB / 2)]), "limit of 524288 bytes"),
        (of_type("string"), json!(["k".repeat(127 << 10)]), "limit of 130048 bytes"),
    ] {
        let body = with(&call, json!({ "abi": abi, "functionArgs": arguments }));
        assert_names(&send(CONTRACT_CALL, body.to_string()).await, 400, limit);
    }

    let row = format!("{},{AMOUNT}\n", recipient(1));
    for rows in [row.repeat(250_000), format!("1{}", ",".repeat(5_000_000))] {
        std::fs::write(rig.server.folder().join("sheet.csv"), format!("to,amount\n{rows}")).unwrap();
        let output = rig.server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", "large", "--yes"]).await;
        let said = output.stdout + &output.stderr;
        assert!(said.contains("limit of 250000 rows or 5000000 cells"), "{said:.400}");
    }

    assert_eq!(executions(&rig.server, "").await, 0);
    // Brackets in a string are no nesting.
    let reference = json!({ "reference": format!("\"{}", "[".repeat(100)) });
    let payment = with(&rig.server.transfer_body(recipient(0), AMOUNT), reference);
    rig.server.write_until_accepted(TRANSFER, &key(0), &payment).await;
    finish(&rig.server, &rig.node, 0..1).await;
}

#[tokio::test]
async fn a_full_queue_answers_429_and_takes_the_same_key_later() {
    let rig = Rig::with(&["--no-mining"], "chains.local.max_queued = 2").await;
    let first = rig.pay(0).await;
    rig.pay(1).await;
    assert_names(&rig.server.transfer(&key(2), recipient(2), AMOUNT).await, 429, "limit of 2 unmined");
    assert_unused(&rig.server, &key(2)).await;
    assert_eq!(rig.pay(0).await, first, "a replay needs no room");
    finish(&rig.server, &rig.node, 0..3).await;
}

#[tokio::test]
async fn large_calls_fill_a_queue_by_their_bytes_and_keep_no_payment_out() {
    // Four MiB, the least that a queue holds, take 32 of these calls.
    let rig = Rig::with(&["--gas-limit", "1000000000"], "chains.local.max_queued = 100").await;
    let counter = rig.node.deploy("Counter", &[]).await;
    rig.node.set_automine(false).await;
    let data = format!("{:.10}{}", alloy_primitives::keccak256("increment()").to_string(), "00".repeat(126 << 10));
    let call = json!({ "network": "local", "contractAddress": counter.address, "data": data });
    let send = async |index| rig.server.write_until_accepted(CONTRACT_CALL, &format!("call-{index}"), &call).await;
    futures_util::future::join_all((0..32).map(send)).await;
    assert_names(&rig.server.write(CONTRACT_CALL, "call-32", &call).await, 429, "limit of 4194304 bytes");
    assert_unused(&rig.server, "call-32").await;
    rig.pay(0).await;

    finish(&rig.server, &rig.node, 0..1).await;
    rig.server.wait_for_state(&send(32).await, "confirmed").await;
    assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::from(33));
    rig.server.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn large_bodies_share_a_budget_and_keep_no_payment_out() {
    const LARGE: usize = 70;
    let rig = Rig::with(&["--no-mining"], "").await;
    rig.pay(LARGE).await;
    let send = async |index| {
        let body = rig.server.transfer_body(recipient(index), AMOUNT).to_string();
        let padding = " ".repeat(MIB - body.len());
        (index, post(&rig.server, TRANSFER, &key(index), body + &padding).await)
    };
    // Those that are accepted wait for a block.
    let mut requests: FuturesUnordered<_> = (0..LARGE).map(send).collect();
    let (index, refused) = requests.next().await.unwrap();
    assert_names(&refused, 503, "limit of 67108864 bytes");
    assert_unused(&rig.server, &key(index)).await;
    rig.pay(LARGE + 1).await;

    let (_, others) = tokio::join!(finish(&rig.server, &rig.node, 0..LARGE + 2), requests.collect::<Vec<_>>());
    assert!(others.iter().all(|(_, reply)| matches!(reply.status, 202 | 503)));
    assert_eq!(send(index).await.1.status, 202, "the budget is free again");
}

/// A server with few descriptors, on a chain that does not mine.
async fn cramped() -> (Server, Anvil) {
    let node = Anvil::with_args(&["--no-mining"]).await;
    // It is started as `sh serve …`, which runs the file of that name.
    let server = Server::builder("sh").evm(node.url(), &node.funded_wallet().await).prepare().await;
    let serve = format!("exec prlimit --nofile={DESCRIPTORS} '{}' serve \"$@\"", env!("CARGO_BIN_EXE_sendonce"));
    std::fs::write(server.folder().join("serve"), serve).unwrap();
    server.restart().await;
    (server, node)
}

async fn connect(server: &Server, sent: &str) -> TcpStream {
    let address: SocketAddr = server.url().trim_start_matches("http://").parse().unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(1).unwrap();
    let mut stream = socket.connect(address).await.unwrap();
    // The server may have closed it already.
    drop(stream.write_all(sent.as_bytes()).await);
    stream
}

/// What arrives until the server closes or resets the connection.
async fn rest(mut stream: TcpStream) -> String {
    let mut received = Vec::new();
    drop(tokio::time::timeout(sendonce_testkit::PATIENCE, stream.read_to_end(&mut received)).await.unwrap());
    String::from_utf8_lossy(&received).into()
}

#[tokio::test]
async fn slow_clients_make_way() {
    let (server, node) = cramped().await;
    let half_a_form = "POST /sign-in HTTP/1.1\r\nsec-fetch-site: same-origin\r\ncontent-length: 9\r\n\r\nkey=";
    let never_read = "GET /openapi.json HTTP/1.1\r\n\r\n".repeat(200);
    let mut held = Vec::new();
    for (index, sent) in ["", "GET /healthz HTTP/1.1\r\nhost:", half_a_form, &never_read].into_iter().enumerate() {
        for _ in 0..CONNECTIONS {
            held.push(connect(&server, sent).await);
        }
        let newcomer = Api::new(server.url(), sendonce_testkit::ADMIN_KEY, "local");
        newcomer.get("/healthz").await.expect_status(200);
        newcomer.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    }
    assert!(rest(held.swap_remove(0)).await.contains(&format!("at most {CONNECTIONS} connections")));
    finish(&server, &node, 0..4).await;
}

#[tokio::test]
async fn with_every_connection_waiting_the_next_gets_503() {
    let (server, node) = cramped().await;
    let request = |index| {
        let (body, key) = (server.transfer_body(recipient(index), AMOUNT).to_string(), key(index));
        let headers = format!("authorization: Bearer {}\r\nidempotency-key: {key}", sendonce_testkit::ADMIN_KEY);
        let length = format!("prefer: wait=300\r\nconnection: close\r\ncontent-length: {}", body.len());
        format!("POST {TRANSFER} HTTP/1.1\r\n{headers}\r\n{length}\r\n\r\n{body}")
    };
    let send = async |index| (index, rest(connect(&server, &request(index)).await).await);
    let mut requests: FuturesUnordered<_> = (0..CONNECTIONS + 8).map(send).collect();
    // One that is closed at the very moment its request is complete gets no reply.
    let (index, refused) = loop {
        match requests.next().await.unwrap() {
            (_, reply) if reply.is_empty() => {}
            answered => break answered,
        }
    };
    assert!(refused.starts_with("HTTP/1.1 503") && refused.contains("retry-after: 1"), "{refused}");
    assert!(refused.contains(&format!("at most {CONNECTIONS} connections")), "{refused}");

    node.set_automine(true).await;
    node.mine(1).await;
    let accepted = requests.filter(|(_, reply)| std::future::ready(reply.starts_with("HTTP/1.1 202"))).count().await;
    assert!(accepted > 0 && executions(&server, "").await >= accepted);
    assert_unused(&server, &key(index)).await;
    for index in 0..CONNECTIONS + 8 {
        server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    }
    eventually("all are confirmed", async || executions(&server, "state=confirmed").await == CONNECTIONS + 8).await;
    assert_balances(&node, 0..CONNECTIONS + 8, ether(AMOUNT)).await;
}
