//! One look at the chain. It takes one round trip unless a slot has been spent.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use alloy_primitives::{Address, Bytes, U64, U256};
use alloy_sol_types::SolValue;
use sendonce_chain::rpc::{Call, Provider, Reply, RpcError};
use sendonce_core::port::{BlockRef, Look, Market, Sequence, Sight, Spend, View};
use sendonce_core::{NATIVE, Position};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::observer::{Finalized, Questions, Seen};
use super::receipts::{Found, MAX_RECEIPTS_A_LOOK, Open};
use super::{EvmAccount, Sender, guard, relay, search};
use crate::network::Finality;
use crate::node::{TRANSFER_GAS, decode_at};
use crate::request::balance_data;

/// On Arbitrum a cancel's gas moves with the parent chain's prices.
const CANCEL_GAS_LIFE: Duration = Duration::from_secs(10);
/// For a delegated account whose code refuses the no-op. It spends the nonce all the same.
const CANCEL_GAS_UNESTIMATED: u64 = 200_000;

/// Where the first round trip has each reply. The nonce comes first, so that nothing else is older.
const NEXT: usize = 0;
const PENDING: usize = 1;
const BALANCES: usize = 2;

#[derive(Default)]
pub struct CancelGas(Option<(u64, Instant)>);

impl CancelGas {
    fn is_stale(&self) -> bool {
        self.0.is_none_or(|(_, at)| at.elapsed() > CANCEL_GAS_LIFE)
    }

    fn learn(&mut self, estimate: Result<U64, RpcError>) {
        let units = match estimate.map(|gas| gas.to::<u64>()) {
            Ok(gas) if gas <= TRANSFER_GAS => TRANSFER_GAS,
            Ok(gas) => gas.saturating_mul(2),
            Err(RpcError::Node(_)) => self.units().max(CANCEL_GAS_UNESTIMATED),
            Err(_) => return,
        };
        self.0 = Some((units, Instant::now()));
    }

    fn units(&self) -> u64 {
        self.0.map_or(CANCEL_GAS_UNESTIMATED, |(units, _)| units)
    }
}

/// A look under way.
struct Looking<'a> {
    account: &'a EvmAccount,
    look: &'a Look,
    /// The most advanced first.
    seen: Vec<Seen>,
    balances: BTreeMap<String, U256>,
    spends: BTreeMap<Position, Spend>,
}

impl EvmAccount {
    pub(super) async fn view(&self, look: &Look) -> Option<View> {
        let whole = !look.finality_only || !look.watched.is_empty();
        let questions = self.first_questions(look, whole);
        let estimate_at = questions.calls.len().checked_sub(1).filter(|at| *at > BALANCES + look.tokens.len());
        let mut seen = self.observer.ask_all(questions).await;

        // The highest nonce alone would follow a provider that is stuck on an orphaned branch.
        let next_of = |seen: &Seen| decode_at::<U256>(&seen.replies, BALANCES).ok().and(nonce(seen, NEXT));
        seen.sort_by_cached_key(|seen| Reverse((next_of(seen).is_some(), seen.head, next_of(seen))));
        let source = seen.first()?;
        let next = if whole { Some(next_of(source)?) } else { None };
        let pending = seen.iter().filter_map(|seen| nonce(seen, PENDING)).max().unwrap_or(0);
        let sequence = next.map(|next| Sequence { next, pending: pending.max(next) });
        let sequence =
            sequence.filter(|_| matches!(self.sender, Sender::Own { .. } | Sender::Onlooker { relayed: false }));
        if let Some(at) = estimate_at {
            self.cancel_gas.lock().learn(decode_at(&source.replies, at));
        }
        let cancel_units = self.cancel_gas.lock().units().min(self.observer.network.max_gas);
        let market = source.market.map(|market| Market { cancel_units, ..market });
        let balances = read_balances(look, source.replies.get(BALANCES..).unwrap_or_default());

        let waiting = look.watched.last().is_some_and(|slot| sequence.is_none_or(|seen| slot.position >= seen.next));
        self.waits.lock().looked(self.millis(), source.head, waiting);

        let mut looking = Looking { account: self, look, seen, balances, spends: BTreeMap::new() };
        match sequence {
            Some(sequence) => looking.find_spenders(sequence.next).await,
            None => looking.find_relayed().await,
        }
        let mut guards = guard::find(&self.observer, &looking.providers(), &look.guarded, looking.head()).await;
        if !guards.is_empty() {
            looking.look_again(guards.iter().map(|(_, _, block)| block.height).collect()).await;
            guards.retain(|(_, _, block)| looking.holds(block));
        }
        let queued_to = match sequence.filter(|_| look.comparing) {
            Some(sequence) => self.observer.queued_to(sequence.pending).await,
            None => None,
        };
        let sights = self.sights(looking.seen);
        let gaps = self.observer.headers.lock().gaps();
        let block_time = self.waits.lock().block_time(gaps);
        let (balances, spends) = (looking.balances, looking.spends.into_iter().collect());
        Some(View { sights, block_time, market, balances, sequence, queued_to, spends, guards, ..View::default() })
    }

    pub(super) fn millis(&self) -> u64 {
        self.opened_at.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }

    fn first_questions(&self, look: &Look, whole: bool) -> Questions {
        let finalized = matches!(self.observer.network.finality, Finality::TagOr(_));
        let mut questions =
            Questions { finalized, heights: look.heights.iter().copied().collect(), ..Questions::default() };
        if whole {
            let wallet = self.observer.address;
            questions.market = true;
            questions.calls = vec![self.observer.nonce_call("latest"), self.observer.nonce_call("pending")];
            questions.calls.extend(balance_calls(wallet, look, "latest"));
            if self.cancel_gas.lock().is_stale() {
                questions.calls.push(Call::new("eth_estimateGas", [json!({ "from": wallet, "to": wallet })]));
            }
            let gaps = self.observer.headers.lock().gaps();
            questions.heights.extend(self.waits.lock().heights_to_sample(&gaps));
        }
        questions
    }

