//! Faults that come of themselves, and not in answer to anything that the lane does.

use sendonce_core::port::{Price, Purpose, Terms, Topic};
use sendonce_core::{Input, Millis, NATIVE};

use crate::chain::{BLOCK_TIME, FINALITY, Kind, Sender, Tx, id_of};
use crate::check::Checked;
use crate::dice::Fault;
use crate::journal::Journal;
use crate::pool::plain_terms;
use crate::world::{Event, World, conditions};

fn topics() -> [Topic; 9] {
    use Topic::*;
    [Account, OutsideUse, Fees, CancelUnits, Balance(NATIVE.into()), Spenders, Blocks, Guards, Matches]
}

impl World {
    pub fn chaos(&mut self) -> Checked {
        use Fault::*;
        let own: &[Fault] = match self.chain.kind {
            Kind::Account => &[SignerDown, PoolLimit, GapsRefused, PoolHidden, BalanceDrained, SpendersHidden],
            Kind::Coins => &[SignerDown, Pinning],
            Kind::Relay => &[RelaySlow],
        };
        for fault in [Outage, SlowProviders, SearchCutShort, FeeSpike, Congestion, Halt, NullReceipts, OrphanedReceipts]
            .iter()
            .chain(own)
        {
            if !self.dice.holds(*fault) && self.dice.strikes(*fault, 6) {
                let duration = self.spell();
                self.dice.prolong(*fault, duration);
            }
        }
        self.upset_providers();
        self.upset_one_provider();
        self.upset_chain();
        self.upset_process()?;
        if self.chain.kind != Kind::Relay {
            self.upset_pool();
            self.lose_journal();
            for fault in [OutsideUnrelated, OutsideSpeedUp, OutsideCancel] {
                if self.dice.tempts(fault, 6) {
                    self.send_outside(fault);
                }
            }
        }
        if self.dice.strikes(Revocation, 10) {
            let work = self.dice.below(self.works.len() as u64) as usize;
            let credential =
                if self.limits.works.contains(&work) { crate::limits::CAPPED_KEY.into() } else { work.to_string() };
            self.revoked.push(credential.clone());
            self.tell(Input::Revoked(credential));
        }
        if self.dice.strikes(KeyRepeated, 4) {
            let work = self.dice.below(self.works.len() as u64) as usize;
            self.request(work);
        }
        if self.dice.strikes(Meddling, 2) {
            self.meddle();
        }
        if self.dice.one_in(16) {
            self.tell(Input::Refresh);
        }
        if self.dice.one_in(3) {
            self.attend();
        }
        self.follow_up()
    }

    fn spell(&mut self) -> Millis {
        self.dice.below(12 * BLOCK_TIME)
    }

    fn upset_providers(&mut self) {
        for fault in [Fault::TopicFails, Fault::TopicHangs] {
            if !self.dice.holds(fault) && self.dice.strikes(fault, 4) {
                let duration = self.spell();
                self.dice.prolong(fault, duration);
                self.troubled_topic = self.dice.pick(topics()).unwrap_or(Topic::Account);
                self.dice.say(|| format!("  {:?}", self.troubled_topic));
            }
        }
        if self.dice.strikes(Fault::ConditionsChange, 4) {
            self.conditions = conditions(&mut self.dice);
            self.conditions.backlogged = self.conditions.limited && self.dice.one_in(2);
            self.tell(Input::Conditions(self.conditions));
        }
    }

    /// Any provider may be away, but only the same one is ever wrong, and only where there are others.
    fn upset_one_provider(&mut self) {
        use Fault::*;
        if self.dice.strikes(ProviderAway, 5) {
            let (index, until) = (self.dice.below(self.providers.len() as u64) as usize, self.dice.now + self.spell());
            self.providers[index].away_until = until;
            self.dice.say(|| format!("  provider {index} until {until}"));
        }
        let flaws: &[Fault] = match self.chain.kind {
            _ if self.providers.len() == 1 => &[],
            Kind::Account => &[
                HeadOverstated,
                FinalTooEarly,
                OwnChain,
                NonceOverstated,
                PendingOverstated,
                ReceiptsWithheld,
                ReceiptsStale,
            ],
            Kind::Coins => &[HeadOverstated, FinalTooEarly, OwnChain],
            Kind::Relay => &[HeadOverstated, FinalTooEarly, OwnChain, ReceiptsWithheld, ReceiptsStale],
        };
        let now = self.dice.now;
        for flaw in flaws.iter().copied() {
            if self.providers[0].flaw.is_none_or(|(_, until)| until <= now) && self.dice.strikes(flaw, 4) {
                let until = now + 2 * self.spell();
                self.dice.say(|| format!("  provider 0 until {until}"));
                self.providers[0].flaw = Some((flaw, until));
                if flaw == OwnChain {
                    self.providers[0].stuck = Some((self.chain.head, until));
                }
            }
        }
    }

    /// A provider on a chain of its own gets blocks at least as fast as the others.
    pub fn grow_own_chain(&mut self) {
        let provider = &mut self.providers[0];
        let is_apart = provider.flaw.is_some_and(|(flaw, until)| flaw == Fault::OwnChain && self.dice.now < until);
        if let Some((tip, _)) = provider.stuck.as_mut().filter(|_| is_apart) {
            for _ in 0..=self.dice.below(2) {
                *tip = self.chain.mine_aside(*tip, &mut self.dice);
            }
        }
    }

