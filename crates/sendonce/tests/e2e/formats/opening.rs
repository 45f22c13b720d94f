//! With no node in reach, all that the server shows comes from the stored journal.

use sendonce_testkit::{Api, Method, Postgres, Reply};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;
use crate::rig::{TRANSFER, exported, with};

fn client(server: &Server, key: &str) -> Api {
    server.with_credential(text(&RECORDED["secrets"][key]))
}

async fn assert_whole(server: &Server) {
    let admin = client(server, "admin");
    assert_eq!(exported(server).await.len(), list(&RECORDED["executions"]).len());
    for execution in list(&RECORDED["executions"]) {
        let id = text(&execution["status"]["executionId"]);
        assert_shows(&admin.status(id).await, &execution["status"], &format!("the status of {id}"));
        assert_history(&admin, id, &execution["history"]).await;
    }
    for work in list(&RECORDED["work"]) {
        assert_replayed(&admin, work).await;
    }
    assert_shows(&admin.get("/api/keys").await.expect_status(200)["keys"], &RECORDED["keys"], "the keys");
    let wallets = admin.get("/api/wallets").await.expect_status(200);
    for recorded in list(&RECORDED["wallets"]) {
        let shown = list(&wallets["wallets"]).iter().find(|wallet| wallet["name"] == recorded["name"]).unwrap();
        // The first release listed the newest first.
        let [shown, recorded] = [shown, recorded].map(|wallet| {
            let mut unexplained = list(&wallet["unexplained"]).to_vec();
            unexplained.sort_by_key(|outside| outside["transactionHash"].to_string());
            with(wallet, json!({ "unexplained": unexplained }))
        });
        for field in ["address", "paused", "unexplained", "queued", "inFlight", "uncertain"] {
            assert_shows(&shown[field], &recorded[field], &format!("{field} of the wallet {}", recorded["name"]));
        }
    }
}

/// The history may have grown since.
async fn assert_history(api: &Api, id: &str, recorded: &Value) {
    let mut history = api.get(&format!("/api/execute/{id}/history")).await.expect_status(200);
    history["entries"].as_array_mut().unwrap().truncate(list(&recorded["entries"]).len());
    assert_shows(&history, recorded, &format!("the history of {id}"));
}

async fn assert_replayed(api: &Api, work: &Value) {
    let send = async |body: &Value| {
        let request = api.request(Method::POST, text(&work["path"])).header("Idempotency-Key", text(&work["key"]));
        Reply::to(request.header("Prefer", "respond-async").json(body)).await.unwrap()
    };
    let replay = send(&work["request"]).await.expect_status(202);
    assert_eq!((&replay["executionId"], &replay["idempotentReplay"]), (&work["id"], &json!(true)));
    if work["path"] == TRANSFER {
        let conflict = send(&with(&work["request"], json!({ "amount": "0.002" }))).await.expect_status(409);
        assert_eq!(conflict["originalExecutionId"], work["id"]);
    }
}

#[tokio::test]
async fn every_status_history_key_and_replay_is_as_it_was_recorded() {
    let nowhere = Port::reserve();
    let server = install(&Urls::unreachable(&nowhere), Database::UnderTest).await;
    server.restart().await;
    assert_whole(&server).await;

    client(&server, "reader").get("/api/wallets").await.expect_status(200);
    client(&server, "reader").get("/api/keys").await.expect_status(403);
    client(&server, "revoked").get("/api/wallets").await.expect_status(401);
}

#[tokio::test]
async fn a_file_that_was_never_upgraded_moves_to_postgresql_whole() {
    let (nowhere, postgres) = (Port::reserve(), Postgres::start().await);
    let server = install(&Urls::unreachable(&nowhere), Database::Sqlite).await;
    let url = postgres.new_database().await;
    server.cli(&["migrate", "--to", &url]).await.success();
    server.reconfigure(&format!("database = '{url}'"));
    server.restart().await;
    assert_whole(&server).await;
}

#[tokio::test]
async fn a_command_picks_up_the_key_that_the_release_kept_for_it() {
    let nowhere = Port::reserve();
    let server = install(&Urls::unreachable(&nowhere), Database::UnderTest).await;
    server.restart().await;

    // The file's name begins with a hash of the command. That covers the server's address, which differs in each run.
    let command = &RECORDED["command"];
    let hash = |host: &str| Sha256::digest(text(&command["hashed"]).replace(text(&command["host"]), host));
    let kept = fs::read_dir(stored("keys")).unwrap().next().unwrap().unwrap();
    let name = kept.file_name().into_string().unwrap();
    let ending = name.strip_prefix(&format!("{:x}", hash(text(&command["host"])))).unwrap();
    let folder = server.folder().join("state/sendonce/keys");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(kept.path(), folder.join(format!("{:x}{ending}", hash(server.url())))).unwrap();

    let mut arguments: Vec<&str> = list(&command["arguments"]).iter().map(text).collect();
    arguments.extend(["--json", "--timeout", "20s"]);
    let work = list(&RECORDED["work"]).iter().find(|work| ending.contains(text(&work["key"]))).unwrap();
    let shown: Value = serde_json::from_str(&server.cli(&arguments).await.success().stdout).unwrap();
    assert_eq!(shown["executionId"], work["id"]);
}
