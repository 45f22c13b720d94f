//! The configuration file, and the chains and wallets that it describes.

mod build;
mod file;
mod parts;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::SecretString;
use sendonce_chain::rpc::Transport;
use toml::de::DeTable;

pub(crate) use self::file::File;
pub(crate) use self::parts::{Fixed, Parts};
pub(crate) use self::tokens::CheckedToken;

/// The newest format that this release reads.
pub const FORMAT_VERSION: u32 = 1;
/// Holds the password of keystores that name no other.
pub const PASSWORD_VARIABLE: &str = "SENDONCE_KEYSTORE_PASSWORD";

/// Looks up an environment variable. `dev` and tests supply their own.
pub type Environment = Box<dyn Fn(&str) -> Option<SecretString> + Send + Sync>;

pub struct Config {
    pub(crate) file: File,
    path: PathBuf,
    text: SecretString,
    environment: Environment,
    transport: Option<Arc<dyn Transport>>,
}

/// It names the line, and never repeats what stands there, which may be a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}: {message}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct ConfigError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// Serde quotes a value of the wrong type.
fn without_quoted_values(message: &str) -> String {
    match (message.find('"'), message.rfind('"')) {
        (Some(first), Some(last)) if first < last => format!("{}…{}", &message[..=first], &message[last..]),
        _ => message.into(),
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path).map_err(|error| ConfigError {
            path: path.into(),
            line: None,
            message: format!("cannot be read ({error}); `sendonce init` writes one"),
        })?;
        Self::parse(text, path, Box::new(|name| std::env::var(name).ok().map(Into::into)))
    }

    /// Paths in the text are relative to `path`.
    pub fn parse(text: String, path: &Path, environment: Environment) -> Result<Self, ConfigError> {
        let located = |error: toml::de::Error| ConfigError {
            path: path.into(),
            line: error.span().map(|span| line_at(&text, span.start)),
            message: without_quoted_values(error.message()),
        };
        let version = toml::from_str::<file::VersionOnly>(&text).map_err(located)?.version;
        if let Some(version) = version.filter(|version| *version > FORMAT_VERSION) {
            let message =
                format!("has version {version}, and this release reads up to {FORMAT_VERSION}; upgrade sendonce");
            return Err(ConfigError { path: path.into(), line: None, message });
        }
        let file = toml::from_str(&text).map_err(located)?;
        Ok(Self { file, path: path.into(), text: text.into(), environment, transport: None })
    }

    /// Has `transport` carry the calls to each EVM chain's `rpc` providers, in place of the network.
    #[must_use]
    pub fn with_transport(self, transport: Arc<dyn Transport>) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// Has the server listen here, whatever the file says.
    #[must_use]
    pub fn listening_on(mut self, address: std::net::SocketAddr) -> Self {
        self.file.listen = address;
        self
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// An error at a key, or at the nearest table that is there.
    pub(crate) fn error(&self, keys: &[&str], message: impl std::fmt::Display) -> ConfigError {
        let text = secrecy::ExposeSecret::expose_secret(&self.text);
        let root = DeTable::parse(text).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut line = None;
        for key in keys {
            let Some((found, value)) = table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == key))
            else {
                break;
            };
            table = value.get_ref().as_table();
            line = Some(line_at(text, found.span().start));
        }
        ConfigError { path: self.path.clone(), line, message: format!("{}: {message}", keys.join(".")) }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<SecretString> {
        (self.environment)(name).filter(|value| !secrecy::ExposeSecret::expose_secret(value).is_empty())
    }

    /// The name is not repeated in the error, since people put the secret itself there by mistake.
    pub(crate) fn required_variable(&self, keys: &[&str], name: &str) -> Result<SecretString, ConfigError> {
        self.variable(name).ok_or_else(|| self.error(keys, "the environment variable that it names is not set"))
    }

    /// A URL as written, or from the variable that `env:NAME` names.
    pub(crate) fn url(&self, keys: &[&str], written: &SecretString) -> Result<SecretString, ConfigError> {
        match secrecy::ExposeSecret::expose_secret(written).strip_prefix("env:") {
            Some(name) => self.required_variable(keys, name),
            None => Ok(written.clone()),
        }
    }

    /// False if the wallet names its chains, and not this one.
    pub(crate) fn lists_chain(&self, wallet: &str, chain: &str) -> bool {
        let listed = self.file.wallets.get(wallet).and_then(|table| table.chains.as_ref());
        listed.is_none_or(|chains| chains.iter().any(|name| name == chain))
    }

    pub(crate) fn database(&self) -> Result<SecretString, ConfigError> {
        self.url(&["database"], &self.file.database)
    }
}

#[cfg(test)]
mod tests;
