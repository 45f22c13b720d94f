//! Look-ups, decisions and administration: a method for each route.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::client::header_value;
use crate::transport::Reply;
use crate::wire::{
    Attention, Chain, CoinList, CreatedKey, Decision, DecisionRequest, Execution, ExecutionList, History, KeyInfo,
    KeyList, KeyLog, KeyRotation, KeyUpdate, KeyWork, ListQuery, NewKey, Report, WalletDecision, WalletList,
};
use crate::{Client, Error};

/// The longest that a key can have its writes wait.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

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

    /// The sums over all that the query matches, whatever its cursor and limit.
    pub async fn report(&self, query: &ListQuery) -> Result<Report, Error> {
        self.call(self.request(Method::GET, &["report"])?.query(query)).await?.decode()
    }

    pub async fn attention(&self) -> Result<Attention, Error> {
        self.get(&["attention"]).await?.decode()
    }

    /// Of a Bitcoin wallet.
    pub async fn coins(&self, wallet: &str) -> Result<CoinList, Error> {
        self.exchange(self.request(Method::GET, &["wallets", wallet, "coins"])?, LONGEST_WAIT).await.last?.decode()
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
        self.new_secret(&["keys"], key).await
    }

    /// Never repeated, as each request would make a secret.
    pub async fn rotate_key(&self, id: &str, rotation: &KeyRotation) -> Result<CreatedKey, Error> {
        self.new_secret(&["keys", id, "rotate"], rotation).await
    }

    async fn new_secret(&self, path: &[&str], body: &impl Serialize) -> Result<CreatedKey, Error> {
        let created: CreatedKey = self.clone().without_retries().post(path, body).await?.decode()?;
        if created.key.is_empty() {
            return Err(Error::Malformed("it holds no key".into()));
        }
        Ok(created)
    }

    pub async fn update_key(&self, id: &str, update: &KeyUpdate) -> Result<KeyInfo, Error> {
        self.post(&["keys", id, "update"], update).await?.decode()
    }

    /// What revoking the key would give up now.
    pub async fn key_work(&self, id: &str) -> Result<KeyWork, Error> {
        self.get(&["keys", id, "work"]).await?.decode()
    }

    pub async fn key_log(&self) -> Result<KeyLog, Error> {
        self.get(&["keys", "log"]).await?.decode()
    }

    /// The settings of this client's own key, and what is left of its limits.
    pub async fn limits(&self) -> Result<KeyInfo, Error> {
        self.get(&["limits"]).await?.decode()
    }

    /// Passes one MCP message on as it is, and gives the JSON-RPC reply, which is empty for a notification. It is never
    /// repeated, since a tool call may have no idempotency key.
    pub async fn mcp(&self, message: Vec<u8>, version: Option<&str>) -> Result<Vec<u8>, Error> {
        let mut request = self.http.post(format!("{}/mcp", self.host())).headers((*self.headers).clone()).body(message);
        if let Some(version) = version {
            request = request.header("mcp-protocol-version", header_value("the protocol version", version)?);
        }
        let reply = self.clone().without_retries().exchange(request, LONGEST_WAIT).await.last?;
        let is_rpc =
            serde_json::from_slice::<serde_json::Value>(&reply.body).is_ok_and(|json| json["jsonrpc"] == "2.0");
        if is_rpc || reply.status == 202 { Ok(reply.body) } else { Err(Error::from_reply(reply.status, &reply.body)) }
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
