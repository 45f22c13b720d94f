//! Reads that gather what an operator wants to see at once.

use sendonce_client::wire::{Execution, KeyInfo, ListQuery, MAX_LIST_LIMIT, Resolution, WalletList};
use sendonce_core::decision::Needed;
use sendonce_core::policy::Scope;
use sendonce_core::{Decision, Millis, State, Status, WireStatus};
use sendonce_journal::{Activity, Filter, Record};

use super::look_up::execution_id;
use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::Refusal;

/// The front page lists at most this many uncertain executions, and as many overdue ones.
const MOST_SHOWN: u32 = 20;

pub struct Attention {
    pub wallets: WalletList,
    pub awaiting_approval: Shortlist,
    pub uncertain: Shortlist,
    pub overdue: Shortlist,
    /// The executions cannot be read, so both lists are empty.
    pub is_unlisted: bool,
}

#[derive(Default)]
pub struct Shortlist {
    pub executions: Vec<Execution>,
    /// There are, or may be, others.
    pub cut_short: bool,
}

/// All that is known of one execution, from one snapshot.
pub struct ExecutionDetails {
    pub execution: Execution,
    pub status: Status,
    pub record: Record,
    /// The name of the key that asked for it.
    pub asked_by: String,
    /// The decisions that both its state and the caller's scope allow now.
    pub choices: Vec<Choice>,
    /// Why it cannot be resolved as not executed, if that is so.
    pub only_executed: Option<&'static str>,
    /// Why it cannot be resolved either way, though it is uncertain.
    pub unresolvable: Option<&'static str>,
}

pub type Choice = (Decision, Option<Resolution>);

impl Service {
    pub(crate) async fn attention(&self, caller: &Caller) -> Result<Attention, Refusal> {
        let wallets = self.wallets(caller).await?;
        let lists = async {
            Ok((
                self.in_state(caller, State::AwaitingApproval).await?,
                self.in_state(caller, State::Uncertain).await?,
                self.overdue(caller).await?,
            ))
        };
        let ((awaiting_approval, uncertain, overdue), is_unlisted) = match lists.await {
            Ok(lists) => (lists, false),
            // The entries that stop a wallet also spoil any list that holds their execution.
            Err(_) if wallets.wallets.iter().any(|wallet| wallet.stopped_by.is_some()) => (Default::default(), true),
            Err(refusal) => return Err(refusal),
        };
        Ok(Attention { wallets, awaiting_approval, uncertain, overdue, is_unlisted })
    }

    async fn in_state(&self, caller: &Caller, state: State) -> Result<Shortlist, Refusal> {
        let state = Some(state.to_string());
        let list = self.list(caller, ListQuery { state, limit: Some(MOST_SHOWN), ..Default::default() }).await?;
        Ok(Shortlist { executions: list.executions, cut_short: list.next_cursor.is_some() })
    }

    /// Being overdue depends on the time and is in no index, so work in flight is read: a page of each state at most.
    async fn overdue(&self, caller: &Caller) -> Result<Shortlist, Refusal> {
        let mut late = Vec::new();
        let mut cut_short = false;
        for state in [State::SentUnmined, State::SubmissionPrepared] {
            let filter = Filter { state: Some(state), limit: MAX_LIST_LIMIT as usize, ..caller.view() };
            let page = self.journal.list(&caller.org, &filter).await?;
            cut_short |= page.next_cursor.is_some();
            let statuses = page.records.iter().map(|record| record.status(now()));
            late.extend(statuses.filter(|status| status.wire == WireStatus::Unconfirmed));
        }
        // The oldest is the one that holds up the others.
        late.sort_by_key(|status| status.intent.created_at);
        cut_short |= late.len() > MOST_SHOWN as usize;
        let executions = late.iter().take(MOST_SHOWN as usize).map(|status| self.present(status)).collect();
        Ok(Shortlist { executions, cut_short })
    }

    pub(crate) async fn details(&self, caller: &Caller, id: &str) -> Result<ExecutionDetails, Refusal> {
        let record = self.record(caller, execution_id(id)?).await?;
        let status = record.status(now());
        let ledger = record.ledger();
        self.request_refresh(&status);
        let asker = &record.intent.permission.credential;
        let permitted = |decision: &Decision| caller.scope.may_decide(*decision, *asker == caller.id);
        let mut choices = Vec::new();
        let mut only_executed = None;
        for decision in status.allowed.iter().copied().filter(permitted) {
            if decision != Decision::Resolve {
                choices.push((decision, None));
                continue;
            }
            choices.push((decision, Some(Resolution::Executed)));
            match ledger.execution(record.intent.id).map(|execution| ledger.may_resolve(execution, false)) {
                Some(Ok(Needed::Yes)) => choices.push((decision, Some(Resolution::NotExecuted))),
                ruling => only_executed = ruling.and_then(Result::err),
            }
        }
        let uncertain = ledger.execution(record.intent.id).filter(|_| status.state == State::Uncertain);
        let unresolvable = uncertain.and_then(|execution| ledger.may_resolve(execution, true).err());
        let asked_by = self.keyring.name_of(asker);
        Ok(ExecutionDetails {
            execution: self.tell(caller, &status).await?,
            status,
            record,
            asked_by,
            choices,
            only_executed,
            unresolvable,
        })
    }

    /// The last `count` buckets up to now, oldest first, empty ones included.
    pub(crate) async fn activity(&self, caller: &Caller, bucket: Millis, count: u64) -> Result<Vec<Activity>, Refusal> {
        let next = now() / bucket + 1;
        let first = next.saturating_sub(count);
        let busy = self.journal.activity(&caller.org, first * bucket, bucket).await?;
        let at = |start: Millis| {
            let quiet = Activity { start, accepted: 0, confirmed: 0, mean_confirm_ms: None };
            busy.iter().copied().find(|activity| activity.start == start).unwrap_or(quiet)
        };
        Ok((first..next).map(|index| at(index * bucket)).collect())
    }

    /// The keys that an admin manages. Anyone else sees their own.
    pub(crate) async fn visible_keys(&self, caller: &Caller) -> Result<Vec<KeyInfo>, Refusal> {
        match caller.scope {
            Scope::Admin => Ok(self.keys(caller).await?.keys),
            _ => Ok(vec![self.limits(caller).await?]),
        }
    }
}
