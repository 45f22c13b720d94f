//! Clients that send every payment to two instances, at a pace that the test sets, so that each fault meets work.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use sendonce_testkit::PATIENCE;
use tokio::sync::watch;

use super::Cluster;

const CLIENTS_PER_INSTANCE: usize = 16;

pub struct Traffic {
    total: usize,
    allowed: watch::Sender<usize>,
    /// One more than the highest index that any instance has accepted.
    reached: watch::Sender<usize>,
}

impl Traffic {
    pub fn new(total: usize) -> Self {
        Self { total, allowed: watch::Sender::new(0), reached: watch::Sender::new(0) }
    }

    /// Lets the payments below `end` be sent.
    pub fn allow(&self, end: usize) {
        self.allowed.send_replace(end);
    }

    /// Lets the payments below `end` be sent, and returns when half of those that this adds are accepted.
    pub async fn halfway_to(&self, end: usize) {
        let (middle, mut reached) = (self.allowed.send_replace(end).midpoint(end), self.reached.subscribe());
        let arrival = tokio::time::timeout(PATIENCE, reached.wait_for(|reached| *reached >= middle)).await;
        arrival.expect("payments are being accepted").unwrap();
    }

    /// The ids that each payment's two requests got. An instance that hangs holds up only its own clients.
    pub async fn answers(&self, cluster: &Cluster) -> Vec<Vec<String>> {
        let count = cluster.instances.len();
        let clients = cluster.instances.iter().enumerate().map(|(number, instance)| {
            let pay = move |index: usize| async move {
                self.allowed.subscribe().wait_for(|allowed| index < *allowed).await.unwrap();
                let id = instance.pay(index).await;
                self.reached.send_modify(|reached| *reached = (*reached).max(index + 1));
                (index, id)
            };
            let share = (0..self.total).filter(move |index| (index + number) % count < 2);
            stream::iter(share).map(pay).buffer_unordered(CLIENTS_PER_INSTANCE).collect::<Vec<_>>()
        });
        let mut answers: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for (index, id) in join_all(clients).await.into_iter().flatten() {
            answers.entry(index).or_default().push(id);
        }
        answers.into_values().collect()
    }

    /// Each payment's id, which both instances must have given.
    pub async fn ids(&self, cluster: &Cluster) -> Vec<String> {
        let agreed = |ids: Vec<String>| {
            let [one, other] = ids.try_into().unwrap();
            assert_eq!(one, other, "one key gave two executions");
            one
        };
        self.answers(cluster).await.into_iter().map(agreed).collect()
    }
}