    fn sights(&self, seen: Vec<Seen>) -> Vec<Sight> {
        // On a chain that has the tag, a depth could call a block final too early.
        let has_tag =
            self.observer.network.has_finalized_tag(seen.iter().any(|seen| matches!(seen.finalized, Finalized::At(_))));
        let sight = |seen: Seen| {
            let finalized = match (self.observer.network.finality, seen.finalized) {
                (Finality::Depth(depth), _) => seen.head.checked_sub(depth),
                (Finality::TagOr(_), Finalized::At(height)) => Some(height.min(seen.head)),
                (Finality::TagOr(depth), Finalized::NoSuchTag) if !has_tag => seen.head.checked_sub(depth),
                (Finality::TagOr(_), _) => None,
            };
            Sight { provider: seen.provider.name().into(), head: seen.head, finalized, hashes: seen.hashes }
        };
        seen.into_iter().map(sight).collect()
    }
}

impl Looking<'_> {
    fn providers(&self) -> Vec<Provider> {
        self.seen.iter().map(|seen| seen.provider.clone()).collect()
    }

    fn head(&self) -> u64 {
        self.seen.iter().map(|seen| seen.head).max().unwrap_or(0)
    }

    async fn find_spenders(&mut self, next: Position) {
        let (account, providers) = (self.account, self.providers());
        let mut open = Open::new(self.look.watched.iter().filter(|slot| slot.position < next));
        for provider in &providers {
            if !open.is_empty() && self.spends.len() < MAX_RECEIPTS_A_LOOK {
                self.accept(account.observer.receipts(provider, &open).await, &mut open).await;
            }
        }
        if self.spends.len() < MAX_RECEIPTS_A_LOOK {
            // Looks do not overlap, so nobody misses the trails meanwhile.
            let mut trails = std::mem::take(&mut *account.trails.lock());
            let found = search::search(&account.observer, &providers, &open, self.head(), &mut trails).await;
            self.accept(found, &mut open).await;
            if let Some(provider) = providers.first() {
                account.observer.discount_reverted(provider, &mut self.spends).await;
            }
            trails.remember(&self.spends);
            *account.trails.lock() = trails;
        }
        account.observer.explain_reverts(&providers, &open, &mut self.spends).await;
    }

    async fn find_relayed(&mut self) {
        let mut open = Open::new(self.look.watched.iter().filter(|slot| !slot.attempts.is_empty()));
        for provider in self.providers() {
            self.accept(relay::receipts(&self.account.observer, &provider, &open).await, &mut open).await;
        }
    }

    /// Keeps what is in a block of the most advanced provider's chain. An orphan's slot stays open for other means.
    async fn accept(&mut self, found: Vec<Found>, open: &mut Open<'_>) {
        if found.is_empty() {
            return;
        }
        self.look_again(found.iter().map(|(_, spend)| spend.block.height).collect()).await;
        for (position, spend) in found {
            if self.holds(&spend.block) && open.close(position) {
                self.spends.insert(position, spend);
            }
        }
    }

    fn holds(&self, block: &BlockRef) -> bool {
        self.seen.iter().find_map(|seen| seen.hashes.get(&block.height)) == Some(&block.hash)
    }

    /// Reads heads and hashes afresh, and the balances at a block that is no older than anything found.
    async fn look_again(&mut self, found_at: Vec<u64>) {
        let (observer, look) = (&self.account.observer, self.look);
        let newest = found_at.iter().copied().fold(self.head(), u64::max);
        let spent_at = self.spends.values().map(|spend| spend.block.height);
        let heights = look.heights.iter().copied().chain(spent_at).chain(found_at).collect();
        let calls = if self.balances.is_empty() {
            Vec::new()
        } else {
            balance_calls(observer.address, look, U64::from(newest))
        };
        let mut again = observer.ask_all(Questions { calls, heights, ..Questions::default() }).await;
        for (rank, seen) in self.seen.iter_mut().enumerate() {
            // Hashes from before the find vouch for nothing.
            seen.hashes.clear();
            if let Some(new) = again.iter_mut().find(|new| new.provider.name() == seen.provider.name()) {
                (seen.head, seen.hashes) = (new.head, std::mem::take(&mut new.hashes));
                if rank == 0 {
                    self.balances.extend(read_balances(look, &new.replies));
                }
            }
        }
    }
}

fn nonce(seen: &Seen, at: usize) -> Option<Position> {
    decode_at::<U64>(&seen.replies, at).ok().map(|nonce| nonce.to())
}

fn balance_calls(wallet: Address, look: &Look, block: impl Serialize + Copy) -> Vec<Call> {
    let data = balance_data(wallet);
    let of_token = |token| Call::new("eth_call", (json!({ "to": token, "data": data }), block));
    [Call::new("eth_getBalance", (wallet, block))].into_iter().chain(look.tokens.iter().map(of_token)).collect()
}

/// Leaves out what could not be read.
fn read_balances(look: &Look, replies: &[Reply]) -> BTreeMap<String, U256> {
    let coin = decode_at(replies, 0).ok().map(|balance| (NATIVE.to_owned(), balance));
    let of_token = |(at, token): (usize, &String)| {
        let output: Bytes = decode_at(replies, at).ok()?;
        Some((token.clone(), U256::abi_decode(&output).ok()?))
    };
    coin.into_iter().chain((1..).zip(&look.tokens).filter_map(of_token)).collect()
}
