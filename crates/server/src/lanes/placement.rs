//! Which instance should run which lane. Every instance works this out from the same rows, so they agree.

use std::collections::BTreeMap;

use sendonce_core::LaneId;
use sendonce_journal::Placement;

/// A lane stays where it is, unless a candidate runs at least two fewer.
pub(super) fn lanes_of(instance: &str, mut placements: Vec<Placement>) -> Vec<LaneId> {
    placements.sort_by(|one, other| (one.holder.is_some(), &one.lane).cmp(&(other.holder.is_some(), &other.lane)));
    let mut load: BTreeMap<&str, usize> = BTreeMap::new();
    placements
        .iter()
        .filter_map(|placement| placement.holder.as_deref())
        .for_each(|holder| *load.entry(holder).or_default() += 1);
    let mut mine = Vec::new();
    for Placement { lane, holder, candidates } in &placements {
        let load_of = |name: &str| load.get(name).copied().unwrap_or(0);
        let idlest = candidates.iter().map(String::as_str).min_by_key(|name| (load_of(name), *name));
        let chosen = match (holder.as_deref(), idlest) {
            (Some(holder), Some(idlest)) if load_of(holder) >= load_of(idlest) + 2 => Some(idlest),
            (holder, idlest) => holder.or(idlest),
        };
        if let Some(holder) = holder {
            *load.entry(holder).or_insert(1) -= 1;
        }
        if let Some(chosen) = chosen {
            *load.entry(chosen).or_default() += 1;
        }
        if chosen == Some(instance) {
            mine.push(lane.clone());
        }
    }
    mine
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(rows: &[(Option<&str>, &[&str])]) -> [usize; 3] {
        let placements = || {
            let row = |(index, (holder, candidates)): (usize, &(Option<&str>, &[&str]))| Placement {
                lane: LaneId { chain: "1".into(), address: index.to_string() },
                holder: holder.map(Into::into),
                candidates: candidates.iter().map(|name| (*name).into()).collect(),
            };
            rows.iter().enumerate().map(row).collect()
        };
        ["a", "b", "c"].map(|instance| lanes_of(instance, placements()).len())
    }

    const ALL: &[&str] = &["a", "b", "c"];

    #[test]
    fn lanes_spread_evenly_whoever_holds_them() {
        assert_eq!(shares(&[(None, ALL); 6]), [2, 2, 2]);
        assert_eq!(shares(&[(Some("a"), ALL); 6]), [2, 2, 2]);
    }

    #[test]
    fn a_lane_does_not_move_for_nothing_nor_to_an_instance_without_its_signer() {
        assert_eq!(shares(&[(Some("c"), ALL)]), [0, 0, 1]);
        assert_eq!(shares(&[(None, &ALL[1..2]); 3]), [0, 3, 0]);
    }
}
