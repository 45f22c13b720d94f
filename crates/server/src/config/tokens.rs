//! Compares the named tokens with their chains, as the server starts.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_chain::Problem;
use tokio::time::timeout;

use super::{Config, ConfigError};
use crate::catalog::Catalog;

/// The server starts while its providers are down, so it does not wait long for them.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// A named token, and why it is in doubt, if it is.
pub(crate) struct CheckedToken<'a> {
    pub chain: &'a str,
    pub name: &'a str,
    pub doubt: Option<String>,
}

impl Config {
    /// An error means that the providers agree that the token is wrong.
    pub(crate) async fn compare_tokens<'a>(&self, catalog: &'a Catalog) -> Vec<Result<CheckedToken<'a>, ConfigError>> {
        let mut checks = Vec::new();
        for on in catalog.chains() {
            for token in &on.info().tokens {
                checks.push(async move {
                    let (chain, name) = (on.info().listing.id.as_str(), token.name.as_str());
                    let doubt = match timeout(ANSWER_WITHIN, on.check_token(token)).await {
                        Ok(Ok(())) => None,
                        Ok(Err(Problem::Invalid { message, .. })) => {
                            return Err(self.error(&["chains", chain, "tokens", name], message));
                        }
                        Ok(Err(doubt)) => Some(doubt.to_string()),
                        Err(_) => Some("no provider has answered, so this token is not checked".into()),
                    };
                    Ok(CheckedToken { chain, name, doubt })
                });
            }
        }
        join_all(checks).await
    }

    pub(crate) async fn check_tokens(&self, catalog: &Catalog) -> Result<(), ConfigError> {
        for checked in self.compare_tokens(catalog).await {
            if let CheckedToken { chain, name, doubt: Some(doubt) } = checked? {
                tracing::warn!(chain, token = name, doubt, "check this token's address");
            }
        }
        Ok(())
    }
}
