//! An execution's journal entries, told in plain words.

use maud::{Markup, html};
use sendonce_core::intent::Observed;
use sendonce_core::port::{Finding, Purpose, Rejection, Spend, Terms, TxId, Verdict};
use sendonce_core::states::Outcome;
use sendonce_core::{Decider, ExecutionFact, Fact, Millis, Position, Reason, SlotFact, U256};

use super::on_chain::OnChain;
use super::reasons::meaning;
use super::show::{self, Tone};
use crate::clock;
use crate::service::ExecutionDetails;

struct Event {
    tone: Tone,
    title: String,
    detail: Markup,
}

fn event(tone: Tone, title: impl Into<String>, detail: Markup) -> Event {
    Event { tone, title: title.into(), detail }
}

pub fn timeline(details: &ExecutionDetails, chain: OnChain) -> Markup {
    let intent = &details.record.intent;
    let accepted = html! {
        @if let Some(original) = intent.retry_of {
            "A retry of " (show::execution_link(original)) ", under the policy of "
        }
        @else { "Asked for by " }
        bdi { (details.asked_by) } ". " (simulation(&intent.observed))
    };
    let mut events: Vec<(Millis, Event)> = vec![(intent.created_at, event(Tone::Plain, "Accepted", accepted))];
    let mut writer = TimelineWriter { chain, relayed: details.status.relayed, attempts: Vec::new() };
    for entry in &details.record.entries {
        match &entry.fact {
            Fact::Execution(_, fact) => events.push((entry.at, writer.of_execution(fact))),
            Fact::Slot(position, fact) => events.push((entry.at, writer.of_slot(*position, fact))),
            Fact::Lane(_) => {}
        }
    }
    html! {
        section #timeline .card {
            header { h2 { "Timeline" } }
            ol.timeline {
                @for (at, event) in &events {
                    li class=(event.tone.class()) {
                        strong { (event.title) } (show::time(&clock::show(*at))) p { (event.detail) }
                    }
                }
            }
        }
    }
}

fn simulation(observed: &Observed) -> Markup {
    html! {
        @if observed.deferred { "It is simulated once the step before it is confirmed." }
        @else { "Checked against block " (observed.block) "." }
        @for reading in observed.condition.as_deref().into_iter().chain(&observed.requires) {
            " " bdi { (reading) } "."
        }
    }
}

fn decided(by: &Decider) -> Markup {
    html! {
        "By " bdi title=(by.credential) { (by.name) }
        @if by.note.is_empty() { ", with no note." } @else { ": " q { bdi { (by.note) } } }
    }
}

fn because(detail: &str, by: Option<&Decider>) -> Markup {
    by.map_or_else(|| html! { bdi { (show::sentence(detail)) } }, decided)
}

fn doubted(reason: Reason, evidence: &[String]) -> Event {
    let title = format!("Uncertain: {}", meaning(reason).0.to_lowercase());
    event(Tone::Warn, title, html! { @for sentence in evidence { (show::prose(sentence)) " " } })
}

fn rejection_in_words(rejection: Rejection) -> &'static str {
    match rejection {
        Rejection::SlotUsed => "It holds that the slot is already spent.",
        Rejection::Gap => "It lacks an earlier transaction.",
        Rejection::ReplacementUnderpriced => "The fee does not outbid what its pool holds.",
        Rejection::Underpriced => "The fee is too low for it.",
        Rejection::InsufficientFunds => "It finds the balance too low.",
        Rejection::PoolFull => "Its pool is full.",
        Rejection::GasTooLow => "The gas limit is too low for it.",
        Rejection::GasTooHigh => "The gas limit is too high for it.",
        Rejection::FeeTooHigh => "The fee on offer passes its cap.",
        Rejection::Permanent => "It will never take these bytes.",
        Rejection::Other => "",
    }
}

struct TimelineWriter<'a> {
    chain: OnChain<'a>,
    relayed: bool,
    /// The attempts that the timeline has shown so far.
    attempts: Vec<(TxId, Purpose)>,
}

