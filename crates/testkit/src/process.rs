//! Child processes that never outlive their test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;

use crate::wait::{PATIENCE, Wait};

/// A running program whose output is appended to a file.
pub(crate) struct Process {
    child: Mutex<Child>,
    name: String,
    log: PathBuf,
    last_signal: Signal,
}

impl Process {
    /// `last_signal` must end the program at once. It is sent on drop.
    pub(crate) fn spawn(command: &mut Command, log: &Path, last_signal: Signal) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let open_log = || File::options().create(true).append(true).open(log).expect("the log file opens");
        let child = command.stdin(Stdio::null()).stdout(open_log()).stderr(open_log()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}. Run scripts/install-tools"));
        Self { child: Mutex::new(child), name, log: log.into(), last_signal }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Does nothing once the program has ended, since its id may then be another's.
    pub(crate) fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(child.id().cast_signed()), signal).expect("a child takes signals");
        }
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("a child can be waited for")
    }

    pub(crate) async fn exited(&self) -> ExitStatus {
        let mut wait = Wait::new();
        loop {
            match self.exit_status() {
                Some(status) => return status,
                None => wait.pause(&format!("{} to exit", self.name)).await,
            }
        }
    }

    /// Waits until `is_ready`, and fails at once, with the log, if the program ends first.
    pub(crate) async fn ready<F: Future<Output = bool>>(&self, is_ready: impl Fn() -> F) {
        let mut wait = Wait::new();
        while !is_ready().await {
            if let Some(status) = self.exit_status() {
                panic!("{} ended while starting ({status}):\n{}", self.name, read_log(&self.log));
            }
            wait.pause(&format!("{} to start", self.name)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.last_signal);
        let _ = self.child.get_mut().wait();
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// What a program that has ended left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a program to its end, with nothing on its standard input.
    pub async fn of(command: impl Into<tokio::process::Command>) -> Self {
        let mut command = command.into();
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = match tokio::time::timeout(PATIENCE, running).await {
            Ok(output) => output.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.as_std())),
            Err(_) => panic!("{:?} did not end within {PATIENCE:?}", command.as_std()),
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Fails the test unless the program exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "the program failed:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}
