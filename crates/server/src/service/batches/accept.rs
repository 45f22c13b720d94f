//! Checks a sheet's new rows as a whole, and makes the one commit that accepts them.

use std::collections::BTreeMap;
use std::sync::Arc;

use sendonce_chain::{Depth, Problem};
use sendonce_client::wire::Fault;
use sendonce_core::admission::{Balance, BalanceSource, OverLimit, SheetCandidate};
use sendonce_core::intent::{Observed, digest};
use sendonce_core::outside::RowHistory;
use sendonce_core::step::{Event, Notice};
use sendonce_core::tally::{Limit, LimitRule};
use sendonce_core::{Action, Decimal, ExecutionId, Funds, Intent, NATIVE, State, U256};
use sendonce_journal::{Acquaintance, Admission, Admitted};
use sendonce_sheet::Plan;

use super::Submission;
use super::new_rows::NewRow;
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::Service;
use crate::service::admit::{journal_failed, opening_status, refusal_of};
use crate::service::explain::{Refused, explain, unit_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Preview,
    Submit,
}

pub(super) enum Verdict {
    /// For a preview: they would be.
    Taken(Box<Taken>),
    Faults(Vec<Fault>),
    /// Another request got one of the keys first.
    KeyTaken,
}

/// What was learnt of a sheet's new rows.
#[derive(Default)]
pub(super) struct Taken {
    pub from: Option<String>,
    pub candidate: SheetCandidate,
    /// One for each of the candidate's intents.
    pub recipients: Vec<Acquaintance>,
    pub funds: Funds,
    pub paid_before: usize,
    pub seen: Option<String>,
}

