//! Finds what a wallet has sent that the journal does not explain.

use std::collections::BTreeMap;
use std::ops::Range;

use sendonce_chain::AuditReader;
use sendonce_core::port::{HistoryScan, HistoryScanEnd, OutsideTx, TxId};
use sendonce_core::{Entry, ExecutionId, Fact, LaneFact, Ledger, Position, U256, action_digest};
use sendonce_journal::{Journal, JournalError};

use super::{Report, Subject, patiently};

const POSITIONS_AT_ONCE: usize = 10_000;
const CHECKPOINTS_AT_ONCE: u64 = 16;
/// Each run of nonces that the journal lacks costs a search of the chain. Past this many, they are only counted.
const MAX_SEARCHES: usize = 200;
/// About a minute for each search.
const MAX_HISTORY_SCAN_ROUNDS: usize = 20;

pub(super) async fn check(journal: &Journal, subject: &mut Subject, report: &mut Report) -> Result<(), JournalError> {
    if subject.relayed {
        report.notes.add(format!("{subject}: a relay sends for it, so its other transactions were not looked for"));
    } else if !search(journal, subject, report).await? {
        report.unchecked.add(format!("{subject}: no provider answered, so its other transactions were not looked for"));
    }

    let entries = journal.lane_entries(&subject.id).await?;
    let (lane, remarks) = (Ledger::replay([], &entries)?.lane, remarks(&entries));
    let mut listed: Vec<(OutsideTx, bool)> = Vec::new();
    for (tx, stranger) in std::mem::take(&mut subject.strangers) {
        if lane.unexplained.get(tx).is_none() && !journal.knows_hash(&subject.id, tx).await? {
            listed.push((stranger, false));
        }
    }
    listed.extend(lane.unexplained.all().map(|outside| (outside.clone(), true)));
    listed.sort_by_key(|(outside, _)| (outside.height.unwrap_or(u64::MAX), outside.position()));
    let no_op = action_digest(&subject.id.address, U256::ZERO, &[]);
    for (outside, journaled) in listed {
        let OutsideTx { tx, height, actions, summary, .. } = &outside;
        let place = height.map_or("not mined".into(), |height| format!("block {height}"));
        let hash = subject.chain.display_hash(*tx);
        let summary = summary.trim_end_matches('.');
        let sentence = format!("{subject} sent {hash} ({place}), which the journal does not explain: {summary}");
        let is_marked = outside.tag().is_some();
        let is_open = actions.iter().any(|action| !is_marked || *action != no_op);
        match remarks.get(tx) {
            _ if is_open && is_marked => {
                report.differences.add(format!("{sentence}; it is lost work of ours, whose key has not come back"));
            }
            _ if is_open || !journaled => report.differences.add(sentence),
            // It is an attempt of that execution again, and was checked with it.
            Some(Remark::Matched(_)) if is_marked => {}
            Some(Remark::Matched(id)) => report.notes.add(format!("{sentence}; it was matched with execution {id}")),
            Some(Remark::Dismissed(name)) => report.notes.add(format!("{sentence}; {name} dismissed it")),
            None => report.notes.add(format!("{sentence}; it pays nobody")),
        }
    }
    for entry in &entries {
        if let Fact::Lane(LaneFact::Duplicate { execution, txs }) = &entry.fact {
            let [first, second] = txs.map(|tx| subject.chain.display_hash(tx));
            report.notes.add(format!("execution {execution} of {subject} was paid twice, by {first} and by {second}"));
        }
    }
    if let Some(gap) = lane.survey_gap {
        report.notes.add(format!("{subject}: when the server read what it had sent before, {gap}"));
    }
    Ok(())
}

/// What has become of an unexplained transaction that the journal has taken note of.
enum Remark<'a> {
    Matched(ExecutionId),
    /// By the key of this name.
    Dismissed(&'a str),
}

fn remarks(entries: &[Entry]) -> BTreeMap<TxId, Remark<'_>> {
    let mut remarks = BTreeMap::new();
    for entry in entries {
        match &entry.fact {
            Fact::Lane(LaneFact::Matched { tx, execution, .. }) => {
                remarks.insert(*tx, Remark::Matched(*execution));
            }
            Fact::Lane(LaneFact::Dismissed { txs, by }) => {
                remarks.extend(txs.iter().map(|tx| (*tx, Remark::Dismissed(&by.name))));
            }
            _ => {}
        }
    }
    remarks
}

