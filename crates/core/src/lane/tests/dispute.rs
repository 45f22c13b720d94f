use super::fixture::*;
use crate::lane::confirmer::dispute;
use crate::quorum::{Canon, WAIT_FOR_FINALITY, canon};

fn named(provider: &str, tip: ProviderTip) -> ProviderTip {
    ProviderTip { provider: provider.into(), ..tip }
}

fn long_gone(provider: &str) -> ProviderTip {
    named(provider, ProviderTip { absent_for: WAIT_FOR_FINALITY, ..ProviderTip::default() })
}

fn is_canonical<const N: usize>(cx: &mut Context, mut tips: [ProviderTip; N]) -> bool {
    cx.call(|cx, out| dispute::follow(cx, &tips, out));
    dispute::keep_parties_in(cx, &mut tips);
    matches!(canon(&tips, MINED_IN), Canon::Canonical { .. })
}

fn disputed() -> Context {
    let mut cx = Context::with_sent(&[1]);
    assert!(is_canonical(&mut cx, [named("1:a:80", tip(3)), long_gone("2:b:80")]));
    assert!(!is_canonical(&mut cx, [named("1:a:80", tip(3)), named("2:b:80", forked_tip())]));
    cx
}

#[test]
fn a_dispute_stands_while_a_party_is_silent_wherever_it_is_in_the_list() {
    let mut cx = disputed();
    assert!(!is_canonical(&mut cx, [long_gone("1:b:80"), named("2:a:80", tip(3))]));
    assert!(cx.ledger.lane.dispute.is_some());
}

#[test]
fn a_dispute_ends_when_the_party_agrees_is_outvoted_or_leaves() {
    let [mut agrees, mut outvoted, mut leaves] = [disputed(), disputed(), disputed()];
    let first = || named("1:a:80", tip(3));
    assert!(is_canonical(&mut agrees, [first(), named("2:b:80", tip(3))]));
    assert!(is_canonical(&mut outvoted, [first(), long_gone("2:b:80"), named("3:c:80", tip(3))]));
    assert!(is_canonical(&mut leaves, [first(), long_gone("2:c:80")]));
    assert!([agrees, outvoted, leaves].iter().all(|cx| cx.ledger.lane.dispute.is_none()));
}
