//! What follows an operator's word, which the simulator takes as true for good.

use super::*;
use crate::amount::U256;
use crate::intent::{Action, Digest, LaneId, NATIVE, Observed};
use crate::port::{BlockRef, Finding, Market, Purpose, Sequence, Sight, Spend, TxHash};
use crate::rules::{HOUR, SECOND, SlotKind};
use crate::words::{Decider, Reason};

fn action() -> Action {
    Action { value: U256::from(1), ..Action::default() }
}

/// An outside transaction with these actions takes the slot, an operator resolves it, and a reorg frees the slot.
fn signed_after_reorg(actions: Vec<Digest>) -> Vec<Purpose> {
    let id = ExecutionId::from_u128(1);
    let intent = Intent {
        id,
        org: String::new(),
        key: None,
        fingerprint: Default::default(),
        wallet: String::new(),
        lane: LaneId { chain: String::new(), address: String::new() },
        action: action(),
        permission: Default::default(),
        observed: Observed { units: 1, ..Observed::default() },
        created_at: 0,
        expires_at: None,
        reference: None,
        after: None,
        retry_of: None,
    };
    let rules = Rules {
        slots: SlotKind::Sequence,
        confirmations: 1,
        fee_cap: 100,
        max_in_flight: 1,
        unsent_lifetime: HOUR,
        batch_interval: 0,
        block_time: SECOND,
        overdue_after: None,
        evidence_deadline: None,
        low_balance: None,
    };
    let spend = Spend {
        tx: TxHash::repeat_byte(1),
        block: BlockRef { height: 2, hash: TxHash::repeat_byte(2) },
        provider: String::new(),
        finding: Finding::Foreign { actions, to_self: false, summary: String::new() },
    };
    let facts = [
        Fact::Slot(0, SlotFact::Bound { intents: vec![id], inputs: Vec::new(), height: 1 }),
        Fact::Slot(0, SlotFact::Mined { spend }),
        Fact::Slot(0, SlotFact::Uncertain { reason: Reason::ForeignTransaction, evidence: Vec::new() }),
        Fact::Execution(id, ExecutionFact::Resolved { executed: true, by: Decider::default() }),
    ];
    let mut lane = Lane::recover(rules, vec![Arc::new(intent)], &facts.map(|fact| Entry { at: 0, fact }), None, 0);
    drop(lane.step(0));
    let view = View {
        sights: vec![Sight { head: 3, hashes: [(2, TxHash::repeat_byte(3))].into(), ..Sight::default() }],
        market: Some(Market { base: 1, tip: 1, one_price: false, cancel_units: 1 }),
        balances: [(NATIVE.into(), U256::from(1_000))].into(),
        sequence: Some(Sequence::default()),
        ..View::default()
    };
    lane.handle(Input::Looked(Some(Box::new(view))), 0);
    drop(lane.step(0));
    lane.flight.signing.iter().map(|(_, terms)| terms.purpose).collect()
}

#[test]
fn work_resolved_by_a_speed_up_that_a_reorg_takes_back_is_driven_again() {
    assert_eq!(signed_after_reorg(vec![action().digest()]), [Purpose::Pay]);
}

#[test]
fn work_resolved_as_done_another_way_is_cancelled_when_a_reorg_frees_its_slot() {
    assert_eq!(signed_after_reorg(Vec::new()), [Purpose::Cancel]);
}

#[test]
fn a_decision_without_a_note_reads_as_a_whole_sentence() {
    let by = |note: &str| Decider { name: "ops".into(), note: note.into(), ..Decider::default() };
    assert_eq!([by("").did("paused it"), by("audit").did("paused it")], ["ops paused it", "ops paused it: audit"]);
}
