//! Which optional methods each provider of a chain serves. It is learnt once for all wallets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_chain::rpc::{Call, Provider, Reply, RpcError};
use tokio::time::Instant;

use super::refusal::lacks_method;

/// A provider may gain a method, so it is asked again after this long.
pub const LACKING_FOR: Duration = Duration::from_hours(6);
/// A method whose reply is too slow, too long or too dear is left alone for a while, so that other means get a turn.
const TOO_SLOW_FOR: Duration = Duration::from_secs(60);
const UNUSABLE_FOR: Duration = Duration::from_secs(10);
/// Within what most providers allow for one `eth_getLogs`.
const WIDEST_LOG_RANGE: u64 = 1_000;

#[derive(Default)]
pub struct Methods {
    /// By provider and method.
    known: Mutex<BTreeMap<(String, &'static str), Method>>,
    /// By provider, with when it was learnt.
    log_ranges: Mutex<BTreeMap<String, (u64, Instant)>>,
}

#[derive(Clone, Default)]
struct Method {
    has_answered: bool,
    avoided_until: Option<Instant>,
    /// The last call got no answer, which says nothing of whether the method is served.
    was_silent: bool,
    /// Held by the first caller, so that a hundred wallets do not each find out that it is refused.
    trial: Arc<tokio::sync::Mutex<()>>,
}

impl Methods {
    /// One call of a method that has a fallback. None if the provider is known not to serve it.
    pub async fn ask(&self, provider: &Provider, call: Call) -> Option<Reply> {
        let method = call.method();
        let Method { has_answered, trial, .. } = self.update(provider, method, |known| known.clone());
        let turn = if has_answered { None } else { Some(trial.lock().await) };
        let _turn = turn.filter(|_| !self.update(provider, method, |known| known.has_answered));
        if self.avoids(provider, method) {
            return None;
        }
        let reply = provider.batch(&[call.optional()]).await.pop()?;
        let was_silent = matches!(reply, Err(RpcError::Timeout | RpcError::RateLimited { .. }));
        self.update(provider, method, |known| known.was_silent = was_silent);
        match &reply {
            Err(RpcError::Node(error)) if lacks_method(error) => self.avoid(provider, method, LACKING_FOR),
            Ok(_) | Err(RpcError::Node(_)) => self.update(provider, method, |known| known.has_answered = true),
            Err(RpcError::Timeout) => self.avoid(provider, method, TOO_SLOW_FOR),
            Err(RpcError::Garbage(_) | RpcError::RateLimited { .. }) => self.avoid(provider, method, UNUSABLE_FOR),
            Err(_) => {}
        }
        Some(reply)
    }

    pub fn avoids(&self, provider: &Provider, method: &'static str) -> bool {
        self.update(provider, method, |known| known.avoided_until.is_some_and(|until| Instant::now() < until))
    }

    pub fn was_silent(&self, provider: &Provider, method: &'static str) -> bool {
        self.update(provider, method, |known| known.was_silent)
    }

    pub fn avoid(&self, provider: &Provider, method: &'static str, time: Duration) {
        self.update(provider, method, |known| known.avoided_until = Some(Instant::now() + time));
    }

    fn update<T>(&self, provider: &Provider, method: &'static str, change: impl FnOnce(&mut Method) -> T) -> T {
        change(self.known.lock().entry((provider.name().into(), method)).or_default())
    }

    /// The most blocks to name in one `eth_getLogs`.
    pub fn log_range(&self, provider: &Provider) -> u64 {
        let learnt = self.log_ranges.lock().get(provider.name()).copied();
        learnt.filter(|(_, at)| at.elapsed() < LACKING_FOR).map_or(WIDEST_LOG_RANGE, |(blocks, _)| blocks)
    }

    /// Providers word this refusal in many ways, but those that give a number give their limit.
    pub fn note_refused_range(&self, provider: &Provider, asked: u64, message: &str) {
        let numbers = message.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.parse().ok());
        let stated = numbers.filter(|limit| (2..asked).contains(limit)).max();
        let blocks = stated.unwrap_or(asked / 4).max(1);
        self.log_ranges.lock().insert(provider.name().into(), (blocks, Instant::now()));
    }
}