    fn upset_chain(&mut self) {
        let forks = self.dice.strikes(Fault::Fork, 5);
        if forks || self.dice.strikes(Fault::ProviderStuck, 5) {
            let (index, until) = (self.dice.below(self.providers.len() as u64) as usize, self.dice.now + self.spell());
            self.providers[index].stuck = Some((self.chain.head, until));
            self.dice.say(|| format!("  provider {index} until {until}"));
        }
        if forks || self.dice.strikes(Fault::Reorg, 3) {
            let depth = 1 + self.dice.below(FINALITY);
            self.chain.reorg(depth, &mut self.dice);
        }
        if self.chain.kind == Kind::Coins && self.dice.one_in(5) {
            self.chain.deposit(20_500);
        }
    }

    fn upset_pool(&mut self) {
        let chain = &mut self.chain;
        if !chain.pool.is_empty() && self.dice.strikes(Fault::Eviction, 2) {
            chain.pool.retain(|id| chain.txs[*id].sender == Sender::Depositor || self.dice.one_in(3));
            chain.prune_pool();
        }
        if self.dice.tempts(Fault::LateDuplicate, 2)
            && let Some(id) = self.dice.pick((0..chain.txs.len()).filter(|id| chain.txs[*id].left))
        {
            self.dice.count(Fault::LateDuplicate);
            chain.force(id);
        }
    }

    fn upset_process(&mut self) -> Checked {
        let (epoch, now) = (self.journal.epoch, self.dice.now);
        let Some(holder) = self.instances.iter().position(|instance| instance.epoch == epoch) else { return Ok(()) };
        if self.dice.strikes(Fault::ClockJump, 6) {
            self.instances[holder].skew = self.skew();
        } else if self.dice.strikes(Fault::Takeover, 6) {
            let (stall, skew) = (self.dice.below(3 * BLOCK_TIME), self.skew());
            self.instances[holder].stalled_until = now + stall;
            self.schedule(stall + 2 * BLOCK_TIME, Event::Stop(epoch));
            self.start(skew)?;
        } else if self.dice.strikes(Fault::Crash, 4) {
            self.crash(epoch);
        }
        Ok(())
    }

    fn lose_journal(&mut self) {
        let remains = match &self.backup {
            _ if self.dice.strikes(Fault::JournalDeleted, 20) => Journal::default(),
            // A backup says that it is one. A failover that loses commits does not.
            Some(backup) if self.dice.strikes(Fault::Rollback, 4) => {
                Journal { is_copy: self.dice.one_in(2), ..(**backup).clone() }
            }
            None if self.dice.tempts(Fault::Rollback, 2) => {
                self.dice.say(|| "the journal is copied".into());
                return self.backup = Some(Box::new(self.journal.clone()));
            }
            _ => return,
        };
        self.journal = remains;
        self.backup = None;
        for (id, tx) in self.chain.txs.iter_mut().enumerate() {
            tx.lost = !tx.works.is_empty() && !self.journal.holds(id_of(id));
        }
        self.scanned_to = 0;
        self.instances.clear();
        self.crash(self.journal.epoch);
        for work in 0..self.works.len() {
            let delay = self.dice.below(3 * BLOCK_TIME);
            self.schedule(delay, Event::Request(work));
        }
    }

    fn send_outside(&mut self, fault: Fault) {
        let (chain, dice) = (&self.chain, &mut self.dice);
        let tx = if fault == Fault::OutsideUnrelated {
            let coin = dice.pick(chain.unspent(chain.head)).map(|(coin, _)| coin);
            let nonce = if dice.one_in(2) { chain.next_nonce(chain.head) } else { chain.pending_nonce(chain.head) };
            let terms = Terms {
                inputs: Vec::from_iter(coin),
                fee: 2_000,
                ..plain_terms(Purpose::Pay, 5_000 * chain.price_unit)
            };
            (coin.is_some() || chain.kind == Kind::Account).then(|| Tx::new(Sender::Outsider, nonce, terms, Vec::new()))
        } else {
            let ours = chain.pool.iter().map(|id| &chain.txs[*id]).filter(|tx| tx.sender == Sender::Lane);
            dice.pick(ours).map(|ours| {
                let cancel = Terms { purpose: Purpose::Cancel, change: Vec::new(), ..ours.terms.clone() };
                match fault {
                    Fault::OutsideSpeedUp => {
                        // A new price wipes out the mark.
                        let Price { max, tip } = ours.terms.price;
                        let price = Price { max: max + max / 8, tip: tip.map(|tip| tip + tip / 8) };
                        Tx { sender: Sender::Outsider, terms: Terms { price, ..ours.terms.clone() }, ..ours.clone() }
                    }
                    _ => Tx::new(Sender::Outsider, ours.nonce, cancel, Vec::new()),
                }
            })
        };
        if let Some(tx) = tx {
            self.dice.count(fault);
            let id = self.chain.add(tx);
            self.chain.force(id);
            self.dice.say(|| format!("  #{id} {:?}", self.chain.txs[id]));
        }
    }
}
