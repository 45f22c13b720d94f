//! A chain's list of providers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sendonce_core::quorum;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::call::{is_answer, only};
use super::heads::Heads;
use super::{Call, Health, InvalidUrl, Priority, Provider, ProviderOptions, Reply, RpcError, decode};

/// A provider further than this behind the others is lagging.
pub(crate) const MAX_LAG_BLOCKS: u64 = 2;
const DEFAULT_GRACE: Duration = Duration::from_secs(1);

/// A chain's providers. Clones share everything.
#[derive(Clone)]
pub struct Providers {
    list: Arc<[Provider]>,
    heads: Arc<OnceLock<Heads>>,
    grace: Duration,
    height_probe: Option<HeightProbe>,
    /// Held while heights are probed, so that callers who come together probe once.
    probing: Arc<tokio::sync::Mutex<()>>,
}

/// How to learn a node's height.
#[derive(Clone)]
pub struct HeightProbe {
    pub call: Call,
    pub read: fn(&Reply) -> Result<u64, RpcError>,
    /// The call for the block at a height, by which a node that is far ahead has to bear out its word.
    pub block_at: fn(u64) -> Call,
}

impl Providers {
    /// Does no I/O. The providers are labelled from 1, in the order given.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, options: &ProviderOptions) -> Result<Self, InvalidUrl> {
        let provider = |(number, url): (usize, _)| {
            Provider::new(number, AsRef::<str>::as_ref(&url), options.clone())
                .map_err(|error| InvalidUrl(format!("RPC URL {number}: {error}")))
        };
        let list: Vec<_> = (1..).zip(urls).map(provider).collect::<Result<_, _>>()?;
        if list.is_empty() {
            return Err(InvalidUrl("at least one RPC URL is needed".into()));
        }
        Ok(Self {
            list: list.into(),
            heads: Arc::default(),
            grace: DEFAULT_GRACE,
            height_probe: None,
            probing: Arc::default(),
        })
    }

    /// Sets how long a slow provider is waited for when there is another.
    #[must_use]
    pub fn with_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Lets [`Self::first_answer`] find out who lags when nobody has reported heights lately, as on an idle chain.
    #[must_use]
    pub fn with_height_probe(mut self, probe: HeightProbe) -> Self {
        self.height_probe = Some(probe);
        self
    }

    /// A handle whose calls have this priority, as do the providers that it hands out. It shares everything else.
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self { list: self.list.iter().map(|provider| provider.with_priority(priority)).collect(), ..self.clone() }
    }

    /// Whether the best provider has a rate limit, learnt or configured.
    pub fn is_limited(&self) -> bool {
        self.leader().is_some_and(Provider::is_limited)
    }

    /// Whether calls are waiting for the best provider's rate limit, or were in the last few seconds.
    pub fn is_backlogged(&self) -> bool {
        self.leader().is_some_and(Provider::is_backlogged)
    }

    /// Every provider, in the configured order.
    pub fn list(&self) -> &[Provider] {
        &self.list
    }

    pub fn health(&self) -> Vec<Health> {
        let top = self.top_height();
        self.list.iter().map(|provider| Health { lagging: lags(provider, top), ..provider.health() }).collect()
    }

    /// Every provider: the usable ones first, of those the prompt ones, then those that do not lag, then as
    /// configured. Starts the checks that are due, so it needs a runtime.
    pub fn best(&self) -> Vec<Provider> {
        let top = self.top_height();
        let mut ranked = self.list.to_vec();
        for provider in &ranked {
            provider.check_if_due();
        }
        ranked.sort_by_cached_key(|provider| rank(provider, top));
        ranked
    }

    /// The first of [`Self::best`], without starting a check.
    pub(super) fn leader(&self) -> Option<&Provider> {
        let top = self.top_height();
        self.list.iter().min_by_key(|provider| rank(provider, top))
    }

    /// The height that half of the providers have reached. One that is far ahead is reported only once it has been shown.
    fn top_height(&self) -> u64 {
        let heights: Vec<u64> = self.list.iter().filter_map(|provider| provider.state().recent_height()).collect();
        quorum::reached_by_majority(heights.iter().copied(), heights.len().saturating_sub(1)).unwrap_or(0)
    }

    async fn learn_heights(&self) {
        let is_unranked = |provider: &Provider| {
            is_usable(provider) && !provider.state().is_overtaken() && provider.state().recent_height().is_none()
        };
        let Some(probe) = self.height_probe.as_ref().filter(|_| self.list.iter().any(is_unranked)) else { return };
        let _turn = self.probing.lock().await;
        if !self.list.iter().any(is_unranked) {
            return;
        }
        let ask = |provider: Provider| {
            let HeightProbe { call, read, .. } = probe.clone();
            async move { read(&only(provider.batch(&[call]).await)) }
        };
        let answers = self.all_with(ask).await;
        let heights = || answers.iter().filter_map(|(provider, height)| Some((provider, *height.as_ref().ok()?)));
        let median = quorum::median(heights().map(|(_, height)| height)).unwrap_or(0);
        for (provider, height) in heights() {
            let is_shown = async || {
                let block = only(provider.batch(&[(probe.block_at)(height)]).await);
                matches!(decode::<Option<IgnoredAny>>(&block), Ok(Some(_)))
            };
            provider.report_height(if height - median.min(height) <= MAX_LAG_BLOCKS || is_shown().await {
                height
            } else {
                0
            });
        }
    }

    /// One call, by [`Self::first_answer`]. A result that is not a `T` is garbage.
    pub async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RpcError> {
        decode(&only(self.first_answer(&[call.expecting::<T>()]).await))
    }

    /// Asks the best provider. Calls that it leaves unanswered, or is slow over, go to the next, so the replies may
    /// come from different nodes. A node's error and a `null` are answers.
    pub async fn first_answer(&self, calls: &[Call]) -> Vec<Reply> {
        if let [provider] = &*self.list {
            return provider.batch(calls).await;
        }
        self.learn_heights().await;
        let mut replies: Vec<Reply> = vec![Err(RpcError::Unavailable(String::new())); calls.len()];
        let mut untried = self.best().into_iter();
        let mut asked = FuturesUnordered::new();
        let mut latest = None;
        while !replies.iter().all(is_answer) {
            if let Some(provider) = untried.next() {
                let open = calls.iter().zip(&replies).enumerate().filter(|(_, (_, reply))| !is_answer(reply));
                let (positions, open): (Vec<_>, Vec<_>) = open.map(|(at, (call, _))| (at, call.clone())).unzip();
                latest = Some(provider.clone());
                asked.push(async move { positions.into_iter().zip(provider.batch(&open).await) });
            }
            match timeout(self.grace, asked.next()).await {
                Ok(Some(answers)) => {
                    for (position, new) in answers {
                        if let Some(old) = replies.get_mut(position).filter(|old| tells_more(&new, old)) {
                            *old = new;
                        }
                    }
                }
                Ok(None) => break,
                Err(_) => {
                    if let Some(slow) = latest.take() {
                        overtake(&slow);
                    }
                }
            }
        }
        replies
    }

    /// The same calls to every provider, by [`Self::all_with`].
    pub async fn all(&self, calls: &[Call]) -> Vec<(Provider, Vec<Reply>)> {
        self.batch_on_all(calls, false).await
    }

    /// As [`Self::all`], with [`Provider::batch_in_order`]: for broadcasts.
    pub async fn all_in_order(&self, calls: &[Call]) -> Vec<(Provider, Vec<Reply>)> {
        self.batch_on_all(calls, true).await
    }

    async fn batch_on_all(&self, calls: &[Call], in_order: bool) -> Vec<(Provider, Vec<Reply>)> {
        let shared: Arc<[Call]> = calls.into();
        let ask = |provider: Provider| {
            let calls = shared.clone();
            async move {
                let replies =
                    if in_order { provider.batch_in_order(&calls).await } else { provider.batch(&calls).await };
                // "Not asked" may stand for all the calls only if it is true of all.
                let errors = replies.iter().filter_map(|reply| reply.as_ref().err());
                match errors.min_by_key(|error| matches!(error, RpcError::Unavailable(_))) {
                    Some(error) if !replies.iter().any(is_answer) => Err(error.clone()),
                    _ => Ok(replies),
                }
            }
        };
        let fill = |error| vec![Err(error); calls.len()];
        let results = self.all_with(ask).await;
        results.into_iter().map(|(provider, replies)| (provider, replies.unwrap_or_else(fill))).collect()
    }

    /// Runs `ask` on every usable provider at once, or on all if none is usable. Once one has succeeded the others
    /// get the grace period; then they count as timed out, and finish in the background, unless too many such
    /// tasks pile up. Returns an entry for every provider, best first. Dropping the future ends the tasks.
    pub async fn all_with<T, F>(&self, ask: impl Fn(Provider) -> F) -> Vec<(Provider, Result<T, RpcError>)>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, RpcError>> + Send + 'static,
    {
        self.all_for_majority(|_| Duration::ZERO, ask).await
    }

    /// As [`Self::all_with`], but until a majority of those with any `patience` has succeeded, each of them is waited
    /// for that long.
    pub async fn all_for_majority<T, F>(
        &self,
        patience: impl Fn(&Provider) -> Duration,
        ask: impl Fn(Provider) -> F,
    ) -> Vec<(Provider, Result<T, RpcError>)>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, RpcError>> + Send + 'static,
    {
        let (ranked, asked_at) = (self.best(), Instant::now());
        let voters = ranked.iter().map(patience).enumerate().filter(|(_, patience)| !patience.is_zero());
        let mut open_votes: Vec<_> = voters.map(|(position, patience)| (position, asked_at + patience)).collect();
        let (voters, mut votes) = (open_votes.len(), 0);
        let none_usable = !ranked.iter().any(is_usable);
        let mut running = JoinSet::new();
        let mut handles = Vec::new();
        let mut awaited = Vec::new();
        let mut results = Vec::new();
        for (position, provider) in ranked.iter().enumerate() {
            let refusal = if none_usable || is_usable(provider) { None } else { provider.state().admit().err() };
            if refusal.is_none() {
                handles.push((provider, running.spawn(ask(provider.clone()).map(move |result| (position, result)))));
                if !none_usable && !provider.state().is_overtaken() {
                    awaited.push(position);
                }
            } else {
                open_votes.retain(|(voter, _)| *voter != position);
            }
            results.push(Err(refusal.unwrap_or(RpcError::Timeout)));
        }
        let mut deadline = None;
        loop {
            let patient_until = open_votes.iter().map(|(_, until)| *until).max();
            let next = match (deadline, patient_until.filter(|_| !quorum::is_majority(votes, voters))) {
                (None, _) => running.join_next().await,
                (Some(_), None) if awaited.is_empty() => running.try_join_next(),
                (Some(deadline), until) => {
                    timeout_at(until.unwrap_or(deadline), running.join_next()).await.ok().flatten()
                }
            };
            let Some(joined) = next else { break };
            let Ok((position, result)) = joined else { continue };
            awaited.retain(|other| *other != position);
            let cast = open_votes.extract_if(.., |(voter, _)| *voter == position).count();
            votes += if result.is_ok() { cast } else { 0 };
            if let Some(slot) = results.get_mut(position) {
                deadline = deadline.or(result.is_ok().then(|| Instant::now() + self.grace));
                *slot = result;
            }
        }
        running.detach_all();
        for (provider, task) in handles.into_iter().filter(|(_, task)| !task.is_finished()) {
            provider.adopt_straggler(task);
        }
        awaited.into_iter().filter_map(|position| ranked.get(position)).for_each(overtake);
        ranked.into_iter().zip(results).collect()
    }

    /// The height of the newest block announced by any `ws://` provider, 0 before the first. It is a hint to look at
    /// the chain, not evidence, and also wakes on a reorg and when a subscription starts or ends. The first call
    /// subscribes, for as long as these providers live.
    pub fn new_heads(&self) -> watch::Receiver<u64> {
        self.heads.get_or_init(|| Heads::follow(&self.list)).subscribe()
    }

    /// Whether [`Self::new_heads`] is being fed now. If not, poll.
    pub fn heads_are_live(&self) -> bool {
        self.heads.get().is_some_and(Heads::is_live)
    }
}

fn is_usable(provider: &Provider) -> bool {
    provider.check_if_due().is_usable()
}

/// The lowest is the best.
fn rank(provider: &Provider, top: u64) -> (bool, bool, bool) {
    let is_lagging = lags(provider, top);
    let state = provider.state();
    (!state.status().is_usable(), state.is_overtaken(), is_lagging)
}

fn lags(provider: &Provider, top: u64) -> bool {
    let state = provider.state();
    state.is_outvoted || state.recent_height().is_some_and(|height| top.saturating_sub(height) > MAX_LAG_BLOCKS)
}

fn overtake(provider: &Provider) {
    provider.state().overtaken(provider.limits().timeout);
}

/// An answer beats no answer, which beats not having been asked.
fn tells_more(new: &Reply, old: &Reply) -> bool {
    matches!(old, Err(RpcError::Unavailable(_))) || (is_answer(new) && !is_answer(old))
}
