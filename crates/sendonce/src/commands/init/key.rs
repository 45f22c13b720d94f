//! The wallet's key: a new one in a new keystore, or one that exists.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use secrecy::{ExposeSecret, SecretString};
use sendonce_evm::signer::LocalKey;
use sendonce_server::config::PASSWORD_VARIABLE;

use super::staging::Staging;
use super::{Args, KEYSTORE, PASSWORD_FILE};
use crate::exit::Exit;
use crate::options::variable;
use crate::secret::random_hex;

pub enum Key {
    /// `init` makes it. With no password given and nobody to ask, it makes the password too, and a file for it.
    New { generates_password: bool },
    /// The keystore stays where it is. Both paths are absolute.
    Keystore { path: PathBuf, password_file: Option<PathBuf> },
    /// The name of the variable that holds it.
    Variable(String),
}

impl Key {
    pub fn of(args: &Args) -> Result<Self> {
        let has_password = given_password()?.is_some();
        if let Some(name) = &args.private_key_env {
            // The name is not repeated, since people give the key itself by mistake.
            if variable(name).is_none() {
                bail!(Exit::Usage("--private-key-env takes the name of an environment variable that is set".into()));
            }
            return Ok(Self::Variable(name.clone()));
        }
        let Some(path) = &args.keystore else {
            return Ok(Self::New { generates_password: !has_password && !std::io::stdin().is_terminal() });
        };
        let path = std::path::absolute(path)?;
        if !path.is_file() {
            bail!(Exit::Usage(format!("--keystore: there is no file {}", path.display())));
        }
        let password_file = Some(path.with_file_name(PASSWORD_FILE)).filter(|file| !has_password && file.is_file());
        Ok(Self::Keystore { path, password_file })
    }

    /// The files that `init` writes for it.
    pub fn new_files(&self) -> &'static [&'static str] {
        match self {
            Self::New { generates_password: true } => &[KEYSTORE, PASSWORD_FILE],
            Self::New { generates_password: false } => &[KEYSTORE],
            Self::Keystore { .. } | Self::Variable(_) => &[],
        }
    }

    /// The keystore and its password's file, for a configuration in `folder`.
    pub fn paths(&self, folder: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
        match self {
            Self::New { generates_password } => {
                (Some(folder.join(KEYSTORE)), generates_password.then(|| folder.join(PASSWORD_FILE)))
            }
            Self::Keystore { path, password_file } => (Some(path.clone()), password_file.clone()),
            Self::Variable(_) => (None, None),
        }
    }

    /// It may ask. None where the configuration needs no password from the environment.
    pub fn password(&self) -> Result<Option<SecretString>> {
        Ok(match (self, given_password()?) {
            (Self::Variable(_) | Self::Keystore { password_file: Some(_), .. }, _) => None,
            (_, Some(given)) => Some(given),
            (Self::New { generates_password: true }, None) => Some(random_hex::<24>()?.into()),
            (Self::New { .. }, None) => Some(ask_for_new_password()?),
            (Self::Keystore { .. }, None) if std::io::stdin().is_terminal() => {
                Some(rpassword::prompt_password("The keystore's password: ")?.into())
            }
            (Self::Keystore { .. }, None) => {
                bail!(Exit::Usage(format!("--keystore needs its password in {PASSWORD_VARIABLE}")))
            }
        })
    }

    /// Writes [`Self::new_files`].
    pub fn create(&self, staging: &Staging, bitcoin: Option<&str>, password: Option<&SecretString>) -> Result<()> {
        let Self::New { generates_password } = self else { return Ok(()) };
        let (path, password) = (staging.path(KEYSTORE), password.context("a new keystore needs a password")?);
        match bitcoin {
            Some(network) => {
                let descriptor = sendonce_bitcoin::generate_descriptor(network)?;
                sendonce_chain::keystore::write(&path, descriptor.expose_secret().as_bytes(), None, password)?;
            }
            None => LocalKey::generate().write_keystore(&path, password)?,
        }
        if *generates_password {
            staging.write(PASSWORD_FILE, &format!("{}\n", password.expose_secret()))?;
        }
        Ok(())
    }
}

fn given_password() -> Result<Option<SecretString>> {
    let Some(given) = std::env::var_os(PASSWORD_VARIABLE).filter(|given| !given.is_empty()) else { return Ok(None) };
    Ok(Some(given.into_string().map_err(|_| anyhow!("{PASSWORD_VARIABLE} must be UTF-8"))?.into()))
}

fn ask_for_new_password() -> Result<SecretString> {
    let first = SecretString::from(rpassword::prompt_password("A password for the new keystore: ")?);
    if first.expose_secret().is_empty() {
        bail!(Exit::Usage("the password is empty; nothing was written".into()));
    }
    let second = SecretString::from(rpassword::prompt_password("The same again: ")?);
    if first.expose_secret() != second.expose_secret() {
        bail!(Exit::Usage("the two passwords differ; nothing was written".into()));
    }
    Ok(first)
}
