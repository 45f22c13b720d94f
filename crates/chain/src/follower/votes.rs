//! Asks every provider the same question, and says how much each answer counts.

use std::time::Duration;

use sendonce_core::port::ProviderTip;
use sendonce_core::{Millis, quorum};
use tokio::time::Instant;

use super::Follower;
use super::attendance::{Question, WAIT};
use crate::rpc::{Provider, RpcError};

/// One configured provider's answer, if it gave one.
pub struct Vote<T> {
    pub provider: Provider,
    pub answer: Option<T>,
    absent_for: Duration,
}

/// One for each configured provider, best first.
pub struct Votes<T>(pub Vec<Vote<T>>);

impl<T> Votes<T> {
    /// Every answer, whether or not it counts.
    pub fn answers(&self) -> impl Iterator<Item = (&Provider, &T)> {
        self.0.iter().filter_map(|vote| Some((&vote.provider, vote.answer.as_ref()?)))
    }

    /// What a majority of those that count have reached. None while a silent provider is still waited for.
    pub fn agreed(&self, value: impl Fn(&T) -> u64) -> Option<u64> {
        let voters = || self.0.iter().filter(|vote| vote.absent_for < WAIT);
        quorum::reached_by_majority(voters().filter_map(|vote| vote.answer.as_ref()).map(value), voters().count())
    }
}

impl Follower {
    pub fn has_several_providers(&self) -> bool {
        self.0.providers.list().len() > 1
    }

    /// Whether it has been silent or behind for longer than it is waited for.
    pub fn is_left_out(&self, provider: &Provider) -> bool {
        self.absent_for(provider, Question::Head) >= WAIT
    }

    pub(super) fn absent_for(&self, provider: &Provider, question: Question) -> Duration {
        self.followed(provider).map_or(Duration::ZERO, |followed| followed.attendance.lock().absent_for(question))
    }

    /// Asks about a wallet.
    pub async fn poll_account<T, F>(&self, ask: impl Fn(Provider) -> F) -> Votes<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, RpcError>> + Send + 'static,
    {
        if self.has_several_providers() {
            self.heads().await;
        }
        self.poll(Question::Account, ask, |_| true).await
    }

    /// An answer that is not `is_whole` is passed on, but its provider is no more present than a silent one.
    async fn poll<T, F>(
        &self,
        question: Question,
        ask: impl Fn(Provider) -> F,
        is_whole: impl Fn(&T) -> bool + Clone + Send + Sync + 'static,
    ) -> Votes<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, RpcError>> + Send + 'static,
    {
        let asked_at = Instant::now();
        let patience = |provider: &Provider| WAIT.saturating_sub(self.absent_for(provider, question));
        // One that was left out is not waited for, so its answer may come after this poll. It is then back.
        let ask = |provider: Provider| {
            let (follower, is_whole, answer) = (self.clone(), is_whole.clone(), ask(provider.clone()));
            async move {
                let answer = answer.await?;
                if is_whole(&answer) && asked_at.elapsed() < WAIT {
                    follower.followed(&provider)?.attendance.lock().answered(question);
                }
                Ok(answer)
            }
        };
        let answers = self.0.providers.all_for_majority(patience, ask).await;
        let has_answered = |answer: &Result<T, RpcError>| answer.as_ref().is_ok_and(&is_whole);
        // If nobody answers, the fault may be on our side, and the first to be back must not decide alone.
        let is_anyone_there = answers.iter().any(|(_, answer)| has_answered(answer));
        let vote = |(provider, answer): (Provider, Result<T, RpcError>)| {
            if let Some(followed) = self.followed(&provider).ok().filter(|_| is_anyone_there) {
                match has_answered(&answer) {
                    true => followed.attendance.lock().answered(question),
                    false => followed.attendance.lock().missed(question, asked_at),
                }
            }
            Vote { absent_for: self.absent_for(&provider, question), provider, answer: answer.ok() }
        };
        Votes(answers.into_iter().map(vote).collect())
    }

    /// A tip for every configured provider, or none if none answered. `read` is given a provider and the heights to
    /// read: these, and each provider's head, at which a lower fork shows.
    pub async fn weigh_tips<F>(&self, heights: &[u64], read: impl Fn(Provider, Vec<u64>) -> F) -> Vec<ProviderTip>
    where
        F: Future<Output = Result<ProviderTip, RpcError>> + Send + 'static,
    {
        let mut all = heights.to_vec();
        if self.has_several_providers() {
            all.extend(self.heads().await.iter().map(|(_, head)| head.height));
            all.sort_unstable();
            all.dedup();
        }
        self.poll_tips(heights, |provider| read(provider, all.clone())).await
    }

    pub(super) async fn poll_tips<F>(&self, heights: &[u64], read: impl Fn(Provider) -> F) -> Vec<ProviderTip>
    where
        F: Future<Output = Result<ProviderTip, RpcError>> + Send + 'static,
    {
        let heights = heights.to_vec();
        let is_whole = move |tip: &ProviderTip| heights.iter().all(|at| *at > tip.head || tip.hashes.contains_key(at));
        let votes = self.poll(Question::Blocks, read, is_whole).await;
        if votes.answers().next().is_none() {
            return Vec::new();
        }
        let tip = |Vote { provider, answer, absent_for }: Vote<ProviderTip>| ProviderTip {
            provider: provider.name().into(),
            absent_for: absent_for.as_millis().try_into().unwrap_or(Millis::MAX),
            ..answer.unwrap_or_default()
        };
        let providers: Vec<Provider> = votes.0.iter().map(|vote| vote.provider.clone()).collect();
        let tips: Vec<ProviderTip> = votes.0.into_iter().map(tip).collect();
        for (provider, tip) in providers.iter().zip(&tips) {
            // Old blocks say nothing of whether it has left its fork.
            let is_outvoted = quorum::is_outvoted(&tips, tip);
            let shows_the_head = tip.hashes.keys().next_back().is_some_and(|top| *top >= self.known_head());
            if is_outvoted || shows_the_head {
                provider.report_outvoted(is_outvoted);
            }
        }
        tips
    }
}
