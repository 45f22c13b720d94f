//! What nodes take into their pools, and what miners take from them: geth's rules for nonces, Bitcoin Core's for coins.

use sendonce_core::port::{Coin, Market, Outpoint, Price, Purpose, Rejection, Terms};

use crate::chain::{BlockId, Chain, Kind, Sender, Tx, TxNumber, id_of, number_of};
use crate::dice::{Dice, Fault};

pub const FEE_CAP: u64 = 10_000;
pub const GAS: u64 = 100;
const USUAL_FEE: u64 = 1_000;
/// A replacement of coins pays this rate for its own relay.
const INCREMENT: u64 = 100;

pub fn plain_terms(purpose: Purpose, price: u64) -> Terms {
    let price = Price { max: price, tip: Some(price) };
    Terms { purpose, price, units: GAS, inputs: Vec::new(), change: Vec::new(), fee: 0 }
}

impl Chain {
    pub fn market(&self, dice: &Dice) -> Market {
        // A spike climbs past the cap, and past a cancel's ceiling too.
        let spike = if dice.holds(Fault::FeeSpike) { [3, 8, 15, 25][self.height() as usize / 3 % 4] } else { 1 };
        Market {
            base: USUAL_FEE * spike * self.price_unit,
            tip: INCREMENT * self.price_unit,
            one_price: self.kind == Kind::Coins,
            ..Market::default()
        }
    }

    /// An account's balance. Drained, it covers nothing, or a cancel alone.
    pub fn balance(&self, dice: &Dice) -> u64 {
        let level = if dice.holds(Fault::BalanceDrained) { self.height() / 4 % 2 * 220_000 } else { 1_000_000_000 };
        level * self.price_unit
    }

    fn is_affordable(&self, tx: &Tx, dice: &Dice) -> bool {
        tx.terms.price.max * tx.terms.units + 20_000 * tx.works.len() as u64 <= self.balance(dice)
    }

    /// The first nonce that is neither spent nor pooled.
    pub fn pending_nonce(&self, tip: BlockId) -> u64 {
        let is_pooled = |nonce: &u64| self.pool.iter().any(|id| self.txs[*id].nonce == *nonce);
        (self.next_nonce(tip)..).find(|nonce| !is_pooled(nonce)).unwrap_or(0)
    }

    fn parents(&self, id: TxNumber) -> impl Iterator<Item = TxNumber> {
        let parents = self.txs[id].terms.inputs.iter().map(|coin| number_of(coin.outpoint.tx));
        parents.filter(|parent| *parent < self.txs.len() && self.inclusion(self.head, *parent).is_none())
    }

    pub fn is_mineable(&self, id: TxNumber, dice: &Dice) -> bool {
        let (tx, base) = (&self.txs[id], self.market(dice).base);
        match self.kind {
            _ if tx.sender == Sender::Depositor => true,
            _ if dice.holds(Fault::Congestion) => false,
            Kind::Account => {
                tx.nonce == self.next_nonce(self.head) && tx.terms.price.max >= base && self.is_affordable(tx, dice)
            }
            Kind::Coins => {
                let pays = |fee: u64, units: u64| fee * 1_000 >= base * units;
                let children = self.pool.iter().filter(|child| self.parents(**child).any(|parent| parent == id));
                let mut children = children.map(|child| &self.txs[*child].terms);
                self.parents(id).next().is_none()
                    && (pays(tx.terms.fee, tx.terms.units)
                        || children.any(|child| pays(tx.terms.fee + child.fee, tx.terms.units + child.units)))
            }
            Kind::Relay => true,
        }
    }

    pub fn prune_pool(&mut self) {
        let is_void = |chain: &Self, id: TxNumber| {
            chain.txs[id].written_off
                || chain.ruled_out(chain.head, id).is_some()
                || chain.parents(id).any(|parent| !chain.pool.contains(&parent))
        };
        while let Some(index) = self.pool.iter().position(|id| is_void(self, *id)) {
            self.pool.remove(index);
        }
    }

