//! Compares the named tokens with their chains, as the server starts.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_chain::Problem;
use tokio::time::timeout;

use super::{Config, ConfigError};
use crate::catalog::Catalog;

/// The server starts while its providers are down, so it does not wait long for them.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

impl Config {
    pub(crate) async fn check_tokens(&self, catalog: &Catalog) -> Result<(), ConfigError> {
        let named =
            catalog.chains().iter().flat_map(|chain| chain.info().tokens.iter().map(move |token| (chain, token)));
        let checks = named.map(|(chain, token)| async move {
            (
                chain.info().listing.id.as_str(),
                token.name.as_str(),
                timeout(ANSWER_WITHIN, chain.check_token(token)).await,
            )
        });
        for (chain, token, checked) in join_all(checks).await {
            match checked {
                Ok(Ok(())) => {}
                Ok(Err(Problem::Invalid { message, .. })) => {
                    return Err(self.error(&["chains", chain, "tokens", token], message));
                }
                Ok(Err(doubt)) => tracing::warn!(chain, token, %doubt, "check this token's address"),
                Err(_) => tracing::warn!(chain, token, "no provider has answered, so this token is not checked"),
            }
        }
        Ok(())
    }
}
