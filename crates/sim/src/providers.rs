//! What an adapter would make of the chain, through providers that lag, sit on forks and withhold things.

use sendonce_core::port::{
    AccountQuery, AccountState, Answer, Answers, BlocksQuery, Checkpoint, CoinSet, Finding, GuardEvents, HistoryScan,
    HistoryScanEnd, HistoryScanProgress, HistoryScanRound, Journaled, Loss, Observation, OutsideTx, ProviderTip,
    Purpose, Query, Receipt, Rejection, Sequence, SlotStates, Spend, Spends, Verdict, WalletCoin, Watched,
};
use sendonce_core::{NATIVE, U256};

use crate::chain::{BlockId, FINALITY, Fate, Kind, Mined, Sender, Tx, TxNumber};
use crate::chain::{action_of, hash_of, id_of, number_of, work_of};
use crate::dice::Fault;
use crate::pool::GAS;
use crate::world::World;

const NAMES: [&str; 3] = ["a", "b", "c"];

impl World {
    /// The providers that answer, each with its head.
    pub fn answering(&mut self) -> Vec<(&'static str, BlockId)> {
        let mut tips = Vec::new();
        for (name, stuck) in NAMES.into_iter().zip(&self.providers) {
            if !self.dice.holds(Fault::Outage) && !self.dice.strikes(Fault::ProviderSilent, 8) {
                let stuck = stuck.filter(|(_, until)| self.dice.now < *until);
                tips.push((name, stuck.map_or(self.chain.head, |(tip, _)| tip)));
            }
        }
        if tips.len() > 1 && !self.keeps_order {
            let first = self.dice.below(tips.len() as u64) as usize;
            tips.swap(0, first);
        }
        tips
    }

    /// None if no provider answers.
    pub fn observe(&mut self, query: &Query) -> Option<Vec<Observation>> {
        if self.dice.holds(Fault::TopicFails) && query.topic() == self.troubled_topic {
            return None;
        }
        let tips = self.answering();
        let (provider, tip) = *tips.first()?;
        let height = self.chain.blocks[tip].height;
        let account = |slots| {
            Observation::Account(AccountState {
                provider: provider.into(),
                height,
                slots,
                vouch: sendonce_core::port::Vouch::Yes,
            })
        };
        let observation = match query {
            Query::Account(query) => match self.chain.kind {
                Kind::Account => account(SlotStates::Sequence(self.sequence(&tips, query.comparing))),
                Kind::Coins => {
                    let (provider, tip) = tips.iter().copied().find(|(_, tip)| !self.is_behind_scan(*tip))?;
                    return Some(self.read_coins(query, provider, tip));
                }
                Kind::Relay => account(SlotStates::Relay),
            },
            Query::OutsideUse { expected } => match self.sequence(&tips, false) {
                sequence if expected.contains(&sequence.pending) => Observation::NoOutsideUse,
                sequence => account(SlotStates::Sequence(sequence)),
            },
            Query::Fees if self.dice.strikes(Fault::MarketMissing, 5) => return None,
            Query::Fees => Observation::Fees { height, market: self.chain.market(&self.dice) },
            Query::CancelUnits => Observation::CancelUnits(GAS),
            Query::Balance { asset, .. } => {
                Observation::Balance { asset: asset.clone(), amount: U256::from(self.chain.balance(&self.dice)) }
            }
            Query::Spenders(asked) | Query::Matches(asked) => {
                let mut spends = self.search(&asked.watched, &tips);
                if !spends.found.is_empty() {
                    let heights = spends.found.iter().map(|(_, spend)| spend.block.height);
                    let heights = heights.chain(asked.heights.iter().copied()).collect();
                    let tips = self.answering();
                    spends.tips = self.show(&BlocksQuery { heights, ..BlocksQuery::default() }, &tips);
                }
                if matches!(query, Query::Matches(_)) {
                    Observation::Matches(spends)
                } else {
                    Observation::Spends(spends)
                }
            }
            Query::Blocks(query) => Observation::Blocks(self.show(query, &tips)),
            Query::Guards(intents) => {
                let mut found = Vec::new();
                for intent in intents {
                    let event = self.chain.payments(tip, work_of(intent)).next();
                    found.extend(event.map(|mined| (intent.id, id_of(mined.tx), self.chain.reference(mined.block))));
                }
                let heights = found.iter().map(|(.., block)| block.height).collect();
                let tips = self.show(&BlocksQuery { heights, head: true, ..BlocksQuery::default() }, &tips);
                Observation::Guards(GuardEvents { found, tips })
            }
        };
        Some(vec![observation])
    }

