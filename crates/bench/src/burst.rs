//! Many payments from one wallet, as fast as they go.

use std::time::Duration;

use sendonce_testkit::{Postgres, Server, eventually, recipient};
use serde_json::json;

use crate::meter::{self, median, per_second, percentile, ratio, timed};
use crate::tap::Tap;
use crate::work::{self, AMOUNT, Kind, TRANSFER, Work, for_each, submit, until_mined, until_settled};
use crate::{ceiling, server};

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Http,
    Mcp,
    Sheet,
}

#[derive(Clone, Copy)]
pub struct Burst {
    pub payments: usize,
    pub kind: Kind,
    pub interface: Interface,
    pub postgres: bool,
    /// Added to each round trip to the node.
    pub added: Duration,
}

struct Figures {
    time: Duration,
    /// Until the last was reported as completed.
    verified: Duration,
    calls: usize,
    cpu: Duration,
    node_cpu: Duration,
    peak_mebibytes: u64,
    journal_bytes: u64,
    /// Of statuses and replays asked for during the burst.
    p99: Duration,
}

impl Burst {
    pub async fn report(self, runs: usize) {
        let (mut ceilings, mut all) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            ceilings.push(ceiling::measure(self.kind, self.payments).await);
            all.push(self.run().await);
        }
        let (count, ceiling) = (self.payments, median(ceilings.iter().copied()));
        let of = |figure: fn(&Figures) -> u128| median(all.iter().map(figure));
        let time = median(all.iter().map(|run| run.time));
        let each: Vec<Duration> = all.iter().map(|run| run.time).collect();
        println!(
            "  {} a second, {} of the ceiling of {}",
            per_second(count, time),
            ratio(ceiling.as_micros(), time.as_micros()),
            per_second(count, ceiling)
        );
        let verified = median(all.iter().map(|run| run.verified));
        println!("  runs {each:.2?}, ceilings {ceilings:.2?}; all verified after {verified:.2?}");
        let count = count as u128;
        println!(
            "  each: {} RPC calls, {} µs of CPU (the node: {} µs), {} bytes of journal",
            ratio(of(|run| run.calls as u128), count),
            of(|run| run.cpu.as_micros()) / count,
            of(|run| run.node_cpu.as_micros()) / count,
            of(|run| run.journal_bytes.into()) / count
        );
        println!(
            "  peak memory {} MiB; status or replay p99 {:.1?}",
            of(|run| run.peak_mebibytes.into()),
            median(all.iter().map(|run| run.p99))
        );
    }

    async fn run(self) -> Figures {
        let work = Work::new(self.kind).await;
        let tap = Tap::start(work.node.url(), self.added).await;
        let database = if self.postgres { Some(Postgres::start().await) } else { None };
        let builder = server().evm(&tap.url, &work.wallet);
        let server = match &database {
            Some(database) => builder.database(&database.new_database().await),
            None => builder.sqlite(),
        };
        let server = server.start().await;
        let sheet = (0..self.payments)
            .fold("recipient,amount\n".to_owned(), |sheet, index| sheet + &format!("{},{AMOUNT}\n", recipient(index)));
        std::fs::write(server.folder().join("sheet.csv"), sheet).unwrap();
        // One payment before the clock starts gives the probe something to ask about.
        let probe = work::transfer("local", self.payments);
        let probed = submit(&server, TRANSFER, self.payments, &probe).await.id();
        server.wait_for_state(&probed, "confirmed").await;
        work.next_block().await;

        let processes = [server.process_id(), work.node.process_id()];
        let (calls, cpu, mut reads) = (tap.calls(), processes.map(meter::cpu), Vec::new());
        let mined = async {
            tokio::select! {
                (time, ()) = timed(until_mined(&work.node, work.wallet.address, self.payments + 1)) => time,
                _ = async { loop {
                    reads.push(timed(server.status(&probed)).await.0);
                    reads.push(timed(submit(&server, TRANSFER, self.payments, &probe)).await.0);
                    tokio::time::sleep(Duration::from_millis(20)).await;
                } } => unreachable!(),
            }
        };
        // The clients get a task of their own, so that they do not delay the probe.
        let start = std::time::Instant::now();
        let (time, ()) = tokio::join!(mined, self.send(&server, &work));
        until_settled(&server).await;
        let verified = start.elapsed();
        let [server_cpu, node_cpu] = [0, 1].map(|index| meter::cpu(processes[index]) - cpu[index]);
        let (calls, peak_mebibytes) = (tap.calls() - calls, meter::peak_mebibytes(&server));
        work.audit(self.payments).await;
        let journal_bytes = self.final_journal_bytes(&server, &work).await;
        Figures {
            time,
            verified,
            calls,
            cpu: server_cpu,
            node_cpu,
            peak_mebibytes,
            journal_bytes,
            p99: percentile(reads, 99),
        }
    }

    async fn send(self, server: &Server, work: &Work) {
        let (api, indices) = (server.api(), 0..self.payments);
        let client = match self.interface {
            Interface::Http => {
                let requests: Vec<_> = indices.clone().map(|index| work.request(index)).collect();
                tokio::task::spawn_blocking(move || {
                    block_on(for_each(indices, async |index| {
                        drop(submit(&api, requests[index].0, index, &requests[index].1).await)
                    }))
                })
            }
            Interface::Mcp => tokio::task::spawn_blocking(move || {
                block_on(for_each(indices, async |index| pay_over_mcp(&api, index).await))
            }),
            Interface::Sheet => {
                server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", "bench", "--yes"]).await.success();
                return;
            }
        };
        client.await.unwrap();
    }

    async fn final_journal_bytes(self, server: &Server, work: &Work) -> u64 {
        work.node.rpc("anvil_mine", json!([70])).await;
        let newest = server.get("/api/execute?limit=1").await.json["executions"][0]["executionId"].clone();
        server.wait_for(newest.as_str().unwrap(), |status| status["final"] == true).await;
        server.terminate().await;
        if self.postgres {
            let tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables";
            return Postgres::sql(server.database_url(), tables).await.trim().parse().unwrap();
        }
        std::fs::metadata(server.folder().join("journal.db")).unwrap().len()
    }
}

fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Handle::current().block_on(work);
}

async fn pay_over_mcp(api: &sendonce_testkit::Api, index: usize) {
    let arguments = json!({ "chain_id": "local", "to_address": recipient(index), "amount": AMOUNT, "idempotency_key": work::key(index) });
    let reply = work::call_tool(api, "execute_transfer", arguments, "respond-async").await;
    assert!(reply.contains("executionId"), "{reply}");
}

/// Peak memory with this many signed and in the node's pool at once, and then mined in blocks of 30M gas.
pub async fn memory() {
    for in_flight in [2_000, 10_000] {
        let work = Work::new(Kind::Coin).await;
        work.node.rpc("evm_setIntervalMining", json!([0])).await;
        let server = server().evm(work.node.url(), &work.wallet).sqlite().start().await;
        for_each(0..in_flight, async |index| {
            drop(submit(&server, TRANSFER, index, &work::transfer("local", index)).await)
        })
        .await;
        eventually("all are in the pool", async || {
            work.node.pending_nonce(work.wallet.address).await == in_flight as u64
        })
        .await;
        work.node.rpc("evm_setBlockGasLimit", json!([30_000_000])).await;
        work.node.rpc("evm_setIntervalMining", json!([1])).await;
        until_settled(&server).await;
        work.audit(in_flight).await;
        println!("  {in_flight} in flight: {} MiB", meter::peak_mebibytes(&server));
    }
}