impl Submission<'_> {
    pub(super) async fn take_new_rows(&self, plan: &Plan, columns: &[String]) -> Result<Verdict, Refusal> {
        let Self { service, caller, query, .. } = *self;
        let mut faults = plan.faults.clone();
        if plan.new_rows().next().is_none() {
            return Ok(if faults.is_empty() { Verdict::Taken(Box::default()) } else { Verdict::Faults(faults) });
        }
        let lane = service.lane_for(caller, self.chain.as_ref(), query.wallet.as_deref())?;
        let mut payees = self.new_rows(lane, plan, &mut faults).await?;
        let Some(any) = payees.iter().flatten().next().map(|new| new.action.clone()) else {
            return Ok(Verdict::Faults(faults));
        };
        let explained = |refused| explain(refused, lane, &any);
        if self.mode == Mode::Submit && service.lane_state(lane, |state| state.pause.is_some()).await? {
            return Err(explained(Refused::Paused));
        }
        faults.extend(self.find_lost_payments(lane, &mut payees).await.map_err(explained)?);
        faults.extend(self.find_payments_of_other_wallets(lane, &payees, &any).await?);
        let rows: Vec<NewRow> = payees.into_iter().flatten().collect();
        faults.extend(rows.iter().filter_map(NewRow::marked_as_paid));
        let seen = name_rows(lane, &rows);
        if query.seen.as_ref().is_some_and(|shown| *shown != seen) && faults.is_empty() {
            let error = "The sheet's new rows are not those of its preview. Nothing was sent: preview it again";
            return Err(Refusal::new(RefusalKind::Conflict, "sheet_has_changed", error));
        }
        let paid_before = rows.iter().filter(|new| new.history == RowHistory::Paid).count();
        let candidate = self.assess(lane, &seen, rows, columns, &mut faults).await?;
        let recipients = service.acquaintances(caller, &candidate.intents).await?;

        let mode = if faults.is_empty() { self.mode } else { Mode::Preview };
        match service.with_retries(lane, || service.fit(lane, &candidate, mode)).await {
            Ok(None) => Ok(Verdict::KeyTaken),
            Ok(Some((candidate, funds))) if faults.is_empty() => {
                let (from, seen) = (Some(lane.chain.display_address(&lane.id.address)), Some(seen));
                Ok(Verdict::Taken(Box::new(Taken { from, candidate, recipients, funds, paid_before, seen })))
            }
            Err(Refused::OverLimit(over)) if let Some(fault) = over_limit(&over, lane, &candidate) => {
                Ok(Verdict::Faults(faults.into_iter().chain([fault]).collect()))
            }
            Err(refused) if faults.is_empty() => Err(explained(refused)),
            Ok(_) | Err(_) => Ok(Verdict::Faults(faults)),
        }
    }

    /// Puts each row through the key's policy and a simulation.
    async fn assess(
        &self,
        lane: &LaneSetup,
        seen: &str,
        rows: Vec<NewRow<'_>>,
        columns: &[String],
        faults: &mut Vec<Fault>,
    ) -> Result<SheetCandidate, Refusal> {
        let (chain_time, default_fee_budget) = (self.chain_time().await, lane.chain.info().default_fee_budget);
        let admit = |action| self.caller.admit(&lane.id.chain, action, default_fee_budget, chain_time);
        let (mut allowed, answered): (Vec<_>, Vec<_>) = rows.iter().partition(|new| new.history == RowHistory::None);
        allowed.retain(|new| {
            let denied =
                admit(&new.action).err().map(|denied| Fault::at(new.row.line, Refusal::from(denied).to_string()));
            denied.map(|fault| faults.push(fault)).is_none()
        });
        let actions: Vec<&Action> = allowed.iter().map(|new| &new.action).collect();
        let count = actions.len().to_be_bytes();
        let subject = digest(&[
            self.caller.id.as_bytes(),
            self.caller.permission().policy_version.as_bytes(),
            seen.as_bytes(),
            &count,
        ]);
        let trials = self.try_all(lane, subject, &actions).await?;

        let (permission, created_at) = (self.caller.permission(), now());
        let intent = |new: &NewRow, observed| Intent {
            id: ExecutionId::now_v7(),
            org: lane.org.clone(),
            key: Some(new.key.into()),
            fingerprint: new.fingerprint,
            wallet: lane.wallet.clone(),
            lane: lane.id.clone(),
            action: new.action.clone(),
            permission: permission.clone(),
            observed,
            created_at,
            expires_at: None,
            reference: new.row.reference.clone(),
            metadata: new.row.named_cells(columns).map(|(name, cell)| (name.into(), cell.into())).collect(),
            line: new.row.line.try_into().ok(),
            after: None,
            retry_of: None,
            original_key: None,
            needs_approval: false,
            counts_from_acceptance: false,
        };
        let mut candidate = SheetCandidate::default();
        // These come first, so that the lane gives them their payments before an equal row could take one.
        for new in answered {
            candidate.push(intent(new, Observed { unchecked: true, ..Observed::default() }));
        }
        for (new, trial) in allowed.into_iter().zip(trials) {
            match trial {
                Ok(passed) => {
                    candidate.add(
                        intent(new, passed.observed),
                        admit(&new.action)?,
                        passed.expected_fee,
                        passed.least_fee,
                    );
                }
                Err(why) => faults.push(Fault::at(new.row.line, why)),
            }
        }
        Ok(candidate)
    }
}

impl Service {
    /// Holds the rows to their limits. Gives them as they are accepted, with the wallet's funds. None if a key is taken.
    pub(super) async fn fit(
        &self,
        lane: &LaneSetup,
        candidate: &SheetCandidate,
        mode: Mode,
    ) -> Result<Option<(SheetCandidate, Funds)>, Refused> {
        let balance = self.balance_for(lane, candidate).await?;
        let mut candidate = candidate.clone();
        loop {
            let limits = candidate.limits(&balance, lane.max_queued);
            let admitted = match mode {
                Mode::Preview => self.rehearse_limits(&candidate, limits).await?,
                Mode::Submit => self.commit_rows(lane, &candidate, limits).await?,
            };
            match admitted {
                Admitted::New => return Ok(Some((candidate, balance.funds()))),
                Admitted::KeyTaken(_) => return Ok(None),
                Admitted::OverLimit { limit, .. } if limit.is_threshold() => candidate = candidate.for_approval(),
                Admitted::OverLimit { limit, used } => {
                    return Err(Refused::OverLimit(candidate.over(limit, used, &balance)));
                }
                other => return Err(refusal_of(&other, lane)),
            }
        }
    }

