//! The codes by which an account's transaction names its work, so that the chain can stand in for a lost journal.
//!
//! The [`Tag`] stands for the idempotency key. The mark is a keyed hash of the tag, the position and the action, by
//! which a lane knows its own transactions. Together they fill the low bits of the tip, the gas limit and the fee cap.
//! Transactions stay on the chain for ever, so nothing here may change.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};

use crate::Position;
use crate::amount::U256;
use crate::intent::{Digest, digest, hash_parts};
use crate::port::{Envelope, Price};

const TAG_BITS: u32 = 30;
/// A reader tries each of the six layouts, so a stranger's transaction passes less often than once in 2^24 times.
const MARK_BITS: u32 = 27;
/// How many bits go into the tip and the gas limit. The fee cap takes the rest.
///
/// Only the tip is paid, so it takes what the price allows. The other two multiply to the balance that a node asks to
/// see, and are split to keep that small.
const LAYOUTS: [(u32, u32); 6] = [(24, 5), (20, 10), (15, 15), (12, 16), (8, 17), (0, 20)];
/// The tip rises by less than this part of the price that is paid.
const PAID_PARTS: u64 = 128;
/// A sheet has fewer rows than this.
const ROW_NUMBERS: u32 = 1 << 20;

/// Stands for an idempotency key. The rows of one payee in one sheet have consecutive tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(pub u32);

/// What a wallet needs to mark its transactions and to read their marks.
#[derive(Clone)]
pub struct Tagging {
    secret: B256,
    /// The highest gas limit that the chain takes.
    max_units: u64,
}

/// What the codes may do to a transaction's price and gas limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub base_fee: u64,
    /// The fee cap may be anywhere in this range.
    pub lowest_cap: u64,
    pub highest_cap: u64,
    pub max_units: u64,
    /// The most that the gas limit times the fee cap may come to.
    pub affordable: U256,
}

impl std::fmt::Debug for Tagging {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "tagging with the secret whose fingerprint is {}", self.fingerprint())
    }
}

impl Tagging {
    pub fn new(secret: &[u8], max_units: u64) -> Self {
        Self { secret: hash_parts(&[b"sendonce tag secret", secret]), max_units }
    }

    /// Lets the journal notice another secret, and reveals nothing of it.
    pub fn fingerprint(&self) -> Digest {
        digest(&[self.secret.as_slice(), b"fingerprint"])
    }

    pub fn tag(&self, key: &str) -> Tag {
        match sheet_row(key) {
            Some((payee, number)) => {
                let first = self.code(&[b"payee", payee.as_bytes()], TAG_BITS) % ((1 << TAG_BITS) - ROW_NUMBERS);
                Tag(first + number)
            }
            None => Tag(self.code(&[b"key", key.as_bytes()], TAG_BITS)),
        }
    }

    /// The nearest price and gas limit that carry the codes. None if there is no room for them.
    pub(crate) fn mark(&self, tag: Tag, plain: &Envelope, room: Room) -> Option<(Price, u64)> {
        let plain_tip = plain.price.tip?;
        let paid = room.base_fee.checked_add(plain_tip)?;
        let codes = u64::from(tag.0) << MARK_BITS | u64::from(self.mark_of(tag, plain));
        let lay_out = |(tip_bits, gas_bits): (u32, u32)| {
            let cap_bits = TAG_BITS + MARK_BITS - tip_bits - gas_bits;
            let tip = round_up(plain_tip, codes, tip_bits)?;
            let units = round_up(plain.units, codes >> tip_bits, gas_bits)?;
            let mut max = round_up(plain.price.max, codes >> (tip_bits + gas_bits), cap_bits)?;
            if max > room.highest_cap {
                max = max.checked_sub(1 << cap_bits)?;
            }
            let fits = max >= room.lowest_cap.max(room.base_fee.checked_add(tip)?)
                && units <= self.max_units.min(room.max_units)
                && U256::from(units) * U256::from(max) <= room.affordable;
            fits.then_some((Price { max, tip: Some(tip) }, units))
        };
        layouts_at(paid).find_map(lay_out)
    }

    /// The highest fee cap and gas limit that the codes can make of these, where they have all the room that they want.
    pub(crate) fn most(price: Price, units: u64, base_fee: u64) -> Option<(u64, u64)> {
        let (tip_bits, gas_bits) = layouts_at(base_fee.checked_add(price.tip?)?).next()?;
        let cap_bits = TAG_BITS + MARK_BITS - tip_bits - gas_bits;
        price.max.checked_add(1 << cap_bits).zip(units.checked_add(1 << gas_bits))
    }

    /// The transaction's tag, if it has our mark.
    pub fn read(&self, envelope: &Envelope) -> Option<Tag> {
        let tip = envelope.price.tip?;
        LAYOUTS.into_iter().find_map(|(tip_bits, gas_bits)| {
            let cap_bits = TAG_BITS + MARK_BITS - tip_bits - gas_bits;
            let codes = low_bits(tip, tip_bits)
                | low_bits(envelope.units, gas_bits) << tip_bits
                | low_bits(envelope.price.max, cap_bits) << (tip_bits + gas_bits);
            let tag = Tag(u32::try_from(codes >> MARK_BITS).ok()?);
            (u64::from(self.mark_of(tag, envelope)) == low_bits(codes, MARK_BITS)).then_some(tag)
        })
    }

    fn mark_of(&self, tag: Tag, envelope: &Envelope) -> u32 {
        let position: Position = envelope.position;
        self.code(&[b"mark", &tag.0.to_be_bytes(), &position.to_be_bytes(), envelope.action.as_slice()], MARK_BITS)
    }

    fn code(&self, parts: &[&[u8]], bits: u32) -> u32 {
        let [a, b, c, d, ..] = hash_parts(&[&[self.secret.as_slice()], parts].concat()).0;
        u32::from_be_bytes([a, b, c, d]) >> (u32::BITS - bits)
    }
}

/// Splits a key that `pay` made into the part that names the batch and the payee, and the row's number.
pub fn sheet_row(key: &str) -> Option<(&str, u32)> {
    let (payee, digits) = key.rsplit_once(':')?;
    let (_, hash) = payee.strip_prefix("pay:")?.split_once(':')?;
    let number = digits.parse().ok().filter(|number: &u32| (1..ROW_NUMBERS).contains(number))?;
    let is_payee = hash.len() == 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_payee && number.to_string() == digits).then_some((payee, number))
}

/// The layouts that add next to nothing to this price, best first.
fn layouts_at(paid: u64) -> impl Iterator<Item = (u32, u32)> {
    LAYOUTS.into_iter().filter(move |(tip_bits, _)| (1 << tip_bits) - 1 <= paid / PAID_PARTS)
}

fn low_bits(value: u64, bits: u32) -> u64 {
    value & ((1 << bits) - 1)
}

/// The least number from `value` on whose low bits are those of `codes`.
fn round_up(value: u64, codes: u64, bits: u32) -> Option<u64> {
    value.checked_add(low_bits(codes.wrapping_sub(value), bits))
}

#[cfg(test)]
mod tests;
