//! A wallet's transactions that the journal does not explain.

use maud::{Markup, html};
use sendonce_client::wire::Wallet;

use super::on_chain::OnChain;
use super::show::{self, Tone};

/// The lowest nonce comes first.
pub fn list(wallet: &Wallet, chain: OnChain) -> Markup {
    let unlisted = wallet.unexplained_count.saturating_sub(wallet.unexplained.len() as u64);
    html! {
        @if wallet.unexplained_count > 0 || !wallet.pending_outside.is_empty() || wallet.surveying || wallet.survey_gap.is_some() {
            h3 { "Transactions that the journal does not explain" }
            ul.rows {
                @for transaction in wallet.unexplained.iter().chain(&wallet.pending_outside) {
                    li {
                        @if wallet.pending_outside.contains(transaction) { (show::badge(Tone::Warn, "Pending")) }
                        @else if transaction.marked { (show::badge(Tone::Busy, "Our mark")) }
                        @else { (show::badge(Tone::Warn, "No mark")) }
                        p {
                            (show::prose(&show::sentence(&transaction.summary)))
                            span.hint {
                                @if let Some(block) = transaction.block_number { "Block " (block) } @else { "Not mined" }
                                ": " (chain.transaction(&transaction.transaction_hash))
                            }
                        }
                    }
                }
            }
            p.more.hint {
                @if wallet.surveying { "The chain is still being read for them. " }
                @if let Some(progress) = &wallet.survey_progress { (progress) " " }
                @if unlisted > 0 { (show::number(unlisted)) " older ones are not shown. " }
                @if let Some(gap) = &wallet.survey_gap { bdi { (show::sentence(gap)) } " " }
                @if wallet.marked_count > 0 { "One with our mark is lost work, which its idempotency key gets back. " }
                @if wallet.unmarked_count() > 0 {
                    "One with no mark holds every request for the same action as uncertain, until it is dismissed."
                }
            }
        }
    }
}

/// A tick for each that has no mark, if there are any. Lost work holds no other payment, so it needs no dismissal.
pub fn dismissals(wallet: &Wallet, id: &str) -> Option<Markup> {
    let unmarked: Vec<_> = wallet.unexplained.iter().filter(|transaction| !transaction.marked).collect();
    let ticks = html! {
        fieldset {
            legend { "Dismiss" span.hint { "Tick only those that no client will ask for again." } }
            @for transaction in &unmarked {
                label.tick id={ (id) "-" (transaction.transaction_hash) } {
                    input type="checkbox" name="dismiss" value=(transaction.transaction_hash);
                    span { (show::brief(&transaction.transaction_hash)) " " (show::prose(&transaction.summary)) }
                }
            }
        }
    };
    (!unmarked.is_empty()).then_some(ticks)
}