    /// As the follower does, it shows no more than was asked for.
    fn show(&mut self, query: &BlocksQuery, tips: &[(&str, BlockId)]) -> Vec<ProviderTip> {
        let mut shown = Vec::new();
        for &(provider, tip) in tips {
            let newest = self.chain.blocks[tip].height;
            let finalized = newest.checked_sub(FINALITY).filter(|_| !query.awaiting_finality.is_empty());
            let mut one = ProviderTip { provider: provider.into(), finalized, ..ProviderTip::default() };
            let final_heights = query.awaiting_finality.iter().filter(|height| Some(**height) <= finalized);
            for &height in query.heights.iter().chain(final_heights) {
                let block = self.chain.ancestor(tip, height).filter(|_| !self.dice.strikes(Fault::HashMissing, 6));
                one.hashes.extend(block.map(|block| (height, hash_of(block))));
            }
            let highest_shown = finalized.max(one.hashes.keys().next_back().copied()).unwrap_or(0);
            one.head = if query.head { newest } else { highest_shown };
            shown.push(one);
        }
        shown
    }

    fn sequence(&mut self, tips: &[(&str, BlockId)], comparing: bool) -> Sequence {
        let (chain, is_pool_hidden) = (&self.chain, self.dice.holds(Fault::PoolHidden));
        let next = chain.next_nonce(tips[0].1);
        let pending = |tip| if is_pool_hidden { chain.next_nonce(tip) } else { chain.pending_nonce(tip) };
        let pending = tips.iter().map(|(_, tip)| pending(*tip)).fold(next, u64::max);
        let pooled_to = chain.pool.iter().map(|id| chain.txs[*id].nonce + 1).max();
        let queued_to = pooled_to.filter(|to| comparing && !is_pool_hidden && *to > pending);
        if self.comparing {
            self.note_hidden(tips[0].1, |_, tx| tx.nonce >= queued_to.unwrap_or(pending));
        }
        Sequence { next, pending, highest: pending, highest_next: next, queued_to }
    }

    /// The adapter keeps the blocks that it has read, so a node that only lags behind them takes no coin back.
    fn is_behind_scan(&self, tip: BlockId) -> bool {
        let is_under = |low: BlockId, high| self.chain.ancestor(high, self.chain.blocks[low].height) == Some(low);
        tip != self.scanned_to && is_under(tip, self.scanned_to) && is_under(self.scanned_to, self.chain.head)
    }

    /// One reading of the blocks gives the coins, their spenders and their sum.
    fn read_coins(&mut self, query: &AccountQuery, provider: &'static str, tip: BlockId) -> Vec<Observation> {
        self.scanned_to = tip;
        let (chain, mut seen) = (&self.chain, CoinSet::default());
        for (coin, block) in chain.unspent(tip) {
            let pooled = chain.pool.iter().any(|id| chain.txs[*id].spends(coin.outpoint));
            seen.coins.push(WalletCoin { coin, usable: !pooled && self.is_deep(block, tip) });
        }
        let balance: u64 = seen.coins.iter().map(|held| held.coin.value).sum();
        // As the real adapter does, it says so once, and keeps in a checkpoint that it has.
        let was_told = |id: TxNumber| {
            self.journal
                .checkpoints()
                .any(|checkpoint| checkpoint.body.as_array().is_some_and(|told| told.iter().any(|told| *told == id)))
        };
        let shown: Vec<TxNumber> = self.unexplained(tip).map(|(id, _)| id).collect();
        let news: Vec<TxNumber> = shown.iter().copied().filter(|id| !was_told(*id)).collect();
        seen.sent_outside = !news.is_empty();
        let checkpoint =
            seen.sent_outside.then(|| Observation::Checkpoint(Checkpoint { whole: false, body: news.into() }));
        if self.comparing {
            self.note_hidden(tip, |id, _| !shown.contains(&id));
        }

        let mut spends = self.search(&query.watched, &[(provider, tip)]);
        for watched in &query.watched {
            if !spends.cut_short && spends.found.iter().all(|(position, _)| *position != watched.position) {
                self.show_inputs(watched, tip, &mut seen, &mut spends);
            }
        }
        let heights = spends.found.iter().map(|(_, spend)| spend.block.height).collect();
        spends.tips = self.show(&BlocksQuery { heights, head: true, ..BlocksQuery::default() }, &[(provider, tip)]);
        let height = self.chain.blocks[tip].height;
        let account = Observation::Account(AccountState {
            provider: provider.into(),
            height,
            slots: SlotStates::Coins(seen),
            vouch: sendonce_core::port::Vouch::Yes,
        });
        let balance = Observation::Balance { asset: NATIVE.into(), amount: U256::from(balance) };
        checkpoint.into_iter().chain([account, Observation::Spends(spends), balance]).collect()
    }

