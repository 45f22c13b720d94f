//! What a server is made of: the parts that a reload replaces, and the settings that it cannot change.

use std::net::SocketAddr;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::{Config, ConfigError};
use crate::catalog::Catalog;
use crate::metrics::Metrics;
use crate::webhooks::Webhooks;

/// A lane whose instance is gone moves after this long.
const DEFAULT_LEASE: Duration = Duration::from_secs(6);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

pub(crate) struct Parts {
    pub catalog: Catalog,
    pub webhooks: Webhooks,
    pub metrics: Metrics,
}

pub(crate) struct Fixed {
    listen: SocketAddr,
    database: SecretString,
    pub lease: Duration,
}

impl Config {
    pub(crate) fn parts(&self) -> Result<Parts, ConfigError> {
        let catalog = self.catalog(true)?;
        let metrics = Metrics::new(&catalog, self.file.listen.ip().is_loopback());
        Ok(Parts { catalog, webhooks: Webhooks::new(self)?, metrics })
    }

    pub(crate) fn fixed(&self) -> Result<Fixed, ConfigError> {
        let lease = self.file.lease.map_or(DEFAULT_LEASE, |lease| lease.0);
        if lease < SHORTEST_LEASE {
            return Err(self.error(&["lease"], "must be at least 1s"));
        }
        Ok(Fixed { listen: self.file.listen, database: self.database()?, lease })
    }

    pub(crate) fn check_unchanged(&self, running: &Fixed) -> Result<(), ConfigError> {
        let Fixed { listen, database, lease } = self.fixed()?;
        let changes = [
            ("listen", listen != running.listen),
            ("database", database.expose_secret() != running.database.expose_secret()),
            ("lease", lease != running.lease),
        ];
        match changes.into_iter().find(|(_, has_changed)| *has_changed) {
            Some((key, _)) => Err(self.error(&[key], "can change only with a restart")),
            None => Ok(()),
        }
    }
}
