//! The packages of `scripts/package`, installed outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use sendonce_testkit::tools::{binary, checkout, node_modules, python_program};
use sendonce_testkit::{ADMIN_KEY, Anvil, Output, Server, ether, recipient};
use tempfile::TempDir;

use crate::clients::program;
use crate::rig::{AMOUNT, assert_balances};

async fn run_in(folder: &Path, mut command: Command) {
    command.current_dir(folder);
    Output::of(command).await.success();
}

async fn serve(node: &Anvil, installed: PathBuf) -> Server {
    Server::builder(installed).evm(node.url(), &node.funded_wallet().await).sqlite().start().await
}

/// Nothing in the example's environment leads to the checkout's libraries.
async fn pay_by_example(server: &Server, interpreter: PathBuf, example: PathBuf, index: usize) {
    let mut command = Command::new(interpreter);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
    command.env("SENDONCE_HOST", server.url()).env("SENDONCE_API_KEY", ADMIN_KEY);
    command.arg(example).arg("local").arg(recipient(index).to_string()).arg(AMOUNT).arg(format!("invoice-{index}"));
    run_in(server.folder(), command).await;
}

#[tokio::test]
async fn each_package_installs_and_pays() {
    // Any missing tools are installed now, so that their download does not count against a command's time.
    assert!(node_modules().exists() && python_program("python").exists());
    let temporary = TempDir::new().unwrap();
    let folder = temporary.path();
    let mut package = Command::new(checkout().join("scripts/package"));
    package.args(["--uncompressed", "--out", "packages", "--binary"]).arg(binary(env!("CARGO_BIN_EXE_sendonce")));
    run_in(folder, package).await;
    for kind in ["wheel", "npm", "deb"] {
        let mut install = Command::new(program("install_package.sh"));
        install.arg(kind);
        run_in(folder, install).await;
    }

    let node = Anvil::start().await;
    let from_wheel = serve(&node, folder.join("wheel/bin/sendonce")).await;
    pay_by_example(&from_wheel, folder.join("wheel/bin/python"), checkout().join("examples/first_write.py"), 0).await;

    let from_deb = serve(&node, folder.join("deb/usr/bin/sendonce")).await;
    pay_by_example(&from_deb, "node".into(), folder.join("npm/first_write.js"), 1).await;
    let to = recipient(2).to_string();
    from_deb.cli(&["ex", "transfer", "--chain", "local", "--to", &to, "--amount", AMOUNT, "--wait"]).await.success();

    assert_balances(&node, 0..3, ether(AMOUNT)).await;
}