    fn search(&mut self, watched: &[Watched], tips: &[(&str, BlockId)]) -> Spends {
        let cut_short = self.chain.kind != Kind::Coins
            && (self.dice.holds(Fault::SearchCutShort) || self.dice.strikes(Fault::SearchCutShort, 4));
        // It gets through the first half of the slots, or one fewer.
        let reached = if cut_short {
            watched.len().div_ceil(2) - usize::from(self.dice.strikes(Fault::LostReply, 2))
        } else {
            watched.len()
        };
        let mut found = Vec::new();
        for slot in &watched[..reached] {
            let spend = tips.iter().find_map(|(provider, tip)| self.spend(slot, provider, *tip));
            found.extend(spend.map(|spend| (slot.position, spend)));
        }
        Spends { found, cut_short, ..Spends::default() }
    }

    pub fn is_deep(&self, block: BlockId, tip: BlockId) -> bool {
        self.chain.blocks[block].height + self.rules.confirmations <= self.chain.blocks[tip].height + 1
    }

    fn show_inputs(&self, watched: &Watched, tip: BlockId, seen: &mut CoinSet, spends: &mut Spends) {
        let pooled = watched.attempts.iter().find(|(hash, _)| self.chain.pool.contains(&number_of(*hash)));
        seen.pooled.extend(pooled.map(|(hash, _)| (watched.position, *hash)));
        for input in watched.inputs.iter().copied() {
            let spent_by = match self.chain.find(tip, |tx| tx.spends(input)) {
                Some(mined) if self.is_deep(mined.block, tip) => Some(id_of(mined.tx)),
                None if self.chain.inclusion(tip, number_of(input.tx)).is_none() => None,
                _ => continue,
            };
            spends.losses.push(Loss { position: watched.position, input, spent_by });
        }
    }

    fn spend(&mut self, watched: &Watched, provider: &str, tip: BlockId) -> Option<Spend> {
        let (chain, dice) = (&self.chain, &mut self.dice);
        let is_ours = |mined: &Mined| watched.attempts.iter().any(|(hash, _)| number_of(*hash) == mined.tx);
        let first_receipt = || chain.blocks.iter().flat_map(|block| block.mined.iter()).copied().find(is_ours);
        let mined = dice.holds(Fault::OrphanedReceipts).then(first_receipt).flatten().or_else(|| match chain.kind {
            Kind::Account => chain.find(tip, |tx| tx.nonce == watched.position),
            Kind::Coins => chain.spender(tip, *watched.inputs.first()?),
            Kind::Relay => chain.mined(tip).iter().copied().find(is_ours),
        })?;
        let tx = &chain.txs[mined.tx];
        let finding = match mined.fate {
            _ if chain.kind == Kind::Account && dice.holds(Fault::SpendersHidden) => return None,
            _ if chain.kind == Kind::Account && !is_ours(&mined) && !watched.looks_spent => return None,
            _ if !is_ours(&mined) => Finding::Foreign {
                envelope: None,
                actions: tx.works.iter().map(|work| action_of(*work).digest()).collect(),
                to_self: tx.terms.purpose == Purpose::Cancel,
                summary: String::new(),
            },
            _ if dice.holds(Fault::NullReceipts) && dice.one_in(2) => return None,
            _ if dice.holds(Fault::NullReceipts) => Finding::Unreadable,
            Fate::Done => receipt(tx, Verdict::Success),
            Fate::Reverted => receipt(tx, Verdict::Reverted("it reverted".into())),
            Fate::NoEffect => receipt(tx, Verdict::EffectNotObserved("no transfer was logged".into())),
        };
        Some(Spend { tx: id_of(mined.tx), block: chain.reference(mined.block), provider: provider.into(), finding })
    }

