//! The counters that this instance keeps for `/metrics`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use sendonce_core::step::{Event, Notice};
use sendonce_core::{LaneId, State};

use crate::catalog::Catalog;

/// From a block on a fast chain to a few on Bitcoin.
const CONFIRM_SECONDS: [f64; 13] = [0.5, 1., 2., 5., 10., 30., 60., 120., 300., 900., 1_800., 3_600., 14_400.];

pub(crate) struct Metrics {
    pub on_loopback: bool,
    pub lanes: HashMap<LaneId, LaneMeters>,
    /// By route and status.
    pub requests: Mutex<BTreeMap<String, BTreeMap<u16, u64>>>,
}

pub(crate) struct LaneMeters {
    pub events: BTreeMap<Event, Counter>,
    pub confirm_seconds: Histogram,
}

impl Metrics {
    pub fn new(catalog: &Catalog, on_loopback: bool) -> Self {
        let meters = || LaneMeters {
            events: Event::ALL.iter().map(|event| (*event, Counter::default())).collect(),
            confirm_seconds: Histogram::new(CONFIRM_SECONDS),
        };
        let lanes = catalog.lanes().iter().map(|lane| (lane.id.clone(), meters())).collect();
        Self { on_loopback, lanes, requests: Mutex::default() }
    }

    /// For notices that have been committed.
    pub fn count(&self, lane: &LaneId, notices: &[Notice]) {
        let Some(meters) = self.lanes.get(lane) else { return };
        for notice in notices {
            let (Notice::Execution(event, _) | Notice::Wallet(event, _)) = notice;
            if let Some(counter) = meters.events.get(event) {
                counter.inc();
            }
            if let Notice::Execution(Event::Completed, status) = notice
                && let (State::Confirmed, Some(at)) = (status.state, status.settled_at)
            {
                let waited = Duration::from_millis(at.saturating_sub(status.intent.created_at));
                meters.confirm_seconds.observe(waited.as_secs_f64());
            }
        }
    }
}