    /// Puts a transaction in the pool whatever it pays, as a miner who has it can.
    pub fn force(&mut self, id: TxNumber) {
        self.txs[id].left = true;
        if !self.txs[id].written_off && !self.is_unsendable(id) {
            let mut pool = std::mem::take(&mut self.pool);
            pool.retain(|other| *other != id && !self.conflict(&self.txs[id], &self.txs[*other]));
            pool.push(id);
            self.pool = pool;
            self.prune_pool();
        }
    }

    pub fn is_unsendable(&self, id: TxNumber) -> bool {
        self.txs[id].works.iter().any(|work| self.unsendable.contains(work))
    }

    pub fn offer(&mut self, id: TxNumber, dice: &Dice) -> Result<(), Rejection> {
        match self.kind {
            _ if self.is_unsendable(id) => Err(Rejection::Permanent),
            _ if self.pool.contains(&id) => return Ok(()),
            _ if self.ruled_out(self.head, id).is_some() => Err(Rejection::SlotUsed),
            Kind::Coins => self.admit_coins(id, dice),
            Kind::Account | Kind::Relay => self.admit_nonce(&self.txs[id], dice),
        }?;
        self.force(id);
        Ok(())
    }

    fn rivals<'a>(&'a self, tx: &'a Tx) -> impl Iterator<Item = TxNumber> {
        self.pool.iter().copied().filter(move |other| self.conflict(tx, &self.txs[*other]))
    }

    fn admit_nonce(&self, tx: &Tx, dice: &Dice) -> Result<(), Rejection> {
        let outbids = |old: Price| {
            let by_a_tenth = |new: u64, old: u64| new > old && new * 10 >= old * 11;
            let new = tx.terms.price;
            by_a_tenth(new.max, old.max) && by_a_tenth(new.tip.unwrap_or(new.max), old.tip.unwrap_or(old.max))
        };
        match self.rivals(tx).next() {
            _ if !self.is_affordable(tx, dice) => Err(Rejection::InsufficientFunds),
            Some(rival) if !outbids(self.txs[rival].terms.price) => Err(Rejection::ReplacementUnderpriced),
            Some(_) => Ok(()),
            None if dice.holds(Fault::PoolLimit) && self.pool.len() > self.txs.len() / 16 => Err(Rejection::PoolFull),
            None if dice.holds(Fault::GapsRefused) && tx.nonce > self.pending_nonce(self.head) => Err(Rejection::Gap),
            None => Ok(()),
        }
    }

    fn admit_coins(&self, id: TxNumber, dice: &Dice) -> Result<(), Rejection> {
        let tx = &self.txs[id];
        let is_evicted = |other: &&TxNumber| {
            self.rivals(tx).any(|rival| rival == **other || self.parents(**other).any(|parent| parent == rival))
        };
        let evicted: u64 = self.pool.iter().filter(is_evicted).map(|other| self.txs[*other].terms.fee).sum();
        // A payee can hang a large child on a payment, which a replacement would have to pay for.
        let pinned = dice.holds(Fault::Pinning) && self.rivals(tx).any(|rival| !self.txs[rival].works.is_empty());
        match () {
            () if self.parents(id).any(|parent| !self.pool.contains(&parent)) => Err(Rejection::Gap),
            () if pinned || tx.terms.fee * 1_000 < evicted * 1_000 + INCREMENT * tx.terms.units => {
                Err(Rejection::ReplacementUnderpriced)
            }
            () => Ok(()),
        }
    }

    pub fn deposit(&mut self, value: u64) {
        let source = Outpoint { tx: id_of(1_000_000 + self.txs.len()), index: 0 };
        let inputs = vec![Coin { outpoint: source, value }];
        let terms = Terms { inputs, change: vec![value], ..plain_terms(Purpose::Pay, 0) };
        let id = self.add(Tx::new(Sender::Depositor, 0, terms, Vec::new()));
        self.force(id);
    }
}
