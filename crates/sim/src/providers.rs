//! What an adapter would make of the chain, through providers that lag, sit on forks and withhold things.

use sendonce_core::port::{
    AccountQuery, AccountState, Answer, Answers, Checkpoint, CoinSet, Finding, GuardEvents, Journaled, Loss,
    Observation, Query, Receipt, Rejection, Sequence, SlotStates, Spend, SpendersQuery, Spends, Verdict, Vouch,
    WalletCoin, Watched,
};
use sendonce_core::{Canon, Millis, NATIVE, U256, canon, quorum};

use crate::chain::{BLOCK_TIME, BlockId, FINALITY, Kind, Mined, Tx, TxNumber, id_of, number_of, work_of};
use crate::dice::Fault;
use crate::pool::GAS;
use crate::roll_call::{Voter, agreed, answering};
use crate::world::World;

impl World {
    /// None if too few providers answer.
    pub fn observe(&mut self, query: &Query) -> Option<Vec<Observation>> {
        if self.dice.holds(Fault::TopicFails) && query.topic() == self.troubled_topic {
            return None;
        }
        let voters = self.roll_call()?;
        let observation = match query {
            Query::Account(query) if self.chain.kind == Kind::Coins => return self.read_coins(query, &voters),
            Query::Account(query) => self.read_account(query, &voters)?,
            Query::OutsideUse { expected } => {
                self.note_nonces_shown(&voters, false);
                let highest = answering(&voters).map(|(voter, tip)| self.pending_nonce(voter, tip)).max()?;
                match expected.contains(&highest) {
                    true => Observation::NoOutsideUse,
                    false => self.read_account(&AccountQuery::default(), &voters)?,
                }
            }
            Query::Fees if self.dice.strikes(Fault::MarketMissing, 5) => return None,
            Query::Fees => {
                Observation::Fees { height: self.agreed_height(&voters), market: self.chain.market(&self.dice) }
            }
            Query::CancelUnits => Observation::CancelUnits(GAS),
            Query::Balance { asset, .. } => {
                Observation::Balance { asset: asset.clone(), amount: U256::from(self.chain.balance(&self.dice)) }
            }
            Query::Spenders(query) => Observation::Spends(self.search(query, &voters, &voters)),
            Query::Matches(query) => Observation::Matches(self.search(query, &voters, &voters)),
            Query::Blocks(query) => Observation::Blocks(self.tips(query, &voters)),
            Query::Guards(intents) => {
                let mut found = Vec::new();
                for intent in intents {
                    let event = self.chain.payments(voters[0].tip?, work_of(intent)).next();
                    found.extend(event.map(|mined| (intent.id, id_of(mined.tx), self.chain.reference(mined.block))));
                }
                let tips = self.tips_at(found.iter().map(|(.., block)| block.height).collect(), &voters);
                Observation::Guards(GuardEvents { found, tips })
            }
        };
        Some(vec![observation])
    }

    fn read_account(&mut self, query: &AccountQuery, voters: &[Voter]) -> Option<Observation> {
        let mut height = self.agreed_height(voters);
        let (mut slots, mut vouch) = (SlotStates::Relay, Vouch::Yes);
        if self.chain.kind == Kind::Account {
            height = height.min(agreed(voters, |voter, tip| self.stated_height(voter, tip))?);
            slots = SlotStates::Sequence(self.sequence(voters, query.comparing)?);
            self.note_nonces_shown(voters, query.comparing);
            if query.comparing {
                vouch = self.vouch(voters, query.now);
            }
        }
        Some(Observation::Account(AccountState { provider: voters[0].name.into(), height, slots, vouch }))
    }

    fn next_nonce(&self, voter: &Voter, tip: BlockId) -> u64 {
        self.chain.next_nonce(tip) + if voter.has(Fault::NonceOverstated) { 2 } else { 0 }
    }

