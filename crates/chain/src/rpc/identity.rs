//! The check that a provider must pass before its first call, and again after each outage.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use super::call::only;
use super::health::IdentityVerdict;
use super::scheduler::JobKind;
use super::{Call, Priority, Provider, ProviderStatus, RpcError};

/// How long a call waits for a provider that is down to pass its check.
const RECOVERY_WAIT: Duration = Duration::from_secs(2);

type Verify = dyn Fn(&RawValue) -> Result<(), String> + Send + Sync;

/// How to tell that a node serves the right chain.
#[derive(Clone)]
pub struct Identity {
    call: Call,
    verify: Arc<Verify>,
}

impl Identity {
    /// `verify` gets the result of `call`. Its error is shown to the operator: "serves chain 5, not chain 1".
    pub fn new(call: Call, verify: impl Fn(&RawValue) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { call, verify: Arc::new(verify) }
    }
}

impl Provider {
    /// Waits, for a bounded time, until the provider has passed its identity check.
    pub(super) async fn ready(&self) -> Result<(), RpcError> {
        let patience = match self.check_if_due() {
            ProviderStatus::Unchecked => self.limits().timeout,
            ProviderStatus::Down => RECOVERY_WAIT,
            _ => return self.state().admit(),
        };
        loop {
            let check_ended = self.shared.check_ended.notified();
            let is_pending = self.state().awaits_check();
            // A check that is only throttled is waited for. The scheduler ends it if the provider serves nothing.
            if !is_pending || timeout(patience, check_ended).await.is_ok() || !self.is_backlogged() {
                break;
            }
        }
        let admitted = self.state().admit();
        admitted.map_err(|error| self.scheduler().stall(Instant::now()).unwrap_or(error))
    }

    /// Checks run in the background and only on demand, so that an idle chain costs no calls.
    pub(super) fn check_if_due(&self) -> ProviderStatus {
        let status = self.state().status();
        if status == ProviderStatus::Healthy {
            return status;
        }
        self.start_check();
        self.state().status()
    }

    /// A gateway turned a call away. Unless others are being answered, a check tells whether it does so to all.
    pub(super) fn check_if_in_doubt(&self) {
        if !self.state().has_answered_lately() {
            self.start_check();
        }
    }

    fn start_check(&self) {
        // Checks may overlap, so that one that hangs does not hide a recovery, but must not pile up in the queue.
        let may_overlap = !self.is_backlogged();
        let mut state = self.state();
        if state.begin_check(may_overlap) {
            match self.shared.options.identity.clone() {
                Some(identity) => drop(tokio::spawn(self.with_priority(Priority::Work).check(identity))),
                None => state.end_check(IdentityVerdict::Passed, Instant::now()),
            }
        }
    }

    async fn check(self, identity: Identity) {
        let sent_at = Instant::now();
        let reply = only(self.schedule(vec![identity.call], JobKind::IdentityCheck).await);
        let verdict = match reply.map(|result| (identity.verify)(&result)) {
            Ok(Ok(())) => IdentityVerdict::Passed,
            Ok(Err(why)) => IdentityVerdict::WrongChain(self.endpoint().scrub(&why)),
            Err(RpcError::RateLimited { .. }) => IdentityVerdict::Throttled,
            Err(error) => IdentityVerdict::Failed(error),
        };
        self.update(|state| state.end_check(verdict, sent_at));
        self.shared.check_ended.notify_waiters();
        self.wake_dispatcher();
    }
}
