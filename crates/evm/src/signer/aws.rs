//! Credentials for AWS, from wherever its standard chain finds them, read again before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_runtime::expiring_cache::ExpiringCache;
use tokio::sync::OnceCell;

use super::SignError;

const REFRESH_BEFORE_EXPIRY: Duration = Duration::from_secs(60);
/// For credentials that state no expiry.
const KEPT_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct AwsCredentials {
    /// Built at first use, because that reads the system's root certificates.
    source: Arc<OnceCell<SharedCredentialsProvider>>,
    cache: ExpiringCache<Credentials, CredentialsError>,
}

impl AwsCredentials {
    /// The environment, the profile, a web identity, the container's endpoint and the instance's role, in that order.
    pub fn standard_chain() -> Self {
        Self::from(None)
    }

    #[cfg(test)]
    pub fn new(access_key_id: &str, secret_access_key: &str, session_token: Option<&str>) -> Self {
        let fixed = Credentials::new(access_key_id, secret_access_key, session_token.map(Into::into), None, "test");
        Self::from(Some(SharedCredentialsProvider::new(fixed)))
    }

    fn from(source: Option<SharedCredentialsProvider>) -> Self {
        Self { source: Arc::new(OnceCell::new_with(source)), cache: ExpiringCache::new(REFRESH_BEFORE_EXPIRY) }
    }

    pub(super) async fn current(&self, region: &str) -> Result<Credentials, SignError> {
        if let Some(cached) = self.cache.yield_or_clear_if_expired(SystemTime::now()).await {
            return Ok(cached);
        }
        let load = || async {
            let credentials = self.source.get_or_init(|| build_chain(region)).await.provide_credentials().await?;
            let expiry = credentials.expiry().unwrap_or_else(|| SystemTime::now() + KEPT_FOR);
            Ok((credentials, expiry))
        };
        // Only the outermost message is kept: the ones under it can quote a source's output.
        let explain = |error| SignError::Unavailable(format!("AWS's credential chain gave no credentials: {error}"));
        self.cache.get_or_load(load).await.map_err(explain)
    }
}

async fn build_chain(region: &str) -> SharedCredentialsProvider {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let chain = DefaultCredentialsChain::builder().configure(ProviderConfig::without_region().with_http_client(http));
    SharedCredentialsProvider::new(chain.region(Region::new(region.to_owned())).build().await)
}
