//! Look-ups, decisions and administration: a method for each route.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::transport::Reply;
use crate::wire::{
    Chain, CreatedKey, Decision, DecisionRequest, Execution, ExecutionList, History, KeyInfo, KeyList, ListQuery,
    NewKey, WalletDecision, WalletList,
};
use crate::{Client, Error};

impl Client {
    /// The status of exactly this execution. [`Client::latest`] also follows its retries.
    pub async fn status(&self, id: &str) -> Result<Execution, Error> {
        self.get(&["execute", id, "status"]).await?.execution()
    }

    pub async fn history(&self, id: &str) -> Result<History, Error> {
        self.get(&["execute", id, "history"]).await?.decode()
    }

    /// One page of the list.
    pub async fn list(&self, query: &ListQuery) -> Result<ExecutionList, Error> {
        self.call(self.request(Method::GET, &["execute"])?.query(query)).await?.decode()
    }

    /// Every page of the list, one at a time.
    pub fn pages(&self, query: ListQuery) -> Pages<'_> {
        Pages { client: self, query: Some(query) }
    }

    /// Every decision is safe to repeat. `retry` answers with the new execution.
    pub async fn decide(&self, id: &str, decision: Decision, body: &DecisionRequest) -> Result<Execution, Error> {
        let request = self.request(Method::POST, &["execute", id, decision.as_str()])?.json(body);
        self.exchange(self.with_preference(request), self.prefer.hold()).await.last?.execution()
    }

    pub async fn chains(&self) -> Result<Vec<Chain>, Error> {
        self.get(&["chains"]).await?.decode()
    }

    pub async fn wallets(&self) -> Result<WalletList, Error> {
        self.get(&["wallets"]).await?.decode()
    }

    pub async fn pause_wallet(&self, name: &str, decision: &WalletDecision) -> Result<WalletList, Error> {
        self.post(&["wallets", name, "pause"], decision).await?.decode()
    }

    pub async fn unpause_wallet(&self, name: &str, decision: &WalletDecision) -> Result<WalletList, Error> {
        self.post(&["wallets", name, "unpause"], decision).await?.decode()
    }

    /// Never repeated, as each request would make a key.
    pub async fn create_key(&self, key: &NewKey) -> Result<CreatedKey, Error> {
        let created: CreatedKey = self.clone().without_retries().post(&["keys"], key).await?.decode()?;
        if created.key.is_empty() {
            return Err(Error::Malformed("it holds no key".into()));
        }
        Ok(created)
    }

    pub async fn keys(&self) -> Result<KeyList, Error> {
        self.get(&["keys"]).await?.decode()
    }

    pub async fn revoke_key(&self, id: &str) -> Result<KeyInfo, Error> {
        self.post(&["keys", id, "revoke"], &serde_json::Map::new()).await?.decode()
    }

    async fn get(&self, path: &[&str]) -> Result<Reply, Error> {
        self.call(self.request(Method::GET, path)?).await
    }

    async fn post(&self, path: &[&str], body: &impl Serialize) -> Result<Reply, Error> {
        self.call(self.request(Method::POST, path)?.json(body)).await
    }

    async fn call(&self, request: RequestBuilder) -> Result<Reply, Error> {
        self.exchange(request, Duration::ZERO).await.last
    }
}

/// The pages of a list.
pub struct Pages<'a> {
    client: &'a Client,
    query: Option<ListQuery>,
}

impl Pages<'_> {
    /// The next page, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Execution>>, Error> {
        let Some(query) = &mut self.query else { return Ok(None) };
        let page = self.client.list(query).await?;
        match page.next_cursor {
            None => self.query = None,
            cursor if cursor == query.cursor => return Err(Error::Malformed("the list does not advance".into())),
            cursor => query.cursor = cursor,
        }
        Ok(Some(page.executions))
    }

    /// The executions of all pages that are left.
    pub async fn collect(mut self) -> Result<Vec<Execution>, Error> {
        let mut executions = Vec::new();
        while let Some(page) = self.next_page().await? {
            executions.extend(page);
        }
        Ok(executions)
    }
}
