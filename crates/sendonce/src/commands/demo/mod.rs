//! `demo`: pays through lost replies, a killed server, a lying node and a deleted journal, and then asks the chain who
//! got what.

mod network;
mod payments;
mod process;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use sendonce_client::Client;
use sendonce_sandbox::When;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use self::network::Network;
use self::payments::{ClientOutcome, Payment, Tally};
use self::process::Process;
use super::playground::{Playground, WALLET, leave_signal};
use super::wallet::Target;
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, count};

const PAYMENTS_AN_ACT: usize = 20;
const BLOCK_TIME: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(10);
/// It takes seconds. This only keeps it from hanging.
const TIME_LIMIT: Duration = Duration::from_secs(180);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    replies_lost: usize,
    /// Transactions that the node had taken, and not answered for, when the server was killed.
    unanswered_at_kill: usize,
    false_errors: usize,
    requests_repeated: usize,
    /// Clients that were shown their original transaction after the journal was deleted.
    recovered: usize,
    #[serde(flatten)]
    tally: Tally,
}

struct Demo<'a> {
    playground: &'a Playground,
    server: &'a mut Process,
    network: Network,
    client: Client,
    terminal: &'a Terminal,
    told: Vec<ClientOutcome>,
    outcome: Outcome,
}

pub async fn run(terminal: &Terminal) -> Result<()> {
    let stop = leave_signal()?;
    let began = Instant::now();
    let playground = Playground::new(BLOCK_TIME)?;
    let mut server = Process::new(&playground)?;
    let played = tokio::select! {
        // Ctrl-C reaches the server too, and its end is no fault to report.
        biased;
        () = stop => None,
        played = timeout(TIME_LIMIT, play(&playground, &mut server, terminal)) => Some(played),
    };
    server.kill().await?;
    let played = played.context("the demo was stopped")?.context("the demo did not end in time").flatten();
    let outcome = played.map_err(|error| server.with_log(error))?;
    terminal.show(&outcome, || outcome.text(began.elapsed()))?;
    if !outcome.is_exact() {
        bail!("the chain differs from what was asked");
    }
    Ok(())
}

async fn play(playground: &Playground, server: &mut Process, terminal: &Terminal) -> Result<Outcome> {
    let network = Network::start(server.start().await?).await?;
    let repeated = Arc::new(AtomicUsize::new(0));
    let counter = repeated.clone();
    let client = Client::new(&network.url(), &playground.api_key)?.on_retry(move |_| _ = counter.fetch_add(1, Relaxed));
    let mut demo =
        Demo { playground, server, network, client, terminal, told: Vec::new(), outcome: Outcome::default() };

    demo.say(&[
        &format!("{} people are each owed one payment. A real sendonce server will pay them on a", 3 * PAYMENTS_AN_ACT),
        "built-in chain while things go wrong. The clients know one rule: when in doubt, repeat",
        "the request under the same idempotency key.",
    ])?;
    demo.lose_replies().await?;
    demo.kill_mid_send().await?;
    demo.lie_about_sends().await?;
    demo.delete_journal().await?;
    let tally = Tally::of(playground, &demo.told)?;
    Ok(Outcome { tally, requests_repeated: repeated.load(Relaxed), ..demo.outcome })
}

