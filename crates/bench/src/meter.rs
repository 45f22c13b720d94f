//! What a process uses, from Linux's `/proc`, and how figures are written.

use std::time::{Duration, Instant};

use sendonce_testkit::Server;

/// `/proc` counts CPU time in hundredths of a second on every architecture.
const TICK: Duration = Duration::from_millis(10);

pub fn cpu(process: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1;
    TICK * after_name.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

fn mebibytes(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim().trim_end_matches("kB").trim().parse::<u64>().ok()?.div_ceil(1_024))
}

/// None once the process has ended.
pub fn peak_of(process: u32) -> Option<u64> {
    mebibytes(process, "VmHWM:")
}

pub fn peak_mebibytes(server: &Server) -> u64 {
    peak_of(server.process_id()).unwrap()
}

pub fn resident_mebibytes(server: &Server) -> u64 {
    mebibytes(server.process_id(), "VmRSS:").unwrap()
}

pub fn descriptors(server: &Server) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", server.process_id())).unwrap().count()
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let start = Instant::now();
    let result = work.await;
    (start.elapsed(), result)
}

pub fn percentile<T: Ord + Copy>(values: impl IntoIterator<Item = T>, percent: usize) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort();
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

pub fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> T {
    percentile(values, 50)
}

/// The median time of some work, done one after another.
pub async fn typical(times: usize, mut work: impl AsyncFnMut(usize)) -> Duration {
    let mut taken = Vec::new();
    for round in 0..times {
        taken.push(timed(work(round)).await.0);
    }
    median(taken)
}

pub fn per_second(count: usize, time: Duration) -> u128 {
    count as u128 * 1_000_000 / time.as_micros()
}

/// A quotient with two decimals.
pub fn ratio(part: u128, whole: u128) -> String {
    let hundredths = (part * 100 + whole / 2) / whole;
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}