    /// The wallet's mined and pooled transactions that the journal does not mention, with their heights.
    fn unexplained(&self, tip: BlockId) -> impl Iterator<Item = (TxNumber, Option<u64>)> {
        let chain = &self.chain;
        let mined = chain.mined(tip).iter().map(|mined| (mined.tx, Some(chain.blocks[mined.block].height)));
        mined.chain(chain.pool.iter().map(|id| (*id, None))).filter(|(id, _)| {
            chain.txs[*id].sender != Sender::Depositor
                && !self.journal.holds(id_of(*id))
                && self.journal.ledger.lane.unexplained.get(id_of(*id)).is_none()
        })
    }

    /// A round reads the blocks from where the last one stopped, and the last round reads the pool too.
    pub fn history_scan(&mut self, history_scan: &HistoryScan) -> Option<HistoryScanRound> {
        let tip = self.answering().first()?.1;
        if history_scan.positions.is_some_and(|(_, to)| self.chain.next_nonce(tip) < to) {
            return None;
        }
        let top = self.chain.blocks[tip].height;
        let cursor = history_scan.progress.as_ref().and_then(|progress| progress.cursor.as_u64());
        let from = cursor.unwrap_or(history_scan.since_height);
        // Only what is final is put behind the cursor, since a reorg could move a transaction under it.
        let sealed = top.saturating_sub(FINALITY);
        let stop = (from < sealed && self.dice.one_in(2)).then(|| from + 1 + self.dice.below(sealed - from));
        let in_range = |tx: &Tx| history_scan.positions.is_none_or(|(from, to)| (from..to).contains(&tx.nonce));
        let shown: Vec<_> = self.unexplained(tip).filter(|(id, _)| in_range(&self.chain.txs[*id])).collect();
        if stop.is_none() {
            let known = |id: &TxNumber| self.journal.ledger.lane.unexplained.get(id_of(*id)).is_some();
            let seen = shown.iter().map(|(id, _)| *id).chain((0..self.chain.txs.len()).filter(known));
            let seen: Vec<_> = seen.flat_map(|id| self.chain.txs[id].works.clone()).collect();
            self.note_hidden(tip, |_, tx| in_range(tx) && !tx.works.iter().all(|work| seen.contains(work)));
        }
        let outside = |(id, height): (TxNumber, Option<u64>)| OutsideTx {
            envelope: None,
            tx: id_of(id),
            height,
            actions: self.chain.txs[id].works.iter().map(|work| action_of(*work).digest()).collect(),
            summary: String::new(),
        };
        let is_read = |height: Option<u64>| (from..stop.unwrap_or(u64::MAX)).contains(&height.unwrap_or(u64::MAX - 1));
        let transactions = shown.into_iter().filter(|(_, height)| is_read(*height)).map(outside).collect();
        let end = stop.map_or(HistoryScanEnd::Finished { gap: None }, |stop| {
            HistoryScanEnd::Unfinished(HistoryScanProgress {
                cursor: stop.into(),
                note: String::new(),
                steps_left: top - stop,
            })
        });
        Some(HistoryScanRound { transactions, end })
    }

    pub fn broadcast(&mut self, transactions: &[Journaled]) -> Vec<Answers> {
        let answering = self.answering();
        let mut all = Vec::new();
        for provider in NAMES.into_iter().take(self.providers.len()) {
            let reached = answering.iter().any(|(name, _)| *name == provider);
            let answer = |sent: &Journaled| match reached {
                true => self.answer(number_of(sent.signed().hash)),
                false => Answer::Unknown,
            };
            all.push(Answers { provider: provider.into(), answers: transactions.iter().map(answer).collect() });
        }
        all
    }

    fn answer(&mut self, id: TxNumber) -> Answer {
        if !self.chain.is_unsendable(id) && self.dice.strikes(Fault::SwallowedSend, 2) {
            return Answer::Accepted;
        }
        let mut refusal = self.chain.offer(id, &self.dice).err();
        if self.dice.strikes(Fault::FalseError, 2) {
            refusal = self.dice.pick(Rejection::ALL.iter().copied());
        }
        refusal.map_or(Answer::Accepted, |rejection| Answer::Refused(rejection, rejection.as_str().into()))
    }
}

fn receipt(tx: &Tx, verdict: Verdict) -> Finding {
    let (units, price) = (tx.terms.units, tx.terms.price.max);
    Finding::Receipt(Receipt {
        verdict,
        exceptions: Vec::new(),
        units,
        price,
        fee: U256::from(units * price),
        result: None,
    })
}
