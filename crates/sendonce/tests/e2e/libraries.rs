//! The TypeScript and Python libraries. Each has the same small programs in its `tests` folder, which these tests run.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use sendonce_testkit::tools::{checkout, node_modules, python_program};
use sendonce_testkit::{ADMIN_KEY, Anvil, LossyHttp, Output, U256, eventually, recipient};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::rig::{AMOUNT, Rig, server};
use crate::webhooks::{SECRET, hooked};

const PAYMENTS: usize = 5;

pub enum Library {
    Python,
    /// Holds the build.
    TypeScript(TempDir),
}

impl Library {
    pub async fn typescript() -> Self {
        // Any missing tools are installed now, so that their download does not count against the build's time.
        assert!(node_modules().exists());
        let folder = TempDir::new().unwrap();
        let mut build = Command::new(checkout().join("scripts/build-typescript"));
        build.arg(folder.path().join("build"));
        Output::of(build).await.success();
        Self::TypeScript(folder)
    }

    /// The library's `first_write` example, as a client of `host`.
    pub fn example(&self, host: &str) -> Command {
        match self {
            Self::Python => self.run(&checkout().join("examples/first_write.py"), host),
            Self::TypeScript(folder) => self.run(&folder.path().join("build/first_write.js"), host),
        }
    }

    fn program(&self, name: &str, host: &str) -> Command {
        match self {
            Self::Python => self.run(&checkout().join(format!("sdk/python/tests/{name}.py")), host),
            Self::TypeScript(folder) => self.run(&folder.path().join(format!("build/tests/{name}.mjs")), host),
        }
    }

    fn run(&self, script: &Path, host: &str) -> Command {
        let mut command = Command::new(match self {
            Self::Python => python_program("python"),
            Self::TypeScript(_) => PathBuf::from("node"),
        });
        // The developer's own credentials and proxies must not reach the program.
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("PYTHONPATH", checkout().join("sdk/python"));
        command.env("SENDONCE_HOST", host).env("SENDONCE_API_KEY", ADMIN_KEY).arg(script);
        command
    }

    /// Gives the kind of each outcome, a line each.
    async fn pay(&self, host: &str, retry_for_seconds: &str, recipients: Range<usize>) -> String {
        let mut command = self.program("pay", host);
        command.args([retry_for_seconds, AMOUNT]).args(recipients.map(|index| recipient(index).to_string()));
        printed(command).await
    }
}

async fn printed(command: Command) -> String {
    Output::of(command).await.success().stdout
}

async fn passes_the_shared_cases(library: Library) {
    let mut command = library.program("cases", "");
    command.arg(checkout().join("sdk/tests/scripted_server.mjs"));
    assert!(printed(command).await.contains("cases passed"));
}

async fn pays_once_through_lost_replies_and_a_killed_server(library: Library) {
    let rig = Rig::start().await;
    let (lossy, mut seen) = (LossyHttp::start(rig.server.url()).await, HashSet::new());
    lossy.drop_replies(move |request| {
        request.headers().get("idempotency-key").is_some_and(|key| seen.insert(key.clone()))
    });

    // The server dies at the worst moment: the first transaction is out, and the library knows nothing.
    rig.node.set_automine(false).await;
    let kill_and_restart = async {
        eventually("it is sent", async || rig.node.pending_nonce(rig.wallet.address).await >= 1).await;
        rig.server.kill();
        rig.node.set_automine(true).await;
        rig.node.mine(1).await;
        rig.server.restart().await;
    };
    let (kinds, ()) = tokio::join!(library.pay(lossy.url(), "300", 0..PAYMENTS), kill_and_restart);
    rig.assert_paid_once(0..PAYMENTS).await;
    assert_eq!(kinds, "completed\n".repeat(PAYMENTS));
    assert!(lossy.dropped() >= PAYMENTS - 1);

    // A library that may not repeat cannot know that it has paid, and a later run finds out.
    assert_eq!(library.pay(lossy.url(), "0", PAYMENTS..PAYMENTS + 1).await, "unknown\n");
    let kinds = library.pay(lossy.url(), "300", 0..PAYMENTS + 1).await;
    rig.assert_paid_once(0..PAYMENTS + 1).await;
    assert_eq!(kinds, "completed\n".repeat(PAYMENTS + 1));
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, PAYMENTS as u64 + 1);
}

async fn keeps_every_digit_of_an_argument(library: Library) {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let (unsigned, signed) = (U256::MAX.to_string(), "-9007199254740993");
    let mut command = library.program("call", rig.server.url());
    command.arg(zoo.address.to_string()).arg(zoo.abi_json()).arg(&unsigned).arg(signed);
    assert_eq!(printed(command).await, format!("{unsigned}\n{signed}\n"));
    assert_eq!(rig.node.call_number(&zoo, "unsignedValue", &[]).await, U256::MAX);
}

async fn takes_only_a_genuine_webhook(library: Library) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let delivery = Arc::<Mutex<Option<(HeaderMap, String)>>>::default();
    let inbox = delivery.clone();
    let receive = async move |headers: HeaderMap, body: String| *inbox.lock() = Some((headers, body));
    let mut serving = JoinSet::new();
    serving.spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive))).into_future());

    let node = Anvil::start().await;
    let builder = server().evm(node.url(), &node.funded_wallet().await);
    let server = hooked(builder, "hook", &url, "events = ['execution.completed']").start().await;
    let id = server.pay_until_accepted("invoice-1", recipient(0), AMOUNT).await;
    eventually("a delivery", async || delivery.lock().is_some()).await;
    let (headers, body) = delivery.lock().take().unwrap();
    let headers: BTreeMap<&str, &str> =
        headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();

    let verify = |secret: &str, body: &str| {
        let mut command = library.program("webhook", "");
        command.arg(secret).arg(body).arg(serde_json::to_string(&headers).unwrap());
        command
    };
    assert_eq!(printed(verify(SECRET, &body)).await, format!("{} execution.completed {id}\n", headers["webhook-id"]));
    assert_eq!(printed(verify(SECRET, &body.replace("completed", "failed"))).await, "not genuine\n");
    assert_eq!(printed(verify(&SECRET.replace('Y', "Z"), &body)).await, "not genuine\n");
}

macro_rules! test_each_library {
    ($($check:ident),*) => {
        mod python {
            $(#[tokio::test]
            async fn $check() {
                super::$check(super::Library::Python).await;
            })*
        }

        mod typescript {
            $(#[tokio::test]
            async fn $check() {
                super::$check(super::Library::typescript().await).await;
            })*
        }
    };
}

test_each_library!(
    passes_the_shared_cases,
    pays_once_through_lost_replies_and_a_killed_server,
    keeps_every_digit_of_an_argument,
    takes_only_a_genuine_webhook
);
