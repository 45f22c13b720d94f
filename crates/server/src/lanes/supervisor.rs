//! Takes and keeps leases, and starts a lane afresh whenever its run ends in an error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_core::LaneId;
use sendonce_journal::{JournalError, Lease, LeaseId, Mark, Signal};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::driver::{Run, Stopped};
use super::placement::lanes_of;
use crate::catalog::LaneSetup;
use crate::service::Service;

/// How often leases are renewed within their length.
const RENEWALS: u32 = 5;
/// Keeps a lane that fails as soon as it starts from spinning.
const REST_AFTER_ERROR: Duration = Duration::from_millis(250);
/// A lane that met the impossible may well meet it again, so it is left stopped for longer.
const REST_AFTER_THE_IMPOSSIBLE: Duration = Duration::from_secs(30);

struct Running {
    lease: LeaseId,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

struct Supervisor {
    service: Arc<Service>,
    instance: String,
    lease: Duration,
    /// Announcing starts a round on every instance, this one included, so it must not be part of each round.
    announced: bool,
    running: BTreeMap<LaneId, Running>,
    marks: BTreeMap<LaneId, Arc<Mutex<Option<Mark>>>>,
}

/// Takes this instance's first lanes, and returns the work of keeping them until `stop`.
pub(crate) async fn supervise(
    service: Arc<Service>,
    lease: Duration,
    stop: CancellationToken,
) -> impl Future<Output = ()> {
    let instance = uuid::Uuid::now_v7().simple().to_string();
    let mut supervisor =
        Supervisor { service, instance, lease, announced: false, running: BTreeMap::new(), marks: BTreeMap::new() };
    let mut healthy = supervisor.round_and_log(true).await;
    async move {
        let service = supervisor.service.clone();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                () = service.leases.changed.notified() => {}
                () = tokio::time::sleep(lease / RENEWALS) => {}
            }
            healthy = supervisor.round_and_log(healthy).await;
        }
        supervisor.leave().await;
    }
}

impl Supervisor {
    async fn round_and_log(&mut self, was_healthy: bool) -> bool {
        let result = self.round().await;
        match &result {
            Err(error) if was_healthy => tracing::error!(%error, "the journal cannot be reached, so nothing is sent"),
            Ok(()) if !was_healthy => tracing::info!("the journal is back"),
            _ => {}
        }
        self.service.leases.reconnected.fetch_or(result.is_err(), Ordering::Relaxed);
        result.is_ok()
    }

    async fn round(&mut self) -> Result<(), JournalError> {
        let service = self.service.clone();
        let journal = &service.journal;
        let signable = service.catalog.lanes().iter().filter(|lane| lane.signer.is_some());
        let mut mine: Vec<LaneId> = signable.map(|lane| lane.id.clone()).collect();
        if journal.is_shared() && (service.leases.reconnected.swap(false, Ordering::Relaxed) || !self.announced) {
            self.abort_unless(&[]).await;
            self.report_lost_commits().await?;
            service.keyring.mistrust().await;
            journal.announce(&self.instance, &mine).await?;
            self.announced = true;
        }
        let held = self.renew().await?;
        if journal.is_shared() {
            let placements = journal.placement().await?;
            // A journal that went back in time may have lost the announcement.
            self.announced = mine.is_empty() || placements.iter().any(|lane| lane.candidates.contains(&self.instance));
            mine = lanes_of(&self.instance, placements);
            // A run that stops cleanly gives up its lease. After any other end, the lane could not move.
            let is_idle = |lane| !mine.contains(lane) && !self.running.contains_key(lane);
            for lease in held.iter().filter(|lease| is_idle(lease.lane())) {
                journal.release(lease).await?;
            }
            service.keyring.refresh(journal).await?;
        }
        self.running.retain(|_, running| !running.task.is_finished());
        self.running.iter().filter(|(lane, _)| !mine.contains(lane)).for_each(|(_, running)| running.stop.cancel());
        for setup in mine.iter().filter_map(|lane| service.catalog.lane(lane)) {
            if !self.running.contains_key(&setup.id) {
                self.start(setup.clone()).await?;
            }
        }
        Ok(())
    }

    /// Gives the leases that still stand, and ends every other run. A journal can go back in time with no error, and an
    /// idle lane would never find out.
    async fn renew(&mut self) -> Result<Vec<Lease>, JournalError> {
        let seen: BTreeMap<&LaneId, Mark> =
            self.marks.iter().filter_map(|(lane, mark)| Some((lane, (*mark.lock())?))).collect();
        let mut held = self.service.journal.renew(&self.instance, self.lease).await?;
        held.retain(|lease| !seen.get(lease.lane()).is_some_and(|seen| lease.mark().is_short_of(*seen)));
        let runs = self.running.len();
        self.abort_unless(&held).await;
        if self.running.len() < runs {
            self.report_lost_commits().await?;
        }
        Ok(held)
    }