    fn pending_nonce(&self, voter: &Voter, tip: BlockId) -> u64 {
        let pending = if self.dice.holds(Fault::PoolHidden) { 0 } else { self.chain.pending_nonce(tip) };
        pending.max(self.next_nonce(voter, tip)) + if voter.has(Fault::PendingOverstated) { 1_000 } else { 0 }
    }

    fn sequence(&self, voters: &[Voter], comparing: bool) -> Option<Sequence> {
        let pending = agreed(voters, |voter, tip| self.pending_nonce(voter, tip))?;
        let pooled_to = self.chain.pool.iter().map(|id| self.chain.txs[*id].nonce + 1).max();
        Some(Sequence {
            next: agreed(voters, |voter, tip| self.next_nonce(voter, tip))?,
            pending,
            highest: answering(voters).map(|(voter, tip)| self.pending_nonce(voter, tip)).max()?,
            highest_next: answering(voters).map(|(voter, tip)| self.next_nonce(voter, tip)).max()?,
            queued_to: pooled_to.filter(|to| comparing && !self.dice.holds(Fault::PoolHidden) && *to > pending),
        })
    }

    /// A count shows a transaction that any one provider holds, unless the journal has another to explain it.
    fn note_nonces_shown(&mut self, voters: &[Voter], comparing: bool) {
        self.note_shown(|world, id| {
            let (chain, nonce) = (&world.chain, world.chain.txs[id].nonce);
            let is_pooled = chain.pool.contains(&id) && !world.dice.holds(Fault::PoolHidden);
            let holds = |tip| {
                chain.inclusion(tip, id).is_some() || (is_pooled && (comparing || nonce < chain.pending_nonce(tip)))
            };
            !world.journal.explains(nonce) && answering(voters).any(|(_, tip)| holds(tip))
        });
    }

    fn vouch(&self, voters: &[Voter], now: Millis) -> Vouch {
        let by_age = |(_, tip): (&Voter, BlockId)| match self.conditions.steady {
            true => Vouch::by_age(now.saturating_sub(self.chain.blocks[tip].made_at), BLOCK_TIME),
            false => Vouch::Yes,
        };
        let best = answering(voters).map(by_age).max().unwrap_or(Vouch::No);
        if voters.iter().any(|voter| voter.tip.is_none()) { best.min(Vouch::Unsure) } else { best }
    }

    /// The adapter keeps the blocks that it has read, so a node that only lags behind them takes no coin back.
    fn is_behind_scan(&self, tip: BlockId) -> bool {
        tip != self.scanned_to
            && self.chain.is_under(tip, self.scanned_to)
            && self.chain.is_under(self.scanned_to, self.chain.head)
    }

    /// The node to read coins from, and the newest of its blocks that the nodes agree on.
    fn choose_node(&mut self, voters: &[Voter]) -> Option<(Voter, Option<BlockId>)> {
        if voters.iter().all(|voter| voter.tip == voters[0].tip) {
            self.are_nodes_split = false;
            return Some((voters[0], voters[0].tip))
                .filter(|_| !voters[0].tip.is_some_and(|tip| self.is_behind_scan(tip)));
        }
        let heights = || answering(voters).map(|(_, tip)| self.chain.blocks[tip].height);
        let heights = heights().min()?.saturating_sub(2 * FINALITY)..=heights().max()?;
        let mut tips = self.tips_at(heights.collect(), voters);
        let is_anyone_silent = voters.iter().any(|voter| voter.tip.is_none());
        self.are_nodes_split = quorum::conflict(&tips).is_some() || (self.are_nodes_split && is_anyone_silent);
        for tip in tips.iter_mut().filter(|_| self.are_nodes_split) {
            tip.absent_for = 0;
        }
        let verdict = |block: BlockId| canon(&tips, self.chain.reference(block));
        let rank = |(_, tip): &(&Voter, BlockId)| {
            let (height, is_disputed) = (self.chain.blocks[*tip].height, verdict(*tip) == Canon::Disputed);
            let has_read = self.chain.is_under(self.scanned_to, *tip);
            (verdict(*tip) == Canon::Orphaned, !has_read, is_disputed, if is_disputed { height } else { !height })
        };
        let (node, tip) = answering(voters).filter(|(_, tip)| !self.is_behind_scan(*tip)).min_by_key(rank)?;
        let mut blocks = (0..=self.chain.blocks[tip].height).rev().filter_map(|at| self.chain.ancestor(tip, at));
        Some((*node, blocks.find(|block| matches!(verdict(*block), Canon::Canonical { .. }))))
    }

