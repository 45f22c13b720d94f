//! What is known of one provider, and when it may be asked. No I/O.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::RpcError;

/// The rest after a second failure in a row. It doubles from there; the first failure costs only a check.
const MIN_REST: Duration = Duration::from_millis(125);
const MAX_REST: Duration = Duration::from_secs(1);
/// How long a reported height is compared with others.
const MEMORY: Duration = Duration::from_secs(60);
/// For this long after an answer, a call that a gateway turns away casts no doubt on the provider.
const TRUST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderStatus {
    /// Not asked anything yet.
    #[default]
    Unchecked,
    Healthy,
    /// It gave no answer, or garbage, and has not passed the identity check since.
    Down,
    WrongChain,
}

impl ProviderStatus {
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Healthy | Self::Unchecked)
    }
}

/// A provider's state, safe to show.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub name: String,
    pub status: ProviderStatus,
    /// Whether it is behind the chain's other providers.
    pub lagging: bool,
    pub height: Option<u64>,
    /// Calls sent, each call of a batch counted.
    pub calls: u64,
    /// Calls that got no answer. A node's own error is an answer, and throttled calls are counted apart.
    pub errors: u64,
    pub last_error: Option<String>,
    /// Calls that were refused for the provider's rate limit.
    pub throttled: u64,
    /// The rate limit, learnt or configured.
    pub calls_per_second: Option<u32>,
    /// The most calls that one request may hold now.
    pub batch_size: usize,
    /// Calls that are queued.
    pub waiting: usize,
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        self.status.is_usable() && !self.lagging
    }
}

#[derive(Default)]
pub struct State {
    status: ProviderStatus,
    failures_in_a_row: u32,
    checked_at: Option<Instant>,
    next_check_at: Option<Instant>,
    answered_at: Option<Instant>,
    overtaken_until: Option<Instant>,
    height: Option<(u64, Instant)>,
    pub is_outvoted: bool,
    last_error: Option<String>,
    errors: u64,
    calls: u64,
    checks_in_flight: usize,
}

/// How an identity check ended.
pub enum IdentityVerdict {
    Passed,
    WrongChain(String),
    Throttled,
    Failed(RpcError),
}

fn time_left(until: Option<Instant>) -> Option<Duration> {
    until?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
}

impl State {
    pub fn status(&self) -> ProviderStatus {
        self.status
    }

    /// Whether a call may be sent now.
    pub fn admit(&self) -> Result<(), RpcError> {
        match self.status {
            ProviderStatus::Healthy => Ok(()),
            _ => Err(RpcError::Unavailable(self.last_error.as_deref().unwrap_or("not checked yet").into())),
        }
    }

    /// Whether to start an identity check now.
    pub fn begin_check(&mut self, may_overlap: bool) -> bool {
        let due = time_left(self.next_check_at).is_none() && (may_overlap || self.checks_in_flight == 0);
        if due {
            self.checks_in_flight += 1;
            self.next_check_at = Some(Instant::now() + MAX_REST);
        }
        due
    }

    pub fn awaits_check(&self) -> bool {
        self.checks_in_flight > 0 && matches!(self.status(), ProviderStatus::Unchecked | ProviderStatus::Down)
    }

    pub fn end_check(&mut self, check: IdentityVerdict, sent_at: Instant) {
        self.checks_in_flight -= 1;
        match check {
            IdentityVerdict::Throttled => {}
            IdentityVerdict::Passed if self.is_superseded(sent_at) => {}
            IdentityVerdict::Passed => {
                self.status = ProviderStatus::Healthy;
                self.checked_at = Some(Instant::now());
                self.overtaken_until = None;
            }
            IdentityVerdict::WrongChain(why) => {
                self.status = ProviderStatus::WrongChain;
                self.checked_at = Some(Instant::now());
                self.last_error = Some(why);
            }
            IdentityVerdict::Failed(error) => {
                if self.status == ProviderStatus::Down {
                    self.rest();
                }
                self.failed(&error, 1, sent_at);
            }
        }
    }

    /// Whether an identity check has been answered since.
    fn is_superseded(&self, sent_at: Instant) -> bool {
        self.checked_at.is_some_and(|checked_at| sent_at < checked_at)
    }

    /// Counts calls about to be sent, and returns the first of their ids.
    pub fn count_calls(&mut self, calls: usize) -> u64 {
        let first_id = self.calls + 1;
        self.calls += calls as u64;
        first_id
    }

    pub fn answered(&mut self) {
        self.failures_in_a_row = 0;
        self.overtaken_until = None;
        self.answered_at = Some(Instant::now());
    }

    pub fn has_answered_since(&self, time: Instant) -> bool {
        self.answered_at.is_some_and(|at| at > time)
    }

    pub fn has_answered_lately(&self) -> bool {
        self.answered_at.max(self.checked_at).is_some_and(|at| at.elapsed() < TRUST)
    }

    /// Records that `calls` calls got no answer, through no fault of the provider as a whole.
    pub fn count_errors(&mut self, error: &RpcError, calls: usize) {
        self.errors = self.errors.saturating_add(calls as u64);
        if self.status == ProviderStatus::Healthy {
            self.last_error = Some(error.to_string());
        }
    }

    /// Records that `calls` calls, sent at `sent_at`, got no answer, and takes the provider out of use.
    pub fn failed(&mut self, error: &RpcError, calls: usize, sent_at: Instant) {
        self.errors = self.errors.saturating_add(calls as u64);
        // A superseded failure is left over from an outage that has ended.
        if self.is_superseded(sent_at) || self.status == ProviderStatus::WrongChain {
            return;
        }
        if self.status != ProviderStatus::Down {
            self.rest();
        }
        self.status = ProviderStatus::Down;
        self.last_error = Some(error.to_string());
    }

    /// Puts off the next check, for longer each time.
    fn rest(&mut self) {
        let rest = match self.failures_in_a_row.checked_sub(1) {
            Some(doublings) => MIN_REST.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_REST),
            None => Duration::ZERO,
        };
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.next_check_at = Some(Instant::now() + rest);
    }

    /// Others answered while this one did not, so nobody waits for it until it does.
    pub fn overtaken(&mut self, at_most: Duration) {
        self.overtaken_until = Some(Instant::now() + at_most);
    }

    pub fn is_overtaken(&self) -> bool {
        time_left(self.overtaken_until).is_some()
    }

    pub fn set_height(&mut self, height: u64) {
        self.height = Some((height, Instant::now()));
    }

    pub fn recent_height(&self) -> Option<u64> {
        self.height.filter(|(_, at)| at.elapsed() < MEMORY).map(|(height, _)| height)
    }

    /// Leaves out what the scheduler knows.
    pub fn health(&self, name: &str) -> Health {
        Health {
            name: name.into(),
            status: self.status(),
            height: self.height.map(|(height, _)| height),
            calls: self.calls,
            errors: self.errors,
            last_error: self.last_error.clone(),
            ..Health::default()
        }
    }
}