    /// Waits for the runs to end, so that this very round can start their lanes again.
    async fn abort_unless(&mut self, held: &[Lease]) {
        let is_held = |running: &Running| held.iter().any(|lease| lease.id() == running.lease);
        let lost = self.running.extract_if(.., |_, running| !is_held(running));
        let tasks: Vec<_> = lost.map(|(_, running)| running.task).collect();
        tasks.iter().for_each(JoinHandle::abort);
        futures_util::future::join_all(tasks).await;
    }

    /// Only this instance may know of them, and the lane may have gone to another while it was out of touch.
    async fn report_lost_commits(&self) -> Result<(), JournalError> {
        for (lane, mark) in &self.marks {
            let Some(last) = *mark.lock() else { continue };
            if self.service.journal.report_if_behind(lane, last).await? {
                *mark.lock() = None;
            }
        }
        Ok(())
    }

    async fn start(&mut self, setup: Arc<LaneSetup>) -> Result<(), JournalError> {
        let (service, id) = (self.service.clone(), setup.id.clone());
        let Some(signer) = setup.signer.clone() else { return Ok(()) };
        let Some(mut lease) = service.journal.acquire(&id, &self.instance, self.lease).await? else { return Ok(()) };
        let lease_id = lease.id();
        let mark = self.marks.entry(id.clone()).or_default().clone();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let (wallet, chain) = (setup.wallet.as_str(), setup.chain_name());
            tracing::info!(
                wallet,
                chain,
                address = setup.chain.display_address(&setup.id.address),
                epoch = lease.epoch(),
                "lane started"
            );
            let _here = RunsHere::new(&setup);
            let run = Run { service: &service, setup: &setup, lease: &mut lease, mark: &mark };
            match run.drive(signer.as_ref(), &stopped).await {
                Ok(()) => drop(service.journal.release(&lease).await),
                Err(error) => {
                    tracing::error!(wallet, chain, %error, "lane stopped, and will start again from the journal");
                    let rest = if matches!(error, Stopped::Impossible(_)) {
                        REST_AFTER_THE_IMPOSSIBLE
                    } else {
                        REST_AFTER_ERROR
                    };
                    stopped.run_until_cancelled(tokio::time::sleep(rest)).await;
                }
            }
        });
        self.running.insert(id, Running { lease: lease_id, stop, task });
        Ok(())
    }

    async fn leave(self) {
        let journal = &self.service.journal;
        // First, so that the lanes released below are not placed here again. Failing that, the leases run out.
        drop(journal.announce(&self.instance, &[]).await);
        self.running.values().for_each(|running| running.stop.cancel());
        futures_util::future::join_all(self.running.into_values().map(|running| running.task)).await;
        drop(journal.leave(&self.instance).await);
    }
}

struct RunsHere<'a>(&'a AtomicBool);

impl<'a> RunsHere<'a> {
    fn new(setup: &'a LaneSetup) -> Self {
        setup.bells.runs_here.store(true, Ordering::Relaxed);
        Self(&setup.bells.runs_here)
    }
}

impl Drop for RunsHere<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Passes the journal's signals to whoever waits for them.
pub(crate) async fn forward_signals(service: Arc<Service>, mut signals: Receiver<Signal>) {
    let wake_all = || {
        for lane in service.catalog.lanes() {
            lane.bells.inbox.notify_one();
            lane.bells.committed_elsewhere.notify_waiters();
        }
        service.leases.changed.notify_one();
        service.webhooks.wake();
    };
    loop {
        match signals.recv().await {
            Ok(Signal::Inbox(lane)) => {
                if let Some(lane) = service.catalog.lane(&lane) {
                    lane.bells.inbox.notify_one();
                }
            }
            Ok(Signal::Committed(lane)) => {
                if let Some(lane) = service.catalog.lane(&lane) {
                    lane.bells.committed_elsewhere.notify_waiters();
                }
                service.outcomes.send_replace(());
            }
            // A round also reads the credentials.
            Ok(Signal::Leases | Signal::Credentials) => service.leases.changed.notify_one(),
            Ok(Signal::Deliveries) => service.webhooks.wake(),
            Ok(Signal::Missed) => {
                service.leases.reconnected.store(true, Ordering::Relaxed);
                wake_all();
            }
            Err(RecvError::Lagged(_)) => wake_all(),
            Err(RecvError::Closed) => return,
        }
    }
}