/// Adds to the subject's strangers. False if no provider answered.
async fn search(journal: &Journal, subject: &mut Subject, report: &mut Report) -> Result<bool, JournalError> {
    recall_checkpoints(journal, subject).await?;
    if subject.unreachable {
        return Ok(false);
    }
    let [audit_reader, _] = &subject.audit_readers;
    let Some(first_unused) = patiently(|| audit_reader.first_unused_position()).await else { return Ok(false) };
    let (runs, unsearched) = match first_unused {
        Some(end) => {
            let (runs, unsearched) = unknown_positions(journal, subject, end).await?;
            (runs.into_iter().map(|run| Some((run.start, run.end))).collect(), unsearched)
        }
        None => (vec![None], 0),
    };
    if unsearched > 0 {
        report.differences.add(format!("{subject} has used {unsearched} more nonces that the journal does not hold"));
    }
    let mut answered = true;
    for positions in runs {
        let scanned =
            if answered { history_scan(audit_reader.as_ref(), HistoryScan::new(positions, 0)).await } else { None };
        answered = scanned.is_some();
        let (transactions, gap) = scanned.unwrap_or_default();
        match (positions, gap) {
            (Some((from, to)), gap) if (transactions.len() as u64) < to - from && (gap.is_some() || !answered) => {
                let why = gap.unwrap_or_else(|| "No provider answered.".into());
                let last = to - 1;
                report
                    .differences
                    .add(format!("{subject} used nonces {from} to {last}, which the journal does not hold. {why}"));
            }
            (None, Some(gap)) => report.unchecked.add(format!("{subject}: {gap}")),
            _ => {}
        }
        subject.strangers.extend(transactions.into_iter().map(|outside| (outside.tx, outside)));
    }
    Ok(answered)
}

/// The transactions that were found, and what was not read. None if no provider answered.
async fn history_scan(
    audit_reader: &dyn AuditReader,
    mut history_scan: HistoryScan,
) -> Option<(Vec<OutsideTx>, Option<String>)> {
    let mut transactions = Vec::new();
    for _ in 0..MAX_HISTORY_SCAN_ROUNDS {
        let round = patiently(|| audit_reader.history_scan(&history_scan)).await?;
        transactions.extend(round.transactions);
        match round.end {
            HistoryScanEnd::Finished { gap } => return Some((transactions, gap)),
            HistoryScanEnd::Unfinished(progress) => history_scan.progress = Some(Box::new(progress)),
        }
    }
    Some((
        transactions,
        history_scan.progress.map(|progress| format!("The search reached its limit. {}", progress.note)),
    ))
}

async fn recall_checkpoints(journal: &Journal, subject: &mut Subject) -> Result<(), JournalError> {
    let ([audit_reader, _], mut after) = (&mut subject.audit_readers, 0);
    loop {
        let checkpoints = journal.checkpoints(&subject.id, after, CHECKPOINTS_AT_ONCE).await?;
        let Some((last, _)) = checkpoints.last() else { return Ok(()) };
        after = *last;
        for (_, checkpoint) in &checkpoints {
            let told = audit_reader.learn(checkpoint).map_err(JournalError::Damaged)?;
            subject.strangers.extend(told.into_iter().map(|outside| (outside.tx, outside)));
        }
    }
}

/// The first runs of positions below `end` that have no slot and that the server has not scanned, and how many
/// positions the other runs hold.
async fn unknown_positions(
    journal: &Journal,
    subject: &Subject,
    end: Position,
) -> Result<(Vec<Range<Position>>, u64), JournalError> {
    let scanned = scanned_positions(&journal.lane_entries(&subject.id).await?)?;
    let (mut runs, mut unsearched, mut next) = (Vec::new(), 0, 0);
    while next < end {
        let known = journal.known_positions(&subject.id, next, POSITIONS_AT_ONCE).await?;
        for position in if known.is_empty() { vec![end] } else { known } {
            for run in without(next..position.min(end), &scanned) {
                match runs.len() < MAX_SEARCHES {
                    true => runs.push(run),
                    false => unsearched += run.end - run.start,
                }
            }
            next = position.saturating_add(1);
        }
    }
    Ok((runs, unsearched))
}

/// Those whose transactions are in the journal already, and those from before it began. Lowest first.
fn scanned_positions(entries: &[Entry]) -> Result<Vec<Range<Position>>, JournalError> {
    let (mut ledger, mut scanned) = (Ledger::default(), Vec::new());
    for entry in entries {
        let lane = &ledger.lane;
        let (ended, is_whole) = match &entry.fact {
            Fact::Lane(LaneFact::HistoryScanned { gap }) => (lane.history_scan.iter().collect(), gap.is_none()),
            Fact::Lane(LaneFact::HistoryScanWaived { .. }) => {
                (lane.history_scan.iter().chain(&lane.later_history_scans).collect(), false)
            }
            _ => (Vec::new(), false),
        };
        let read = ended
            .into_iter()
            .filter_map(|history_scan| history_scan.positions)
            .filter(|(from, _)| is_whole || *from == 0);
        scanned.extend(read.map(|(from, to)| from..to));
        ledger.apply(entry)?;
    }
    scanned.extend(ledger.lane.unexplained.all().filter_map(OutsideTx::position).map(|at| at..at.saturating_add(1)));
    scanned.sort_by_key(|range| range.start);
    scanned.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    Ok(scanned)
}

fn without(mut run: Range<Position>, holes: &[Range<Position>]) -> Vec<Range<Position>> {
    let mut parts = Vec::new();
    for hole in holes {
        parts.extend(Some(run.start..hole.start.min(run.end)).filter(|part| !part.is_empty()));
        run.start = run.start.max(hole.end);
    }
    parts.extend(Some(run).filter(|part| !part.is_empty()));
    parts
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn scanned_positions_are_cut_out_of_a_run() {
        assert_eq!(without(2..20, &[0..4, 6..9, 7..8, 18..30]), [4..6, 9..18]);
        assert_eq!(without(2..5, &[0..2, 3..4, 5..9]), [2..3, 4..5]);
        assert!(without(2..5, &[0..9, 10..11]).is_empty());
    }
}
