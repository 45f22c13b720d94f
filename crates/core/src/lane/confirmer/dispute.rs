//! Remembers that providers show different chains, so that one side's silence does not hand the other the verdict.
//!
//! A dispute is journaled. It stands until its parties agree, a majority outvotes the rest, or those that differ have
//! left the configuration. These are pure functions of the ledger and one answer.

use crate::entry::LaneFact;
use crate::lane::context::{Context, Output};
use crate::port::{Dispute, ProviderTip};
use crate::quorum;

/// Records that a dispute has begun, has gained a party or has ended.
pub(in crate::lane) fn follow(cx: &Context, tips: &[ProviderTip], out: &mut Output) {
    let standing = cx.ledger.lane.dispute.as_ref();
    if let Some((height, providers)) = quorum::conflict(tips) {
        let mut dispute = standing.cloned().unwrap_or(Dispute { height, parties: Default::default() });
        dispute.parties.extend(providers.into_iter().map(|provider| address_of(provider).to_owned()));
        if standing != Some(&dispute) {
            out.record_lane(LaneFact::Disputed { dispute });
        }
    } else if standing.is_some_and(|dispute| is_over(dispute, tips)) {
        out.record_lane(LaneFact::DisputeEnded);
    }
}

/// For an answer in which nobody is contradicted, but by a majority.
fn is_over(dispute: &Dispute, tips: &[ProviderTip]) -> bool {
    let mut parties = tips.iter().filter(|tip| is_party(dispute, tip));
    let all_show_it = !tips.is_empty() && parties.all(|tip| tip.hashes.contains_key(&dispute.height));
    all_show_it || quorum::agreed_block(tips, dispute.height).is_some()
}

/// The tips as they are to be weighed. A party to a dispute is never left out, however long it has been away.
pub(in crate::lane) fn keep_parties_in(cx: &Context, tips: &mut [ProviderTip]) {
    let Some(dispute) = &cx.ledger.lane.dispute else { return };
    for tip in tips.iter_mut().filter(|tip| is_party(dispute, tip)) {
        tip.absent_for = 0;
    }
}

fn is_party(dispute: &Dispute, tip: &ProviderTip) -> bool {
    dispute.parties.contains(address_of(&tip.provider))
}

/// A provider is named `NUMBER:HOST:PORT`, and its number changes when the list is edited.
fn address_of(provider: &str) -> &str {
    provider.split_once(':').map_or(provider, |(_, address)| address)
}
