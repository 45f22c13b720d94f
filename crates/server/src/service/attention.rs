//! Gathers all that needs a person.

use sendonce_client::wire::{Attention, MAX_LIST_LIMIT, Shortlist};
use sendonce_core::{State, Status, Wait, WireStatus};
use sendonce_journal::Filter;

use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::Refusal;

/// Of each kind.
const MOST_SHOWN: usize = 20;

impl Service {
    pub async fn attention(&self, caller: &Caller) -> Result<Attention, Refusal> {
        let wallets = self.wallets(caller).await?;
        let lists = match self.shortlists(caller).await {
            Ok(lists) => lists,
            // The entries that stop a wallet also spoil any list that holds their execution.
            Err(_) if wallets.wallets.iter().any(|wallet| wallet.stopped_by.is_some()) => {
                Attention { is_unlisted: true, ..Attention::default() }
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(Attention { wallets, ..lists })
    }

    async fn shortlists(&self, caller: &Caller) -> Result<Attention, Refusal> {
        let in_state = |state| Filter { state: Some(state), ..caller.view() };
        let (open, has_more) = self.under_way(caller).await?;
        let (overdue, others): (Vec<_>, Vec<_>) =
            open.iter().partition(|status| status.wire == WireStatus::Unconfirmed);
        let waiting =
            others.into_iter().filter(|status| status.waiting_for.as_ref().and_then(Wait::next_step).is_some());
        Ok(Attention {
            awaiting_approval: self.newest(caller, in_state(State::AwaitingApproval)).await?,
            uncertain: self.newest(caller, in_state(State::Uncertain)).await?,
            overdue: self.first_few(overdue, has_more),
            waiting: self.first_few(waiting.collect(), has_more),
            unpaid: self.newest(caller, Filter { unpaid: true, ..caller.view() }).await?,
            ..Attention::default()
        })
    }

    async fn newest(&self, caller: &Caller, filter: Filter) -> Result<Shortlist, Refusal> {
        let (list, _) = self.page(caller, &Filter { limit: MOST_SHOWN, ..filter }).await?;
        Ok(Shortlist { executions: list.executions, cut_short: list.next_cursor.is_some() })
    }

    /// A delay and its cause are in no index, so a page of each state is read. The oldest come first, as they hold up
    /// the others. It also says whether any were left unread.
    async fn under_way(&self, caller: &Caller) -> Result<(Vec<Status>, bool), Refusal> {
        let (mut open, mut has_more) = (Vec::new(), false);
        for state in [State::SentUnmined, State::SubmissionPrepared, State::DecidedUnsent] {
            let filter = Filter { state: Some(state), limit: MAX_LIST_LIMIT as usize, ..caller.view() };
            let page = self.journal.list(&caller.org, &filter).await?;
            has_more |= page.next_cursor.is_some();
            open.extend(page.records.iter().map(|record| record.status(now())));
        }
        open.sort_by_key(|status| status.intent.created_at);
        Ok((open, has_more))
    }

    fn first_few(&self, statuses: Vec<&Status>, has_more: bool) -> Shortlist {
        let executions = statuses.iter().take(MOST_SHOWN).map(|status| self.present(status)).collect();
        Shortlist { executions, cut_short: has_more || statuses.len() > MOST_SHOWN }
    }
}
