//! What an adapter would make of the chain, through providers that lag, sit on forks and withhold things.

use sendonce_core::port::{
    Answer, Answers, Finding, Journaled, Look, Loss, Memo, OutsideTx, Purpose, Receipt, Rejection, Sequence, Sight,
    Spend, Survey, Surveyed, Verdict, View, WalletCoin, Watched,
};
use sendonce_core::{NATIVE, Slot, U256};

use crate::chain::{BLOCK_TIME, BlockId, FINALITY, Fate, Kind, Mined, Sender, Tx, TxId};
use crate::chain::{action_of, hash_of, number_of, work_of};
use crate::dice::Fault;
use crate::world::World;

const NAMES: [&str; 3] = ["a", "b", "c"];

impl World {
    /// The providers that answer, each with its head. Any of them may come first.
    fn answering(&mut self) -> Vec<(&'static str, BlockId)> {
        let mut tips = Vec::new();
        for (name, stuck) in NAMES.into_iter().zip(&self.providers) {
            if !self.dice.holds(Fault::Outage) && !self.dice.strikes(Fault::ProviderSilent, 8) {
                let stuck = stuck.filter(|(_, until)| self.dice.now < *until);
                tips.push((name, stuck.map_or(self.chain.head, |(tip, _)| tip)));
            }
        }
        // What every provider is too far behind to show is a lost transaction that no node shows.
        if let Some((name, tip)) = tips.last_mut().filter(|_| self.comparing) {
            *tip = self.chain.head;
            self.providers
                .iter_mut()
                .zip(NAMES)
                .filter(|(_, other)| other == name)
                .for_each(|(stuck, _)| *stuck = None);
        }
        if tips.len() > 1 {
            let first = self.dice.below(tips.len() as u64) as usize;
            tips.swap(0, first);
        }
        tips
    }

    pub fn look(&mut self, look: &Look) -> Option<Box<View>> {
        let tips = self.answering();
        let tip = tips.first()?.1;
        let mut view = Box::new(View { block_time: Some(BLOCK_TIME), ..View::default() });
        if !look.finality_only {
            self.show_wallet(look, &tips, &mut view);
        }
        for watched in &look.watched {
            match tips.iter().find_map(|(provider, tip)| self.spend(watched, provider, *tip)) {
                Some(spend) => view.spends.push((watched.position, spend)),
                None if self.chain.kind == Kind::Coins => self.show_inputs(watched, tip, &mut view),
                None => {}
            }
        }
        for intent in &look.guarded {
            let event = self.chain.payments(tip, work_of(intent)).next();
            view.guards.extend(event.map(|mined| (intent.id, hash_of(mined.tx), self.chain.reference(mined.block))));
        }
        for (provider, tip) in tips {
            let head = self.chain.blocks[tip].height;
            let mut sight =
                Sight { provider: provider.into(), head, finalized: head.checked_sub(FINALITY), ..Sight::default() };
            let found = view.spends.iter().map(|(_, spend)| spend.block).chain(view.guards.iter().map(|guard| guard.2));
            for height in look.heights.iter().copied().chain(found.map(|block| block.height)) {
                let block = self.chain.ancestor(tip, height).filter(|_| !self.dice.strikes(Fault::HashMissing, 6));
                sight.hashes.extend(block.map(|block| (height, hash_of(block))));
            }
            view.sights.push(sight);
        }
        Some(view)
    }

    fn show_wallet(&mut self, look: &Look, tips: &[(&str, BlockId)], view: &mut View) {
        let (chain, tip) = (&self.chain, tips[0].1);
        let mut balance = chain.balance(&self.dice);
        view.market = Some(chain.market(&self.dice)).filter(|_| !self.dice.strikes(Fault::MarketMissing, 5));
        view.balances.extend(look.tokens.iter().map(|token| (token.clone(), U256::from(balance))));
        match chain.kind {
            Kind::Account => {
                let next = chain.next_nonce(tip);
                let pending = |tip| {
                    if self.dice.holds(Fault::PoolHidden) { chain.next_nonce(tip) } else { chain.pending_nonce(tip) }
                };
                let pending = tips.iter().map(|(_, tip)| pending(*tip)).fold(next, u64::max);
                view.sequence = Some(Sequence { next, pending });
                let pooled_to = chain.pool.iter().map(|id| chain.txs[*id].nonce + 1).max();
                let is_shown = look.comparing && !self.dice.holds(Fault::PoolHidden);
                view.queued_to = pooled_to.filter(|to| is_shown && *to > pending);
            }
            Kind::Coins => {
                for (coin, block) in chain.unspent(tip) {
                    let pooled = chain.pool.iter().any(|id| chain.txs[*id].spends(coin.outpoint));
                    view.coins.push(WalletCoin { coin, usable: !pooled && self.is_deep(block, tip) });
                }
                balance = view.coins.iter().map(|held| held.coin.value).sum();
                // As the real adapter does, it says so once, and keeps in a memo that it has.
                let is_news = |id: &TxId| {
                    !self
                        .journal
                        .memos()
                        .any(|memo| memo.body.as_array().is_some_and(|told| told.iter().any(|told| *told == *id)))
                };
                let news: Vec<TxId> = self.unexplained(tip).map(|(id, _)| id).filter(is_news).collect();
                view.sent_outside = !news.is_empty();
                view.memo = view.sent_outside.then(|| Memo { whole: false, body: news.into() });
            }
            Kind::Relay => {}
        }
        view.balances.insert(NATIVE.into(), U256::from(balance));
        if self.comparing {
            let shown: Vec<TxId> = self.unexplained(tip).map(|(id, _)| id).collect();
            let shown_below = view.queued_to.or(view.sequence.map(|sequence| sequence.pending));
            self.exclude_lost(|id, tx| shown_below.map_or(!shown.contains(&id), |below| tx.nonce >= below));
        }
    }