impl Demo<'_> {
    fn say(&self, lines: &[&str]) -> Result<()> {
        self.terminal.preview(&lines.iter().fold(Text::default(), Text::line))
    }

    /// The next payments, all at once, each to its outcome.
    fn pay(&self) -> impl Future<Output = Result<Vec<ClientOutcome>>> + use<> {
        let numbers = (self.told.len()..).take(PAYMENTS_AN_ACT);
        try_join_all(numbers.map(|number| Payment::numbered(number).make(self.client.clone())))
    }

    fn end_act(&mut self, told: Vec<ClientOutcome>, sentence: &str) -> Result<()> {
        let completed = told.iter().filter(|told| told.hash.is_some()).count();
        self.told.extend(told);
        self.say(&[&format!("   {sentence} {completed} of {PAYMENTS_AN_ACT} completed.")])
    }

    async fn lose_replies(&mut self) -> Result<()> {
        self.say(&["", "1. The network loses the replies. No client can tell whether it has paid."])?;
        self.network.lose_next(PAYMENTS_AN_ACT);
        let told = self.pay().await?;
        self.outcome.replies_lost = PAYMENTS_AN_ACT - self.network.left_to_lose();
        let replays = told.iter().filter(|told| told.replayed).count();
        self.end_act(told, &format!("{replays} clients asked again, and were shown their original payment."))
    }

    async fn kill_mid_send(&mut self) -> Result<()> {
        self.say(&["", "2. The server is killed after it has broadcast, and before the node has answered."])?;
        let chain = &self.playground.chain;
        // From here on the node takes transactions and says nothing, so the kill cannot come too late.
        chain.faults(|faults| faults.hold_send_reply = true);
        let before = chain.sends().len();
        let paying = self.pay();
        let crash = async {
            while chain.sends().len() == before {
                sleep(POLL).await;
            }
            self.server.kill().await?;
            self.outcome.unanswered_at_kill = chain.sends().len() - before;
            chain.heal();
            let taken = count(self.outcome.unanswered_at_kill, "transaction");
            self.say(&[&format!("   SIGKILL. The node has {taken} that the server never heard back about.")])?;
            self.network.lead_to(self.server.start().await?);
            anyhow::Ok(())
        };
        let (told, ()) = tokio::try_join!(paying, crash)?;
        self.end_act(told, "A new process read the journal and carried on.")
    }

    async fn lie_about_sends(&mut self) -> Result<()> {
        self.say(&["", "3. The node takes each transaction, and answers \"nonce too low\" as if it had not."])?;
        let chain = &self.playground.chain;
        chain.faults(|faults| {
            faults.false_send_error = When::Always;
            faults.send_error = Some("nonce too low".into());
        });
        let before = chain.sends().len();
        let told = self.pay().await?;
        self.outcome.false_errors = chain.sends().len() - before;
        self.end_act(told, "The server believed the blocks, not the errors.")
    }

    async fn delete_journal(&mut self) -> Result<()> {
        let asked = self.told.len();
        self.say(&["", &format!("4. The journal is deleted, with no backup. Then all {asked} clients ask again.")])?;
        self.playground.chain.heal();
        self.server.kill().await?;
        self.playground.delete_journal()?;
        self.network.lead_to(self.server.start().await?);

        let session = Session { client: self.client.clone(), terminal: self.terminal.clone() };
        let wallet = Target { name: WALLET.into(), chain: None, note: None };
        let marked: u64 = wallet.read_past(None, true, &session).await?.iter().map(|found| found.marked_count).sum();
        self.say(&[&format!(
            "   A new server finds its mark on {marked} transactions, and pauses. An operator unpauses it."
        )])?;
        wallet.unpause(wallet.decision(), &self.client).await?;

        let again = try_join_all((0..asked).map(|number| Payment::numbered(number).make(self.client.clone()))).await?;
        let is_original =
            |(before, now): &(&ClientOutcome, &ClientOutcome)| now.hash.is_some() && now.hash == before.hash;
        let recovered = self.told.iter().zip(&again).filter(is_original).count();
        self.outcome.recovered = recovered;
        self.say(&[&format!(
            "   Each transaction names its work: {recovered} of {asked} keys got their original back."
        )])
    }
}

impl Outcome {
    fn is_exact(&self) -> bool {
        self.tally.is_exact() && self.recovered == self.tally.asked
    }

    fn text(&self, took: Duration) -> Text {
        let tally = &self.tally;
        let fields = [
            ("  Payments asked for", tally.asked),
            ("  Requests repeated", self.requests_repeated),
            ("  Transactions mined", tally.transactions),
            ("  Paid exactly once", tally.paid_once),
            ("  Paid too much", tally.overpaid),
            ("  Paid too little", tally.underpaid),
            ("  Told a wrong status", tally.misreported),
        ];
        let text = Text::default().line("").line("What the chain itself shows:").line("");
        let text = text.fields(fields.map(|(name, number)| (name, Some(format!("{number:>3}"))))).line("");
        if !self.is_exact() {
            return text;
        }
        text.line(format!("Everyone was paid exactly once, in {:.1} s.", took.as_secs_f32()))
            .line("Without the key, any of those repeats could have been a second payment.")
            .line("Next, `sendonce dev` gives you a server and a chain to try for yourself.")
    }
}
