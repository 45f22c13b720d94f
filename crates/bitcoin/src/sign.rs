//! Builds and signs exactly what a draft says.

use bdk_wallet::bitcoin::absolute::{LOCK_TIME_THRESHOLD, LockTime};
use bdk_wallet::bitcoin::transaction::Version;
use bdk_wallet::bitcoin::{Amount, Psbt, ScriptBuf, Sequence, Transaction, TxIn, TxOut};
use bdk_wallet::miniscript::psbt::{PsbtExt, PsbtInputExt};
use bdk_wallet::signer::{InputSigner, SignOptions, SignerContext, SignerWrapper};
use sendonce_core::intent::hash_parts;
use sendonce_core::port::{Draft, Purpose};
use serde::{Deserialize, Serialize};

use crate::keys::{GAP_LIMIT, Keys};
use crate::transaction::{CHILD_SEQUENCE, native_outpoint, total};

/// Most wallets stop searching after this many unused addresses.
const CHANGE_GAP: u32 = 20;
/// Lock times count seconds from a day in 1985 on. This many more end in 2008, before any network's first block.
const LOCK_TIME_SPAN: u32 = 720_000_000;

/// A place among the addresses that change goes to in turn.
///
/// The UTXO set does not show addresses that have been emptied, so change that moved on for ever would leave a gap
/// that a wallet with no journal could not cross. It starts over instead, within the gap limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeRing(u32);

impl ChangeRing {
    fn is_just_before(self, index: u32) -> bool {
        index < GAP_LIMIT && (1..=CHANGE_GAP).contains(&((index + GAP_LIMIT - self.0 % GAP_LIMIT) % GAP_LIMIT))
    }

    pub fn note_paid(&mut self, index: u32) {
        if self.is_just_before(index) {
            self.0 = index;
        }
    }

    /// Moves on to the next address, or back if that would be too far past the last one that was `paid`.
    pub fn next(&mut self, paid: Self) -> u32 {
        let after = |ring: Self| ring.0.saturating_add(1) % GAP_LIMIT;
        self.0 = if paid.is_just_before(after(*self)) { after(*self) } else { after(paid) };
        self.0
    }
}

/// `spent` holds the output behind each input, and `change` a script for each change output.
pub fn sign(keys: &Keys, draft: &Draft, spent: Vec<TxOut>, change: Vec<ScriptBuf>) -> Result<Transaction, String> {
    let unsigned = build(draft, change)?;
    let terms = &draft.terms;
    if !terms.inputs.iter().map(|coin| coin.value).eq(spent.iter().map(|output| output.value.to_sat())) {
        return Err("an input does not hold what the draft says".into());
    }
    let held = total(spent.iter().map(|output| output.value));
    let paid = total(unsigned.output.iter().map(|output| output.value));
    if held.zip(paid).and_then(|(held, paid)| held.checked_sub(paid)) != Some(terms.fee) {
        return Err(format!("the inputs less the outputs are not the fee of {} satoshis", terms.fee));
    }

    let context = if keys.is_taproot { SignerContext::Tap { is_internal_key: true } } else { SignerContext::Segwitv0 };
    let mut psbt = Psbt::from_unsigned_tx(unsigned).map_err(|error| error.to_string())?;
    let mut signers = Vec::new();
    for (input, output) in psbt.inputs.iter_mut().zip(spent) {
        let means =
            keys.place(&output.script_pubkey).and_then(|place| keys.descriptor(place).zip(keys.private_key(place)));
        let (descriptor, key) = means.ok_or("an input is not the wallet's")?;
        input.witness_utxo = Some(output);
        input.update_with_descriptor_unchecked(&descriptor).map_err(|error| error.to_string())?;
        signers.push(SignerWrapper::new(key, context));
    }
    // The values come from blocks that the wallet has read itself.
    let options = SignOptions { trust_witness_utxo: true, ..SignOptions::default() };
    for (index, signer) in signers.iter().enumerate() {
        signer.sign_input(&mut psbt, index, &options, &keys.secp).map_err(|error| error.to_string())?;
    }
    psbt.finalize_mut(&keys.secp).map_err(|_| "a signature does not satisfy its input")?;
    Ok(psbt.extract_tx_unchecked_fee_rate())
}

fn build(draft: &Draft, change: Vec<ScriptBuf>) -> Result<Transaction, String> {
    let terms = &draft.terms;
    let sequence = if terms.purpose == Purpose::Child { CHILD_SEQUENCE } else { Sequence::ENABLE_RBF_NO_LOCKTIME };
    let input: Vec<_> = (terms.inputs.iter())
        .map(|coin| TxIn { previous_output: native_outpoint(coin.outpoint), sequence, ..TxIn::default() })
        .collect();
    let mut output = Vec::new();
    for intent in draft.intents.iter().filter(|_| terms.purpose == Purpose::Pay) {
        let sats = u64::try_from(intent.action.value).map_err(|_| "a payment is too large")?;
        output.push(TxOut { value: Amount::from_sat(sats), script_pubkey: intent.action.data.to_vec().into() });
    }
    let change = terms.change.iter().zip(change);
    output.extend(change.map(|(sats, script_pubkey)| TxOut { value: Amount::from_sat(*sats), script_pubkey }));
    if input.is_empty() || output.is_empty() {
        return Err("a transaction needs an input and an output".into());
    }
    Ok(Transaction { version: Version::TWO, lock_time: lock_time(draft), input, output })
}

/// A time long past, which holds nothing up. It is drawn from the executions' ids, so that two journals which pay the
/// same outputs from the same coins make two transactions, and cannot both take one for their own.
fn lock_time(draft: &Draft) -> LockTime {
    let ids: Vec<&[u8]> = draft.intents.iter().map(|intent| &intent.id.as_bytes()[..]).collect();
    let drawn = u32::from_be_bytes(*hash_parts(&ids).first_chunk().unwrap_or(&[0; 4]));
    LockTime::from_consensus(LOCK_TIME_THRESHOLD + drawn % LOCK_TIME_SPAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn change_that_is_never_mined_does_not_widen_the_gap() {
        let mut ring = ChangeRing::default();
        let handed_out: Vec<_> = (0..25).map(|_| ring.next(ChangeRing(7))).collect();
        assert_eq!(handed_out, (8..=27).chain(8..=12).collect::<Vec<_>>());
    }

    #[test]
    fn change_that_is_mined_moves_on_and_starts_over_within_the_gap_limit() {
        let (mut ring, mut paid) = (ChangeRing::default(), ChangeRing::default());
        for turn in 1..=2 * GAP_LIMIT {
            let index = ring.next(paid);
            assert_eq!(index, turn % GAP_LIMIT);
            paid.note_paid(index);
        }
    }
}
