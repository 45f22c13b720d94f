//! Short lines for a trace. Transactions, blocks and executions are named by small numbers.

use sendonce_core::port::{Draft, Observation, Query, SlotStates, Watched};
use sendonce_core::{Effect, Fact, Input, SlotFact};

use crate::chain::number_of;

pub fn fact(fact: &Fact) -> String {
    match fact {
        Fact::Slot(position, SlotFact::Signed { hash, terms, .. }) => {
            format!("slot {position} Signed {hash} {terms:?}")
        }
        Fact::Slot(position, fact) => format!("slot {position} {fact:?}"),
        Fact::Execution(id, fact) => format!("{id} {fact:?}"),
        Fact::Lane(fact) => format!("{fact:?}"),
    }
}

pub fn effect(effect: &Effect) -> String {
    let draft = |draft: &Draft| format!("slot {} {} at {}", draft.position, draft.terms.purpose, draft.terms.price.max);
    match effect {
        Effect::Ask(Query::Account(query)) => format!("ask Account {}", list(&query.watched, watched)),
        Effect::Ask(Query::Spenders(query)) => format!("ask Spenders {}", list(&query.watched, watched)),
        Effect::Ask(Query::Guards(intents)) => format!("ask Guards {}", list(intents, |intent| intent.id.to_string())),
        Effect::Ask(query) => format!("ask {query:?}"),
        Effect::ReadDependencies(intents) => {
            format!("dependencies of {}", list(intents, |intent| intent.id.to_string()))
        }
        Effect::ReadClosedSlots => "read closed slots".into(),
        Effect::Check(checks) => format!("check {}", list(checks, |check| check.intent.id.to_string())),
        Effect::ReadBudgets(_) => "read budgets".into(),
        Effect::Estimate(checks) => format!("estimate {}", list(checks, |check| check.intent.id.to_string())),
        Effect::PrepareBatches { may_set_up, .. } => format!("prepare batches, may set up: {may_set_up}"),
        Effect::Sign(drafts) => format!("sign {}", list(drafts, draft)),
        Effect::Broadcast(sent) => format!("broadcast {}", list(sent, |sent| sent.signed().hash.to_string())),
        Effect::HistoryScan(history_scan) => format!("{history_scan:?}"),
        Effect::Relay(call) => format!("relay slot {} as request {:?}", call.position, call.request_id),
    }
}

pub fn input(input: &Input) -> String {
    match input {
        Input::Admitted(intent) => format!("admitted {}", intent.id),
        Input::Command(_, command) => format!("{:?}", command.order),
        Input::Observed(topic, observations) => format!("{topic:?}: {}", list(observations, observation)),
        Input::Signed(results) => {
            let hashes: Vec<_> = results.iter().map(|result| result.as_ref().map(|signed| signed.hash)).collect();
            format!("signed {hashes:?}")
        }
        other => format!("{other:?}"),
    }
}

fn watched(slot: &Watched) -> String {
    format!("{}{}", slot.position, if slot.looks_spent { " spent" } else { "" })
}

fn observation(observation: &Observation) -> String {
    match observation {
        Observation::Account(account) if let SlotStates::Coins(seen) = &account.slots => {
            let coins =
                list(&seen.coins, |held| format!("#{}:{}", number_of(held.coin.outpoint.tx), held.coin.outpoint.index));
            format!("at {} coins {coins}, pooled {:?}, outside {}", account.height, seen.pooled, seen.sent_outside)
        }
        Observation::Spends(spends) => {
            let found = list(&spends.found, |(slot, spend)| format!("{slot} by {} in {}", spend.tx, spend.block.hash));
            format!("found {found}, lost {:?}, cut short {}, {:?}", spends.losses, spends.cut_short, spends.tips)
        }
        other => format!("{other:?}"),
    }
}

fn list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(", "))
}

/// Cuts the leading zeros from hashes and ids.
pub fn shorten(line: &str) -> String {
    let mut short = line.replace("00000000-0000-0000-0000-0000000000", "e");
    while let Some(start) = short.find("0x0000") {
        let Some(number) = short.get(start + 2..start + 66).and_then(|hex| u64::from_str_radix(hex, 16).ok()) else {
            break;
        };
        short.replace_range(start..start + 66, &format!("#{number}"));
    }
    short
}