    /// One reading of the blocks gives the coins, their spenders and their sum.
    fn read_coins(&mut self, query: &AccountQuery, voters: &[Voter]) -> Option<Vec<Observation>> {
        let (node, agreed) = self.choose_node(voters)?;
        let tip = node.tip?;
        self.scanned_to = tip;
        let asked = SpendersQuery { watched: query.watched.clone(), heights: Vec::new() };
        let mut spends = self.search(&asked, &[node], voters);
        let Some(agreed) = agreed else { return Some(vec![Observation::Spends(spends)]) };

        let (chain, mut seen) = (&self.chain, CoinSet::default());
        for (coin, block) in chain.unspent(tip) {
            let pooled = chain.pool.iter().any(|id| chain.txs[*id].spends(coin.outpoint));
            seen.coins.push(WalletCoin { coin, usable: !pooled && self.is_deep(block, agreed) });
        }
        let balance: u64 = seen.coins.iter().map(|held| held.coin.value).sum();
        for watched in &query.watched {
            if spends.found.iter().all(|(position, _)| *position != watched.position) {
                self.show_inputs(watched, tip, &mut seen, &mut spends);
            }
        }
        if agreed != tip {
            spends.losses.clear();
        }

        // As the real adapter does, it says so once, and keeps in a checkpoint that it has.
        let is_held = |world: &Self, id| world.chain.inclusion(tip, id).is_some() || world.chain.pool.contains(&id);
        let shown = (0..chain.txs.len()).filter(|id| is_held(self, *id) && self.is_unexplained(*id));
        let news: Vec<TxNumber> = shown.filter(|id| !self.journal.was_told_of(*id)).collect();
        self.note_shown(is_held);
        seen.sent_outside = !news.is_empty();
        let checkpoint =
            seen.sent_outside.then(|| Observation::Checkpoint(Checkpoint { whole: false, body: news.into() }));

        let is_unsure = query.comparing && voters.iter().any(|voter| voter.tip != Some(tip));
        let account = Observation::Account(AccountState {
            provider: node.name.into(),
            height: self.chain.blocks[agreed].height,
            slots: SlotStates::Coins(seen),
            vouch: if is_unsure { Vouch::Unsure } else { Vouch::Yes },
        });
        let balance = Observation::Balance { asset: NATIVE.into(), amount: U256::from(balance) };
        Some(checkpoint.into_iter().chain([account, Observation::Spends(spends), balance]).collect())
    }