    fn is_deep(&self, block: BlockId, tip: BlockId) -> bool {
        self.chain.blocks[block].height + self.rules.confirmations <= self.chain.blocks[tip].height + 1
    }

    fn show_inputs(&self, watched: &Watched, tip: BlockId, view: &mut View) {
        let pooled = watched.attempts.iter().find(|(hash, _)| self.chain.pool.contains(&number_of(*hash)));
        view.pooled.extend(pooled.map(|(hash, _)| (watched.position, *hash)));
        for input in watched.inputs.iter().copied() {
            let spent_by = match self.chain.find(tip, |tx| tx.spends(input)) {
                Some(mined) if self.is_deep(mined.block, tip) => Some(hash_of(mined.tx)),
                None if self.chain.inclusion(tip, number_of(input.tx)).is_none() => None,
                _ => continue,
            };
            view.losses.push(Loss { position: watched.position, input, spent_by });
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
            _ if !is_ours(&mined) => Finding::Foreign {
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
        Some(Spend { tx: hash_of(mined.tx), block: chain.reference(mined.block), provider: provider.into(), finding })
    }

    /// The wallet's mined and pooled transactions that the journal does not mention, with their heights.
    fn unexplained(&self, tip: BlockId) -> impl Iterator<Item = (TxId, Option<u64>)> {
        let chain = &self.chain;
        let mined = chain.mined(tip).iter().map(|mined| (mined.tx, Some(chain.blocks[mined.block].height)));
        mined.chain(chain.pool.iter().map(|id| (*id, None))).filter(|(id, _)| {
            chain.txs[*id].sender != Sender::Depositor
                && !self.journal.holds(hash_of(*id))
                && !self.journal.ledger.lane.unexplained.contains_key(&hash_of(*id))
        })
    }

    pub fn survey(&mut self, survey: &Survey) -> Option<Surveyed> {
        let tip = self.answering().first().map(|_| self.chain.head)?;
        if survey.positions.is_some_and(|(_, to)| self.chain.next_nonce(tip) < to) {
            return None;
        }
        let in_range = |tx: &Tx| survey.positions.is_none_or(|(from, to)| (from..to).contains(&tx.nonce));
        let shown: Vec<_> = self.unexplained(tip).filter(|(id, _)| in_range(&self.chain.txs[*id])).collect();
        let known = |id: &TxId| self.journal.ledger.lane.unexplained.contains_key(&hash_of(*id));
        let seen = shown.iter().map(|(id, _)| *id).chain((0..self.chain.txs.len()).filter(known));
        let seen: Vec<_> = seen.flat_map(|id| self.chain.txs[id].works.clone()).collect();
        self.exclude_lost(|_, tx| in_range(tx) && !tx.works.iter().all(|work| seen.contains(work)));
        let outside = |(id, height): (TxId, Option<u64>)| OutsideTx {
            tx: hash_of(id),
            height,
            actions: self.chain.txs[id].works.iter().map(|work| action_of(*work).digest()).collect(),
            summary: String::new(),
        };
        let recent = shown.into_iter().filter(|(_, height)| height.is_none_or(|height| height >= survey.since_height));
        Some(Surveyed { transactions: recent.map(outside).collect(), gap: None })
    }

    /// Keeps out of the run the lost payments that no node shows, unless the journal has a slot that rules them out.
    pub fn exclude_lost(&mut self, hidden: impl Fn(TxId, &Tx) -> bool) {
        for id in 0..self.chain.txs.len() {
            let tx = &self.chain.txs[id];
            let covered = || {
                let ledger = &self.journal.ledger;
                let holds_its_work = |slot: &&Slot| {
                    slot.intents.is_empty()
                        || ledger.members(slot).map(|member| work_of(&member.intent)).eq(tx.works.iter().copied())
                };
                ledger.slots().filter(holds_its_work).any(|slot| match slot.inputs.first() {
                    Some(pinned) => tx.spends(pinned.outpoint),
                    None => slot.position == tx.nonce,
                })
            };
            if tx.lost && !tx.excluded && hidden(id, tx) && !covered() {
                self.chain.txs[id].excluded = true;
                self.dice.say(|| format!("lost transaction #{id} is shown by no node, and is kept out of the run"));
            }
        }
        self.chain.prune_pool();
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

    fn answer(&mut self, id: TxId) -> Answer {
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
    Finding::Receipt(Receipt { verdict, units, price, fee: U256::from(units * price), result: None })
}
