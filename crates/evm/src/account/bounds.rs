//! The least tip and the highest fee that a wallet's nodes have named in their refusals.

use std::time::Duration;

use parking_lot::Mutex;
use sendonce_core::Decimal;
use sendonce_core::port::{Answer, Market, Rejection};
use tokio::time::Instant;

/// A minimum can fall, so after this long one transaction tries the going tip again.
const LEAST_TIP_LIFE: Duration = Duration::from_mins(30);
/// The default of geth, reth, Erigon and Besu, for a node that does not name its own.
const USUAL_MAX_FEE: u64 = 1_000_000_000_000_000_000;
const BEFORE_LEAST_TIP: [&str; 4] = ["minimum needed", "tip needed", "minimum required priority fee", "minimum of"];

#[derive(Default)]
pub struct Bounds {
    least_tip: Mutex<Option<(u64, Instant)>>,
    max_fee: Mutex<Option<u64>>,
}

impl Bounds {
    /// Takes the answers to one transaction of all the providers that count. The mildest bound is enough for one of them
    /// to take it, and no provider can raise a fee while another is content or silent.
    pub fn learn(&self, answers: &[&Answer]) {
        let all_name = |kind: Rejection, read: fn(&str) -> Option<u64>| -> Vec<u64> {
            let bound = |answer: &&Answer| match answer {
                Answer::Refused(why, message) if *why == kind => read(&message.to_ascii_lowercase()),
                _ => None,
            };
            answers.iter().map(bound).collect::<Option<_>>().unwrap_or_default()
        };
        if let Some(least) = all_name(Rejection::Underpriced, least_tip).into_iter().min() {
            *self.least_tip.lock() = Some((least, Instant::now()));
        }
        if let Some(most) = all_name(Rejection::FeeTooHigh, max_fee).into_iter().max() {
            *self.max_fee.lock() = Some(most);
        }
    }

    pub fn apply(&self, market: Market) -> Market {
        let named = self.least_tip.lock().filter(|(_, at)| at.elapsed() < LEAST_TIP_LIFE);
        let least = named.map_or(market.least, |(least, _)| least.max(market.least));
        let base = if market.one_price { market.base.max(least) } else { market.base };
        Market { base, tip: market.tip.max(least), least, max_fee: *self.max_fee.lock(), ..market }
    }
}

/// The number after one of these phrases, in wei. It is in wei itself, unless a unit follows it.
fn amount_after(message: &str, phrases: &[&str]) -> Option<u64> {
    let (_, rest) = phrases.iter().find_map(|phrase| message.split_once(phrase))?;
    let mut words = rest.split([' ', ':', ',', '(', ')']).filter(|word| !word.is_empty());
    let number = Decimal::parse(words.next()?.trim_end_matches('.')).ok()?;
    let decimals = match words.next() {
        Some("ether") => 18,
        Some("gwei") => 9,
        _ => 0,
    };
    Some(number.to_units(decimals).ok()?.saturating_to())
}

fn least_tip(message: &str) -> Option<u64> {
    amount_after(message, &BEFORE_LEAST_TIP)
}

/// geth rounds its cap to two places, which can make a small one look like none.
fn max_fee(message: &str) -> Option<u64> {
    amount_after(message, &["configured cap"]).filter(|cap| *cap > 0).or(Some(USUAL_MAX_FEE))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GWEI: u64 = 1_000_000_000;

    fn learnt(answers: &[Answer]) -> Market {
        let bounds = Bounds::default();
        bounds.learn(&answers.iter().collect::<Vec<_>>());
        bounds.apply(Market::default())
    }

    fn underpriced(message: &str) -> Answer {
        Answer::Refused(Rejection::Underpriced, message.into())
    }

    #[test]
    fn a_minimum_tip_is_read_in_each_nodes_words() {
        for message in [
            "transaction gas price below minimum: gas tip cap 1, minimum needed 25000000000",
            "transaction underpriced: tip needed 25000000000, tip permitted 1",
            "transaction priority fee below minimum required priority fee 25000000000",
            "gas tip is below minimum of 25 Gwei",
        ] {
            assert_eq!(learnt(&[underpriced(message)]).tip, 25 * GWEI, "{message}");
        }
    }

    #[test]
    fn one_provider_cannot_raise_the_tip_beside_another() {
        let high = underpriced("minimum needed 400000000000");
        assert_eq!(learnt(&[high.clone(), underpriced("minimum needed 7")]).tip, 7);
        for other in [Answer::Accepted, Answer::Unknown, underpriced("underpriced")] {
            assert_eq!(learnt(&[high.clone(), other]).tip, 0);
        }
    }

    #[test]
    fn a_nodes_fee_cap_is_read_in_coins_or_wei_and_is_one_coin_if_unnamed() {
        for (message, cap) in [
            ("tx fee (1.20 ether) exceeds the configured cap (0.50 ether)", USUAL_MAX_FEE / 2),
            ("tx fee (9 wei) exceeds the configured cap (5 wei)", 5),
            ("Transaction fee cap exceeded", USUAL_MAX_FEE),
        ] {
            assert_eq!(learnt(&[Answer::Refused(Rejection::FeeTooHigh, message.into())]).max_fee, Some(cap));
        }
    }
}