    /// Asks `readers` for the spenders, and all the voters for their blocks.
    fn search(&mut self, query: &SpendersQuery, readers: &[Voter], voters: &[Voter]) -> Spends {
        let cut_short = self.chain.kind != Kind::Coins
            && (self.dice.holds(Fault::SearchCutShort) || self.dice.strikes(Fault::SearchCutShort, 4));
        // It gets through the first half of the slots, or one fewer.
        let reached = if cut_short {
            query.watched.len().div_ceil(2) - usize::from(self.dice.strikes(Fault::LostReply, 2))
        } else {
            query.watched.len()
        };
        let mut found = Vec::new();
        for slot in &query.watched[..reached] {
            // Whether a nonce has been mined is asked of one provider. Only a spent one is worth asking the others.
            let asked = if slot.looks_spent || self.chain.kind != Kind::Account { readers.len() } else { 1 };
            for (voter, tip) in answering(&readers[..asked]) {
                found.extend(self.spend(slot, voter, tip).map(|spend| (slot.position, spend)));
            }
        }
        let mut tips = Vec::new();
        if !found.is_empty() || self.chain.kind == Kind::Coins {
            let heights = found.iter().map(|(_, spend)| spend.block.height).chain(query.heights.iter().copied());
            tips = self.tips_at(heights.collect(), voters);
        }
        // The adapter would drop a receipt whose block is gone. Here the lane gets it if there is no better one.
        found.sort_by_key(|(position, spend)| {
            let verdict = canon(&tips, spend.block);
            let is_shown = verdict != Canon::Orphaned && tips.iter().any(|tip| tip.shows(spend.block));
            (*position, !matches!(verdict, Canon::Canonical { .. }), !is_shown, spend.finding == Finding::Unreadable)
        });
        found.dedup_by_key(|(position, _)| *position);
        self.note_shown(|_, id| found.iter().any(|(_, spend)| spend.tx == id_of(id)));
        Spends { found, tips, cut_short, ..Spends::default() }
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

    fn spend(&mut self, watched: &Watched, voter: &Voter, tip: BlockId) -> Option<Spend> {
        let lacks_receipt = self.dice.holds(Fault::NullReceipts) || voter.has(Fault::ReceiptsWithheld);
        let finds_nothing = lacks_receipt && self.dice.one_in(2);
        let keeps_orphans = self.dice.holds(Fault::OrphanedReceipts) || voter.has(Fault::ReceiptsStale);
        let (chain, dice) = (&self.chain, &self.dice);
        let is_ours = |mined: &Mined| watched.attempts.iter().any(|(hash, _)| number_of(*hash) == mined.tx);
        let first_receipt = || chain.blocks.iter().flat_map(|block| block.mined.iter()).copied().find(is_ours);
        let mined = keeps_orphans.then(first_receipt).flatten().or_else(|| match chain.kind {
            Kind::Account => chain.find(tip, |tx| tx.nonce == watched.position),
            Kind::Coins => chain.spender(tip, *watched.inputs.first()?),
            Kind::Relay => chain.mined(tip).iter().copied().find(is_ours),
        })?;
        let tx = &chain.txs[mined.tx];
        let finding = match () {
            _ if chain.kind == Kind::Account && dice.holds(Fault::SpendersHidden) => return None,
            _ if chain.kind == Kind::Account && !is_ours(&mined) && !watched.looks_spent => return None,
            _ if chain.kind == Kind::Coins && !is_ours(&mined) && self.is_of_another_slot(mined.tx, watched) => {
                Finding::Displaced
            }
            _ if !is_ours(&mined) => self.foreign(mined, voter),
            _ if finds_nothing => return None,
            _ if lacks_receipt => Finding::Unreadable,
            _ => receipt(tx, chain.verdicts(&mined, &watched.places)),
        };
        Some(Spend { tx: id_of(mined.tx), block: chain.reference(mined.block), provider: voter.name.into(), finding })
    }

    fn is_of_another_slot(&self, id: TxNumber, watched: &Watched) -> bool {
        let mut others = self.journal.ledger.slots().filter(|slot| slot.position != watched.position);
        others.any(|slot| slot.purpose_of(id_of(id)).is_some())
    }

    pub fn broadcast(&mut self, transactions: &[Journaled]) -> Vec<Answers> {
        let mut all = Vec::new();
        for voter in self.reach_providers() {
            let answer = |sent: &Journaled| match voter.tip.is_some() {
                true => self.answer(number_of(sent.signed().hash)),
                false => Answer::Unknown,
            };
            all.push(Answers { provider: voter.name.into(), answers: transactions.iter().map(answer).collect() });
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

fn receipt(tx: &Tx, (verdict, exceptions): (Verdict, Vec<(usize, Verdict)>)) -> Finding {
    let (units, price) = (tx.terms.units, tx.terms.price.max);
    Finding::Receipt(Receipt {
        verdict,
        exceptions,
        units,
        price,
        fee: U256::from(units * price),
        result: None,
        logged: Vec::new(),
    })
}