impl TimelineWriter<'_> {
    fn of_execution(&self, fact: &ExecutionFact) -> Event {
        match fact {
            ExecutionFact::Approved { by } => event(Tone::Good, "Approved", decided(by)),
            ExecutionFact::Abandoned { reason: Reason::Rejected, by: Some(by), .. } => {
                event(Tone::Bad, "Rejected", decided(by))
            }
            ExecutionFact::Checked { observed } => event(Tone::Plain, "Checked again", simulation(observed)),
            ExecutionFact::Waiting { wait } => event(Tone::Plain, "Waiting", html! { "For " bdi { (wait) } "." }),
            ExecutionFact::Bumped { cap, rate, by } => self.bumped(*cap, *rate, by),
            ExecutionFact::Dated { chain_time } => {
                let detail =
                    html! { "For 24 hours from " (show::time(&clock::show(*chain_time))) ", by the chain's clock." };
                event(Tone::Plain, "Counted against its key's limits", detail)
            }
            ExecutionFact::Abandoned { detail, by, .. } => {
                event(Tone::Bad, "Abandoned, with nothing sent", because(detail, by.as_ref()))
            }
            ExecutionFact::Uncertain { reason, evidence } => doubted(*reason, evidence),
            ExecutionFact::Resolved { executed: true, by } => event(Tone::Good, "Resolved as executed", decided(by)),
            ExecutionFact::Resolved { executed: false, by } => {
                event(Tone::Bad, "Resolved as not executed", decided(by))
            }
            ExecutionFact::GuardSeen { tx, block } => {
                let detail = html! { "In " (self.chain.brief_transaction(*tx)) ", in block " (block.height) "." };
                event(Tone::Good, "The guard's event shows that the work was done", detail)
            }
            ExecutionFact::GuardOrphaned => event(Tone::Warn, "A reorg took back the guard's event", html! {}),
            ExecutionFact::GuardFinal => event(Tone::Plain, "The guard's event is final", html! {}),
            ExecutionFact::Matched { with } => {
                let detail = html! { (self.chain.brief_transaction(with.tx)) ", which the journal had lost." };
                event(Tone::Busy, "A transaction on the chain has its tag", detail)
            }
            ExecutionFact::Recovered { spend, outcome } => {
                let tone = if *outcome == Outcome::Confirmed { Tone::Good } else { Tone::Bad };
                event(tone, format!("Verified as {outcome}"), html! { "In block " (spend.block.height) "." })
            }
            ExecutionFact::MatchJudged { block } => {
                event(Tone::Warn, format!("Block {} speaks against that transaction", block.height), html! {})
            }
            ExecutionFact::RecoveryOrphaned => event(Tone::Warn, "A reorg took back that transaction", html! {}),
            ExecutionFact::RecoveryFinal => event(Tone::Plain, "That block is final", html! {}),
            ExecutionFact::Retried { retried_as, by } => {
                event(Tone::Busy, "Retried", html! { "As " (show::execution_link(retried_as)) ". " (decided(by)) })
            }
            ExecutionFact::Closed { by } => event(Tone::Plain, "Closed", decided(by)),
        }
    }

    fn of_slot(&mut self, position: Position, fact: &SlotFact) -> Event {
        match fact {
            SlotFact::Bound { .. } if self.relayed => event(Tone::Plain, "Set aside for the relay", html! {}),
            SlotFact::Bound { intents, inputs, .. } => {
                let title =
                    if inputs.is_empty() { format!("Given nonce {position}") } else { "Given its coins".into() };
                let detail = html! {
                    "Every attempt spends "
                    @if let Some(coin) = inputs.first() {
                        "output " (coin.outpoint.index) " of " (self.chain.brief_transaction(coin.outpoint.tx))
                    } @else { "this nonce" }
                    ", so at most one can land."
                    @if intents.len() > 1 { " It is one of a batch of " (intents.len()) " payments." }
                };
                event(Tone::Plain, title, detail)
            }
            SlotFact::Signed { hash, terms, .. } => self.signed(*hash, terms),
            SlotFact::Acknowledged { attempt, provider } => {
                let title = format!("Attempt {} taken", attempt.saturating_add(1));
                event(Tone::Plain, title, html! { "By provider " code { (provider) } "." })
            }
            SlotFact::Refused { attempt, provider, rejection, message } => {
                let detail = html! {
                    "Provider " code { (provider) } " said " q { bdi { (message) } } ". "
                    (rejection_in_words(*rejection))
                };
                event(Tone::Warn, format!("Attempt {} turned away", attempt.saturating_add(1)), detail)
            }
            SlotFact::SeenSpent { provider, height } => {
                let detail = html! { "Provider " code { (provider) } " at block " (height) ", not saying by what." };
                event(Tone::Plain, "Its slot shows as spent", detail)
            }
            SlotFact::SeenFree { provider, height } => {
                let detail = html! { "Provider " code { (provider) } " at block " (height) "." };
                event(Tone::Plain, "Its slot shows as unspent again", detail)
            }
            SlotFact::Mined { spend } => self.mined(spend),
            SlotFact::Recognised { hash, .. } => {
                let detail = html! { (self.chain.brief_transaction(*hash)) " has its tag." };
                event(Tone::Plain, "That is an attempt that the journal had lost", detail)
            }
            SlotFact::SeenFinal => event(Tone::Plain, "Its slot was spent in a final block", html! {}),
            SlotFact::Orphaned { block } => {
                event(Tone::Warn, format!("A reorg took back block {}", block.height), html! {})
            }
            SlotFact::Settled { outcome: Outcome::Confirmed } => event(Tone::Good, "Confirmed", html! {}),
            SlotFact::Settled { outcome: Outcome::Reverted } => event(Tone::Bad, "Reverted", html! {}),
            SlotFact::Settled { outcome: Outcome::Cancelled } => event(Tone::Bad, "Cancelled", html! {}),
            SlotFact::Final => event(Tone::Plain, "That block is final", html! { "No reorg can take it back." }),
            SlotFact::Uncertain { reason, evidence } => doubted(*reason, evidence),
            SlotFact::InputLost { input } => {
                let detail = html! { "Output " (input.index) " of " (self.chain.brief_transaction(input.tx)) "." };
                event(Tone::Warn, "A coin that it spends is gone", detail)
            }
            SlotFact::CancelWanted { detail, by, .. } => {
                event(Tone::Warn, "To be cancelled", because(detail, by.as_ref()))
            }
            SlotFact::CapRaised { cap, rate, by } => self.bumped(*cap, *rate, by),
            SlotFact::Reserved { shares } => {
                let most = shares.iter().copied().fold(U256::ZERO, U256::saturating_add);
                event(Tone::Plain, "Fee reserved", html! { "Up to " (self.chain.coin(most)) "." })
            }
            SlotFact::WalletPays { detail } => event(Tone::Warn, "The wallet pays for it", because(detail, None)),
            SlotFact::Resumed { by } => event(Tone::Busy, "Resumed", decided(by)),
            SlotFact::RelayCalled { key } => {
                event(Tone::Busy, "Handed to the relay", html! { "Under its key " code { (key) } "." })
            }
            SlotFact::RelayAnswered { request_id, hash, ended } => {
                let detail = html! {
                    "It calls the request " code { bdi { (request_id) } }
                    @if let Some(hash) = hash { ", and names " (self.chain.brief_transaction(*hash)) } "."
                };
                event(
                    Tone::Plain,
                    if *ended { "The relay says that it has ended" } else { "The relay answered" },
                    detail,
                )
            }
        }
    }

    fn bumped(&self, cap: u64, rate: Option<u64>, by: &Decider) -> Event {
        let detail = html! {
            "To " (self.chain.price(cap))
            @if let Some(rate) = rate { ", offering " (self.chain.price(rate)) } ". " (decided(by))
        };
        event(Tone::Busy, "Fee cap raised", detail)
    }

    fn signed(&mut self, hash: TxId, terms: &Terms) -> Event {
        let again = self.attempts.iter().any(|(_, purpose)| *purpose == terms.purpose);
        self.attempts.push((hash, terms.purpose));
        let kind = match (terms.purpose, again) {
            (Purpose::Pay, false) => "",
            (Purpose::Pay, true) => ": a new fee",
            (Purpose::Cancel, _) => ": a cancel",
            (Purpose::Child, _) => ": a child that adds to the fee",
        };
        let detail = html! {
            (self.chain.brief_transaction(hash)) " offers "
            @match terms.price.tip {
                Some(tip) => { "up to " (self.chain.price(terms.price.max)) ", with a tip of " (self.chain.price(tip)) }
                None => (self.chain.price(terms.price.max)),
            }
            @if terms.fee > 0 { ", " (self.chain.coin(U256::from(terms.fee))) " in all" } "."
        };
        event(Tone::Busy, format!("Attempt {} signed{kind}", self.attempts.len()), detail)
    }

    fn mined(&self, spend: &Spend) -> Event {
        let ours = self.attempts.iter().position(|(hash, _)| *hash == spend.tx);
        let (tone, what) = match (&spend.finding, ours) {
            (Finding::Foreign { .. }, _) => (Tone::Warn, "Another transaction".into()),
            (Finding::Displaced, _) => (Tone::Warn, "Another batch's transaction".into()),
            (_, Some(index)) => (Tone::Plain, format!("Attempt {}", index + 1)),
            (_, None) => (Tone::Plain, "Its transaction".into()),
        };
        let detail = html! {
            "Provider " code { (spend.provider) } " shows " (self.chain.brief_transaction(spend.tx))
            @match &spend.finding {
                Finding::Foreign { summary, .. } => { ": " (show::prose(summary)) }
                Finding::Displaced => ", which rules this batch out.",
                Finding::Unreadable => ", but no receipt for it.",
                Finding::Receipt(receipt) => {
                    ", for a fee of " (self.chain.coin(receipt.fee)) ". "
                    @if let Verdict::Reverted(why)
                        | Verdict::SafeInnerFailure(why)
                        | Verdict::EffectNotObserved(why) = &receipt.verdict {
                        bdi { (show::sentence(why)) }
                    }
                }
            }
        };
        event(tone, format!("{what} mined in block {}", spend.block.height), detail)
    }
}
