//! Decisions on their way to the instance that runs the lane, and its answers.

use sendonce_core::LaneId;
use sendonce_core::decision::Command;

use crate::db::{Rows, values};
use crate::{Journal, Result, Signal, lanes};

impl Journal {
    /// Gives the command's number.
    pub async fn submit(&self, lane: &LaneId, command: &Command) -> Result<u64> {
        let mut connection = self.store.begin().await?;
        let key = lanes::lock(&mut connection, lane).await?;
        let sql = "INSERT INTO commands (lane, body) VALUES (?, ?) RETURNING seq";
        let number = connection.run(sql, &values![key, serde_json::to_string(command)?]).await?.one()?;
        self.store.commit(connection, &[Signal::Inbox(lane.clone())]).await?;
        Ok(number)
    }

    /// None until the lane has carried the command out, or refused it with a reason.
    pub async fn answer(&self, number: u64) -> Result<Option<Result<(), String>>> {
        let sql = "SELECT refusal FROM commands WHERE seq = ? AND answered = 1";
        let answer: Option<Option<String>> = self.store.read(sql, &values![number]).await?.optional()?;
        Ok(answer.map(|refusal| refusal.map_or(Ok(()), Err)))
    }

    /// Drops an unanswered command. A lane that has already read it carries it out all the same.
    pub async fn withdraw(&self, number: u64) -> Result<()> {
        self.store.write("DELETE FROM commands WHERE seq = ? AND answered = 0", &values![number], &[]).await.map(drop)
    }
}
