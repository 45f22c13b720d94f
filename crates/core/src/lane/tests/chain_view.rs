use super::fixture::*;
use crate::lane::chain_view::{ChainView, Readiness};

const FEES: Observation = Observation::Fees { height: HEAD, market: MARKET };

fn asking(topic: &Topic) -> ChainView {
    let mut view = ChainView::new(&rules());
    view.need(topic.clone());
    view.asked(topic, Instant(0));
    view
}

#[test]
fn a_topic_that_is_needed_while_it_is_out_is_asked_again_after_its_answer() {
    let mut view = asking(&Topic::Fees);
    view.need(Topic::Fees);
    assert_eq!(view.needed(), []);
    view.answered(&Topic::Fees, &[FEES], Instant(0)).unwrap();
    assert_eq!(view.needed(), [Topic::Fees]);
}

#[test]
fn a_failed_query_rests_and_is_repeated_by_itself_only_if_the_lane_cannot_do_without_it() {
    for (topic, is_vital) in [(Topic::Spenders, true), (Topic::Fees, false)] {
        let mut view = asking(&topic);
        assert_eq!(view.answered(&topic, &[], Instant(0)), Ok(Some(view.pace.retry)));
        assert_eq!((view.needed().contains(&topic), view.is_unreachable()), (is_vital, is_vital));
        assert_eq!(view.readiness(&[topic], Instant(0), Instant(0)).0, Readiness::Failing);
    }
}

#[test]
fn a_fact_is_read_again_in_the_second_half_of_its_life_and_not_used_after_it() {
    let mut view = asking(&Topic::Fees);
    view.answered(&Topic::Fees, &[FEES], Instant(0)).unwrap();
    let at = |time| view.readiness(&[Topic::Fees], Instant(time), Instant(time));
    assert_eq!(at(view.pace.fresh), (Readiness::Ready, vec![]));
    assert_eq!(at(2 * view.pace.fresh), (Readiness::Ready, vec![Topic::Fees]));
    assert_eq!(at(2 * view.pace.fresh + 1), (Readiness::Reading, vec![Topic::Fees]));
}

#[test]
fn a_fact_does_not_grow_stale_while_a_slow_one_is_awaited() {
    let mut view = asking(&Topic::Fees);
    view.need(Topic::OutsideUse);
    view.asked(&Topic::OutsideUse, Instant(0));
    view.answered(&Topic::Fees, &[FEES], Instant(1)).unwrap();
    let late = Instant(MINUTE);
    view.answered(&Topic::OutsideUse, &[Observation::NoOutsideUse], late).unwrap();
    assert_eq!(view.readiness(&[Topic::Fees, Topic::OutsideUse], late, late), (Readiness::Ready, vec![]));
}
