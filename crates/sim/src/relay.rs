//! A service that signs and sends for us, and remembers a key for a while or not at all.

use sendonce_core::Millis;
use sendonce_core::port::{Purpose, RelayAnswer, RelayCall};

use crate::chain::{Chain, Sender, Tx, TxNumber, Work, id_of, work_of};
use crate::dice::{Dice, Fault};
use crate::pool::plain_terms;

#[derive(Clone, Debug)]
pub struct Relay {
    pub key_window: Millis,
    requests: Vec<Request>,
}

#[derive(Clone, Debug)]
struct Request {
    key: String,
    at: Millis,
    work: Work,
    progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Queued,
    Sent(TxNumber),
    GivenUp,
}

impl Relay {
    pub fn new(key_window: Millis) -> Self {
        Self { key_window, requests: Vec::new() }
    }

    pub fn call(&mut self, call: &RelayCall, chain: &mut Chain, dice: &mut Dice) -> RelayAnswer {
        let honoured = |request: &Request| request.key == call.key && dice.now - request.at < self.key_window;
        let known = call.request_id.as_ref().and_then(|id| id.parse().ok());
        let index = match known.or_else(|| self.requests.iter().position(honoured)) {
            // It may turn away even a call whose key it knows, as a rate limit does.
            _ if known.is_none() && dice.strikes(Fault::RelayRefuses, 3) => return RelayAnswer::NotSent("no".into()),
            Some(index) => index,
            None => {
                let (key, work) = (call.key.clone(), work_of(&call.intent));
                self.requests.push(Request { key, at: dice.now, work, progress: Progress::Queued });
                self.work(chain, dice);
                self.requests.len() - 1
            }
        };
        let (hash, ended) = match self.requests[index].progress {
            Progress::Queued => (None, false),
            Progress::Sent(tx) => (Some(id_of(tx)), chain.inclusion(chain.head, tx).is_some()),
            Progress::GivenUp => (None, true),
        };
        RelayAnswer::Status { request_id: index.to_string(), hash, ended }
    }

    pub fn work(&mut self, chain: &mut Chain, dice: &mut Dice) {
        for request in self.requests.iter_mut().filter(|request| request.progress == Progress::Queued) {
            if dice.strikes(Fault::RelayGivesUp, 4) {
                request.progress = Progress::GivenUp;
            } else if !dice.holds(Fault::RelaySlow) {
                let tx = chain.add(Tx::new(Sender::Relay, 0, plain_terms(Purpose::Pay, 1), vec![request.work]));
                chain.force(tx);
                request.progress = Progress::Sent(tx);
            }
        }
    }

    pub fn has_queued(&self, work: Work) -> bool {
        self.requests.iter().any(|request| request.work == work && request.progress == Progress::Queued)
    }
}
