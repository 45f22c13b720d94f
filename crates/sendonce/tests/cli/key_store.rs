//! When running the same command again is the same work, and when it is new.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::script::*;

fn key_files(server: &Server) -> Vec<PathBuf> {
    fs::read_dir(server.home.path().join("sendonce/keys")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Kills a transfer once the server has had this many requests in all.
fn kill_after(server: &Server, requests: usize) {
    let mut child = server.start(&format!("{TRANSFER} --wait"));
    server.await_requests(requests);
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_run_killed_before_its_reply_is_picked_up_under_the_same_key() {
    let server = Server::scripted([Reply::Silence, reply(202, paid())]);
    kill_after(&server, 1);
    assert!(fs::read_to_string(&key_files(&server)[0]).unwrap().contains(&server.keys()[0]));
    server.run(TRANSFER).exits(0).warns("Resuming");
    let keys = server.keys();
    assert_eq!(keys[0], keys[1]);
    assert!(key_files(&server).is_empty());
}

#[test]
fn a_run_killed_while_polling_is_picked_up_without_another_write() {
    let server = Server::scripted([reply(202, execution("running", &[])), Reply::Silence, reply(200, paid())]);
    kill_after(&server, 2);
    server.run(&format!("{TRANSFER} --wait")).exits(0).prints("completed").warns("Resuming");
    assert_eq!(server.keys().len(), 1);
}

#[test]
fn after_a_timeout_or_no_outcome_the_same_command_sends_nothing_new() {
    let cases = [
        (execution("running", &[]), " --wait --timeout 2s", 3),
        (execution("running", &[]), " --json", 0),
        (execution("unconfirmed", &["not_found"]), " --wait", 0),
        (execution("failed", &["timeout"]), " --wait", 3),
        (execution("queued", &[]), " --wait", 3),
    ];
    for (status, flags, code) in cases {
        let server = Server::scripted([reply(202, &status), reply(200, &status)]);
        server.run(&format!("{TRANSFER}{flags}")).exits(code);
        server.run(&format!("{TRANSFER}{flags}")).exits(code).warns("Resuming");
        assert_eq!(server.keys().len(), 1);
    }
}

#[test]
fn once_an_outcome_is_shown_the_same_command_is_new_work() {
    for (outcome, code) in [(reply(202, paid()), 0), (reply(202, execution("failed", &[])), 1), (refusal(400, ""), 1)] {
        let server = Server::scripted([outcome]);
        server.run(TRANSFER).exits(code);
        assert!(!server.run(TRANSFER).exits(code).stderr.contains("Resuming"));
        let keys = server.keys();
        assert_ne!(keys[0], keys[1]);
    }
}

#[test]
fn an_outcome_that_could_not_be_printed_has_not_been_shown() {
    let server = Server::scripted([reply(202, paid()), reply(200, paid())]);
    server.run(&format!("{TRANSFER} --jq .status.deeper")).exits(3);
    server.run(TRANSFER).exits(0).warns("Resuming");
    assert_eq!(server.keys().len(), 1);
}

#[test]
fn a_server_that_lost_the_execution_is_offered_the_same_key() {
    let server = Server::scripted([reply(202, execution("running", &[])), refusal(404, ""), reply(202, paid())]);
    server.run(TRANSFER).exits(0);
    server.run(TRANSFER).exits(0).prints("completed");
    let keys = server.keys();
    assert_eq!(keys[0], keys[1]);
}

#[test]
fn a_refusal_after_a_lost_reply_keeps_the_key_even_for_another_api_key() {
    let server = Server::scripted([Reply::Drop, refusal(401, ""), refusal(401, ""), reply(202, paid())]);
    server.run(TRANSFER).exits(3).warns("not known");
    server.run(TRANSFER).exits(1).warns("An earlier run may have sent this");
    finish(server.command(TRANSFER).env("SENDONCE_API_KEY", "kh_rotated").spawn().unwrap()).exits(0);
    assert_eq!(server.keys(), vec![server.keys()[0].clone(); 4]);
}

#[test]
fn new_or_a_different_command_is_new_work() {
    let server = Server::scripted([reply(202, execution("running", &[]))]);
    for command in
        [TRANSFER, &format!("{TRANSFER} --new"), &format!("{TRANSFER} --reference r"), &format!("{TRANSFER}1")]
    {
        server.run(command).exits(0);
    }
    assert_eq!(server.keys().into_iter().collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn simultaneous_runs_never_share_a_key_and_only_one_resumes() {
    let server = Server::scripted([Reply::Silence]);
    kill_after(&server, 1);
    let children: Vec<_> = (0..6).map(|_| server.start(TRANSFER)).collect();
    server.await_requests(7);
    for mut child in children {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let keys = server.keys();
    assert!(keys[1..7].contains(&keys[0]));
    assert_eq!(keys[1..7].iter().collect::<std::collections::HashSet<_>>().len(), 6);
}

#[test]
fn nothing_is_sent_when_the_key_cannot_be_stored_or_read() {
    let server = Server::scripted([reply(202, execution("running", &[]))]);
    server.run(TRANSFER).exits(0);
    let file = key_files(&server).remove(0);
    fs::write(&file, json!({"version": 2}).to_string()).unwrap();
    server.run(TRANSFER).exits(1).warns("version 2");
    fs::write(&file, "garbage").unwrap();
    server.run(TRANSFER).exits(1).warns("unusable");
    finish(server.command(TRANSFER).env("XDG_STATE_HOME", &file).spawn().unwrap()).exits(1).warns("nothing was sent");
    assert_eq!(server.requests().len(), 1);
}