    /// Read after the simulations, which may have taken long.
    async fn balance_for(&self, lane: &LaneSetup, candidate: &SheetCandidate) -> Result<Balance, Refused> {
        if BalanceSource::of(&lane.rules, false) == BalanceSource::Lane {
            return Ok(Balance::FromLane(
                self.lane_balance(lane).await.map_err(journal_failed)?.ok_or(Refused::Starting)?,
            ));
        }
        let actions = candidate.intents.iter().map(|intent| (intent.action.token_address(), &intent.action));
        let one_for_each_asset: Vec<&Action> = actions.collect::<BTreeMap<_, _>>().into_values().collect();
        let read = lane.chain.simulate_all(&lane.id.address, &one_for_each_asset, Depth::Deferred).await;
        let read: Vec<_> =
            read.into_iter().collect::<Result<_, Problem>>().map_err(|why| Refused::Unavailable(why.into()))?;
        Ok(Balance::Simulated(read.into_iter().flat_map(|simulated| simulated.balances).collect()))
    }

    async fn rehearse_limits(&self, candidate: &SheetCandidate, limits: Vec<Limit>) -> Result<Admitted, Refused> {
        for limit in limits {
            let used = limit.used(&self.journal.tally(&limit.name, limit.since_bucket).await.map_err(journal_failed)?);
            if !candidate.fits(&limit, used) {
                return Ok(Admitted::OverLimit { limit, used });
            }
        }
        Ok(Admitted::New)
    }

    /// One webhook asks for the approval of all the rows.
    async fn commit_rows(
        &self,
        lane: &LaneSetup,
        candidate: &SheetCandidate,
        limits: Vec<Limit>,
    ) -> Result<Admitted, Refused> {
        let intents = candidate.intents.clone();
        let Some(last) = intents.last().cloned().map(opening_status).transpose().map_err(journal_failed)? else {
            return Ok(Admitted::New);
        };
        let deliveries = self.ask_for_approval(&last).await.map_err(journal_failed)?;
        let admitted = self
            .journal
            .admit(Admission { intents, limits, retried_by: None, deliveries })
            .await
            .map_err(journal_failed)?;
        if matches!(admitted, Admitted::New) {
            if let Some(answered) = candidate.intents.iter().rfind(|intent| intent.observed.unchecked) {
                self.await_match_of_row(lane, answered).await;
            }
            if last.state == State::AwaitingApproval {
                self.announce(lane, &[Notice::Execution(Event::AwaitingApproval, Arc::new(last))]);
            }
        }
        Ok(admitted)
    }
}

fn name_rows(lane: &LaneSetup, rows: &[NewRow]) -> String {
    let parts = rows.iter().flat_map(|new| [new.key.as_bytes(), new.fingerprint.as_slice()]);
    format!("{:x}", digest(&parts.chain([lane.id.address.as_bytes()]).collect::<Vec<_>>()))
}

/// None for a full queue, which clears up by itself.
pub(super) fn over_limit(over: &OverLimit, lane: &LaneSetup, candidate: &SheetCandidate) -> Option<Fault> {
    let asset = over.limit.asset();
    let mut actions = candidate.intents.iter().map(|intent| &intent.action);
    let action =
        actions.find(|action| asset == NATIVE || action.token_address().is_some_and(|token| token == asset))?;
    let (decimals, symbol) = unit_of(asset, lane, action);
    let figure = |units: U256| Decimal::from_units(units, decimals);
    let (needed, left) = (figure(over.needed), figure(over.limit.max.saturating_sub(over.used)));
    Some(Fault::of_sheet(match over.limit.rule {
        LimitRule::Balance { .. } => {
            let with_fees = if asset == NATIVE { " with fees" } else { "" };
            let owed = if over.used.is_zero() {
                String::new()
            } else {
                format!(", of which unsettled work needs {}", figure(over.used))
            };
            let held = figure(over.limit.max);
            format!(
                "the balance is too low: the rows need {needed} {symbol}{with_fees}, and the wallet holds {held}{owed}"
            )
        }
        LimitRule::DailyCap { .. } | LimitRule::ApprovalThreshold { .. } => {
            format!("the new rows come to {needed} {symbol}, and this key's daily cap has {left} left")
        }
        LimitRule::FeeBudget | LimitRule::FeeReservation => {
            format!("the new rows' fees come to about {needed} {symbol}, and this key's fee budget has {left} left")
        }
        LimitRule::QueueDepth | LimitRule::QueueBytes => return None,
    }))
}
