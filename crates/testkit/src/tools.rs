//! Finds what `scripts/install-tools` provides. A part that is missing or out of date is installed on first use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

static NODE: LazyLock<PathBuf> = LazyLock::new(|| install("node"));
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| install("python"));
static CONTRACTS: LazyLock<PathBuf> = LazyLock::new(|| install("contracts"));

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two folders below the root")
}

/// The build under test: `built`, unless `SENDONCE_TEST_BINARY` names another to try the tests on.
pub fn binary(built: impl Into<PathBuf>) -> PathBuf {
    std::env::var_os("SENDONCE_TEST_BINARY").map_or_else(|| built.into(), PathBuf::from)
}

/// The npm packages. As `NODE_PATH`, it lets a script `require` them.
pub fn node_modules() -> PathBuf {
    NODE.join("node_modules")
}

/// A program of an npm package, such as `tsc`.
pub fn node_program(name: &str) -> PathBuf {
    node_modules().join(".bin").join(name)
}

/// A program of the Python environment, such as `python` or `schemathesis`.
pub fn python_program(name: &str) -> PathBuf {
    PYTHON.join("bin").join(name)
}

/// The program of that name on `PATH`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub(crate) fn anvil() -> PathBuf {
    NODE.join("anvil")
}

pub(crate) fn compiled_contracts() -> &'static Path {
    &CONTRACTS
}

/// A folder that all of this user's test processes share.
pub(crate) fn shared_folder() -> PathBuf {
    let folder = std::env::temp_dir().join(format!("sendonce-testkit-{}", nix::unistd::geteuid()));
    std::fs::create_dir_all(&folder).expect("the temporary folder is writable");
    folder
}

/// A file to take a lock on, against other test processes.
pub(crate) fn lock_file(name: &str) -> File {
    File::create(shared_folder().join(format!("{name}.lock"))).expect("the temporary folder is writable")
}

fn install(part: &str) -> PathBuf {
    let script = checkout().join("scripts/install-tools");
    let output = Command::new(&script).arg(part).stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", script.display()));
    assert!(output.status.success(), "`scripts/install-tools {part}` failed");
    String::from_utf8_lossy(&output.stdout).trim().into()
}
