//! What can be read from a transaction alone, and hashes in the core's byte order.

use alloy_primitives::B256;
use bdk_wallet::bitcoin::hashes::Hash;
use bdk_wallet::bitcoin::{Address, Amount, OutPoint, Sequence, Transaction, TxOut, Txid};
use sendonce_core::intent::Digest;
use sendonce_core::port::{Outpoint, TxId};
use sendonce_core::{Decimal, U256, action_digest};
use serde::{Deserialize, Serialize};

use crate::keys::Keys;
use crate::settings::DECIMALS;

/// Signals replacement like the usual value, which is one higher. It tells a child, which the lane does not list, from
/// a cancel that the journal has lost: both only pay the wallet back.
pub const CHILD_SEQUENCE: Sequence = Sequence(0xffff_fffc);

/// A summary names this many of a transaction's payments.
const PAYMENTS_NAMED: usize = 3;

/// In the byte order that explorers show, which is the reverse of Bitcoin's own.
pub fn shown(hash: impl Hash<Bytes = [u8; 32]>) -> B256 {
    let mut bytes = hash.to_byte_array();
    bytes.reverse();
    bytes.into()
}

pub fn shown_txid(txid: Txid) -> TxId {
    shown(txid).into()
}

pub fn native_hash<Native: Hash<Bytes = [u8; 32]>>(hash: B256) -> Native {
    let mut bytes = hash.0;
    bytes.reverse();
    Native::from_byte_array(bytes)
}

pub fn txid(id: TxId) -> Txid {
    native_hash(id.to_hash())
}

pub fn native_outpoint(outpoint: Outpoint) -> OutPoint {
    OutPoint::new(txid(outpoint.tx), outpoint.index)
}

pub fn shown_outpoint(outpoint: OutPoint) -> Outpoint {
    Outpoint { tx: shown_txid(outpoint.txid), index: outpoint.vout }
}

pub fn inputs(tx: &Transaction) -> impl Iterator<Item = OutPoint> {
    tx.input.iter().map(|input| input.previous_output)
}

/// What no other transaction of the same chain can also use: its inputs, or for a coinbase its height.
pub fn claims(tx: &Transaction, height: u64) -> Vec<OutPoint> {
    if tx.is_coinbase() {
        vec![OutPoint::new(Txid::all_zeros(), u32::try_from(height).unwrap_or(u32::MAX))]
    } else {
        inputs(tx).collect()
    }
}

/// The outputs that pay the wallet.
pub fn received<'a>(tx: &'a Transaction, keys: &'a Keys) -> impl Iterator<Item = (OutPoint, &'a TxOut)> {
    let mut txid = None;
    let ours = (0..).zip(&tx.output).filter(|(_, output)| keys.owns(&output.script_pubkey));
    ours.map(move |(vout, output)| (OutPoint::new(*txid.get_or_insert_with(|| tx.compute_txid()), vout), output))
}

pub fn is_child(tx: &Transaction, keys: &Keys) -> bool {
    matches!(&tx.input[..], [only] if only.sequence == CHILD_SEQUENCE)
        && tx.output.iter().all(|output| keys.owns(&output.script_pubkey))
}

pub fn total(amounts: impl IntoIterator<Item = Amount>) -> Option<u64> {
    amounts.into_iter().try_fold(0u64, |sum, amount| sum.checked_add(amount.to_sat()))
}

/// What a transaction pays to others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payments {
    pub actions: Vec<Digest>,
    pub summary: String,
}

impl Payments {
    pub fn of(tx: &Transaction, keys: &Keys) -> Self {
        let others = tx.output.iter().filter(|output| !keys.owns(&output.script_pubkey));
        let addressed =
            |output: &TxOut| Some((Address::from_script(&output.script_pubkey, keys.network).ok()?, output.value));
        let paid: Vec<_> = others.filter_map(addressed).collect();
        let action = |(to, value): &(Address, Amount)| {
            action_digest(&to.to_string(), U256::from(value.to_sat()), to.script_pubkey().as_bytes())
        };
        Self { actions: paid.iter().map(action).collect(), summary: summary(&paid) }
    }
}

fn summary(paid: &[(Address, Amount)]) -> String {
    let in_btc = |sats: u64| Decimal::from_units(U256::from(sats), DECIMALS);
    let (named, rest) = paid.split_at(paid.len().min(PAYMENTS_NAMED));
    let mut parts: Vec<_> = named.iter().map(|(to, value)| format!("{} BTC to {to}", in_btc(value.to_sat()))).collect();
    if !rest.is_empty() {
        let sum = total(rest.iter().map(|(_, value)| *value)).unwrap_or(u64::MAX);
        parts.push(format!("and {} BTC in {} more output(s)", in_btc(sum), rest.len()));
    }
    if parts.is_empty() { "pays no address outside the wallet".into() } else { format!("pays {}", parts.join(", ")) }
}
