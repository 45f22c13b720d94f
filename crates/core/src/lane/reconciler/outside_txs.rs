//! Journals the outside transactions that have been read, announces them, and pauses the wallet where one calls for it.

use crate::entry::LaneFact;
use crate::intent::Digest;
use crate::lane::context::{Context, Output};
use crate::port::{Finding, OutsideTx, Spend};
use crate::states::PauseCause;
use crate::tags::Tagging;
use crate::{Position, token_batch};

/// One announcement names the newest of this many transactions, and counts the rest.
const NAMED: usize = 100;

/// The transaction as the journal keeps it, with its tag if it has our mark.
pub(super) fn with_tag(cx: &Context, mut outside: OutsideTx) -> OutsideTx {
    if let Some(envelope) = &mut outside.envelope {
        envelope.tag = cx.rules.tagging.as_ref().and_then(|tagging| tagging.read(envelope));
        // A marked failure is not explained either, until its key has come back.
        if envelope.tag.is_some() {
            outside.actions = match envelope.rows.as_slice() {
                [] => vec![envelope.action],
                rows => rows.iter().map(|row| row.action).collect(),
            };
        }
    }
    outside
}

/// Notes a spender that is not ours. It can be the proof of `own` actions, and so holds no other request for them.
pub(in crate::lane) fn note_spender(cx: &Context, spend: &Spend, own: &[Digest], out: &mut Output) {
    let Finding::Foreign { actions, summary, envelope, .. } = spend.finding.clone() else { return };
    let is_from_wallet = envelope.is_some() || !actions.is_empty();
    let mut outside = OutsideTx { tx: spend.tx, height: Some(spend.block.height), actions, summary, envelope };
    for action in own {
        if let Some(index) = outside.actions.iter().position(|other| other == action) {
            outside.actions.swap_remove(index);
        }
    }
    if is_from_wallet && cx.ledger.lane.unexplained.get(spend.tx).is_none() {
        out.record_lane(LaneFact::Unexplained { transaction: with_tag(cx, outside) });
    }
}

/// Notes a marked spender of other work at once. The mark shows that it is ours and lost, whatever becomes of its block.
pub(in crate::lane) fn note_lost_work(cx: &Context, position: Position, spend: &Spend, out: &mut Output) {
    let Finding::Foreign { envelope: Some(envelope), .. } = &spend.finding else { return };
    let (Some(tagging), Some(slot), Some(tag)) = (&cx.rules.tagging, cx.ledger.slot(position), envelope.tag) else {
        return;
    };
    let mut keys = cx.ledger.members(slot).filter_map(|member| member.intent.work_key());
    let names_its_work = slot.is_token_batch() || keys.any(|key| tagging.tag(key) == tag);
    if !(names_its_work && token_batch::has_rows_of(&cx.rules, &cx.ledger, slot, envelope)) {
        note_spender(cx, spend, &[], out);
    }
}

/// For a transaction that no operator has been told of.
pub(super) fn pause_if_called_for(cx: &Context, outside: &OutsideTx, out: &mut Output) {
    let tx = cx.model.format_hash(outside.tx.as_slice());
    if outside.tag().is_some() {
        let detail = format!("transaction {tx} has our mark, so the journal has lost work or a second journal is live");
        pause_behind_chain(cx, detail, out);
    } else if cx.rules.pause_on_outside_transaction && cx.ledger.lane.pause.is_none() {
        let detail = format!("someone else has used the wallet's key, in transaction {tx}");
        out.record_lane(LaneFact::Paused { cause: PauseCause::OutsideTransaction, detail, by: None });
    }
}

pub(in crate::lane) fn pause_behind_chain(cx: &Context, detail: String, out: &mut Output) {
    if !cx.ledger.lane.is_paused_behind_chain() {
        out.record_lane(LaneFact::Paused { cause: PauseCause::JournalBehindChain, detail, by: None });
    }
}

/// A history scan reads the newest first, so what it finds is told of at its end.
pub(in crate::lane) fn announce(cx: &Context, out: &mut Output) {
    let lane = &cx.ledger.lane;
    let mut news = lane.unexplained.unannounced();
    if lane.history_scan.is_none() && !news.is_empty() {
        news.sort_by_key(|outside| outside.order());
        let unnamed = news.len().saturating_sub(NAMED);
        let txs = news.iter().skip(unnamed).map(|outside| outside.tx).collect();
        out.record_lane(LaneFact::Announced { txs, unnamed });
    }
}

/// Under another secret, a lost journal's payments would no longer be found by their keys.
pub(super) fn check_tag_secret(cx: &Context, out: &mut Output) {
    let lane = &cx.ledger.lane;
    if lane.tag_secret.is_none() {
        accept_tag_secret(cx, out);
    } else if lane.tag_secret != fingerprint(cx) && lane.pause.is_none() {
        let detail = "its tag secret is not the one that marked its earlier transactions. Put that one back, or \
            unpause to go on with this one";
        out.record_lane(LaneFact::Paused { cause: PauseCause::TagSecretChanged, detail: detail.into(), by: None });
    }
}

pub(in crate::lane) fn accept_tag_secret(cx: &Context, out: &mut Output) {
    if cx.ledger.lane.tag_secret != fingerprint(cx) {
        out.record_lane(LaneFact::TagSecret { fingerprint: fingerprint(cx) });
    }
}

fn fingerprint(cx: &Context) -> Option<Digest> {
    cx.rules.tagging.as_ref().map(Tagging::fingerprint)
}
