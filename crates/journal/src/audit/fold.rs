//! Folds the whole journal a page at a time: each slot together with its intents, and then the intents that have none.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::step::ExecutionRow;
use sendonce_core::tally::Tallies;
use sendonce_core::{Fact, Ledger, Position, SlotFact};

use super::{PAGE, slot_entries};
use crate::Result;
use crate::db::{Link, Values, values};
use crate::rows::{self, ENTRY, LaneKey, Placed};
use crate::write::look_ups::LookUps;

pub struct Walk {
    /// The last lane and slot that were folded, until all have been.
    slot: Option<(LaneKey, i64)>,
    intent: i64,
    /// The sum of all that has been folded.
    pub tallies: Tallies,
}

impl Default for Walk {
    fn default() -> Self {
        Self { slot: Some((i64::MIN, i64::MIN)), intent: i64::MIN, tallies: Tallies::new() }
    }
}

impl Walk {
    /// The look-up rows that the next page should have. Intents with no slot are told by `bindings`, which the caller
    /// has checked or rewritten by the time that they come.
    pub async fn next(&mut self, link: &mut Link) -> Result<Option<LookUps>> {
        if let Some((lane, slot)) = self.slot {
            let sql = "SELECT DISTINCT lane, slot FROM entries WHERE slot IS NOT NULL AND (lane, slot) > (?, ?)
                ORDER BY lane, slot LIMIT ?";
            let page = link.run(sql, &values![lane, slot, PAGE]).await?;
            self.slot = match page.last() {
                Some(row) => Some((row.int(0)?, row.int(1)?)),
                None => None,
            };
            let slots = page.iter().map(|row| row.values("ii")).collect::<Result<_>>()?;
            let placed = slot_entries(link, slots).await?;
            let members = placed.iter().flat_map(|placed| match &placed.entry.fact {
                Fact::Slot(_, SlotFact::Bound { intents, .. }) => intents.as_slice(),
                _ => &[],
            });
            let members = members.map(|id| values![*id]).collect();
            return self.fold(link, members, placed).await.map(Some);
        }
        let sql = "SELECT seq, id FROM intents AS i
            WHERE seq > ? AND (SELECT slot FROM bindings WHERE seq = i.seq) IS NULL ORDER BY seq LIMIT ?";
        let page = link.run(sql, &values![self.intent, PAGE]).await?;
        let Some(last) = page.last() else { return Ok(None) };
        self.intent = last.int(0)?;
        let ids = page.iter().map(|row| Ok(values![row.id(1)?])).collect::<Result<_>>()?;
        self.fold(link, ids, Vec::new()).await.map(Some)
    }

    async fn fold(&mut self, link: &mut Link, ids: BTreeSet<Values>, mut placed: Vec<Placed>) -> Result<LookUps> {
        let mut ledgers: BTreeMap<LaneKey, Ledger> = BTreeMap::new();
        let intents = "SELECT lane, body FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1";
        for row in link.each(intents, ids.clone()).await? {
            ledgers.entry(row.int(0)?).or_default().admit(rows::intent(&row, 1)?);
        }
        let own = format!("SELECT {ENTRY} FROM ({{rows}}) AS r CROSS JOIN entries AS e WHERE e.execution = column1");
        for row in link.each(&own, ids).await? {
            placed.push(rows::entry(&row)?);
        }
        placed.sort_by_key(|placed| placed.number);

        let mut look_ups = LookUps::default();
        for Placed { lane, entry, .. } in &placed {
            ledgers.entry(*lane).or_default().apply(entry);
            look_ups.derive(*lane, entry);
        }
        for (lane, ledger) in ledgers {
            let mut executions = Vec::new();
            for execution in ledger.executions() {
                ledger.share(execution).add_to(&execution.intent, &mut self.tallies);
                let (state, open) = (ledger.state(execution), ledger.is_open(execution));
                executions.push(ExecutionRow { id: execution.intent.id, state, open });
            }
            let closed: Vec<Position> =
                ledger.slots().filter(|slot| !ledger.slot_is_open(slot)).map(|slot| slot.position).collect();
            look_ups.update(lane, &executions, &closed);
        }
        Ok(look_ups)
    }
}
