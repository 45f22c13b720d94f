//! The place where one instance of the server runs, and its present process.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::link::Link;

pub const ADMIN_KEY: &str = "the-admin-key-of-the-simulator";
pub const LEASE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Machine {
    process: Mutex<Process>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub link: Arc<Link>,
    pub stop: CancellationToken,
    /// None while it takes no requests.
    pub router: Option<Router>,
}

impl Machine {
    pub fn process(&self) -> Process {
        self.process.lock().clone()
    }

    pub fn start_process(&self) -> Process {
        *self.process.lock() = Process::default();
        self.process()
    }

    pub fn set_router(&self, link: &Arc<Link>, router: Option<Router>) {
        let mut process = self.process.lock();
        if Arc::ptr_eq(&process.link, link) {
            process.router = router;
        }
    }
}
