//! The idempotency keys of writes whose outcome has not been shown yet, kept on disk so that running the same command
//! again picks up the same work.
//!
//! Each key has a file, `FINGERPRINT.KEY.jsonl`. Its first line is a [`Header`]; a second, the execution's id, is
//! added once that is known. The run that uses a key holds a lock on its file, so simultaneous runs never share one.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    version: u64,
    idempotency_key: String,
    created_at: String,
}

/// A key that this run alone may use. Dropping it leaves it on disk for the next run.
pub struct HeldKey {
    pub key: String,
    /// When an earlier run made the key, if one did.
    pub resumed_from: Option<String>,
    pub execution_id: Option<String>,
    file: File,
    path: PathBuf,
}

/// Takes up the newest idle key for `command`, or else stores a new one. `always_new` leaves earlier keys alone.
pub fn hold(command: &impl Serialize, always_new: bool) -> Result<HeldKey> {
    let folder = folder()?;
    let fingerprint = format!("{:x}", Sha256::digest(serde_json::to_vec(command)?));
    let cannot_store = || {
        let advice = "set XDG_STATE_HOME to a writable folder, or pass --idempotency-key";
        format!("nothing was sent, as the idempotency key cannot be kept in {} ({advice})", folder.display())
    };
    create_folder(&folder).with_context(cannot_store)?;
    if !always_new {
        for path in files_newest_first(&folder, &fingerprint).with_context(cannot_store)? {
            let unreadable = || format!("nothing was sent, as an earlier run's key in {} is unusable", path.display());
            if let Some(held) = resume(&path).with_context(unreadable)? {
                return Ok(held);
            }
        }
    }
    create(&folder, &fingerprint).with_context(cannot_store)
}

impl HeldKey {
    /// Lets the next run ask for the status, where it would otherwise repeat the request: KeeperHub forgets a key
    /// after a day, but not an execution.
    pub fn remember(&mut self, execution_id: &str) -> Result<()> {
        if self.execution_id.as_deref() != Some(execution_id) {
            // The leading line break parts it from a line that a crash cut short.
            self.file.write_all(format!("\n{}", Value::from(execution_id)).as_bytes())?;
            self.file.sync_data()?;
        }
        Ok(())
    }

    /// From now on the same command is new work.
    pub fn forget(self) -> Result<()> {
        fs::remove_file(&self.path)?;
        self.path.parent().map_or(Ok(()), sync_folder)
    }
}

fn folder() -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.context("nothing was sent: set XDG_STATE_HOME, or pass --idempotency-key")?.join("sendonce/keys"))
}

/// A new folder's own name has to be durable too, or the key inside it is not.
fn create_folder(folder: &Path) -> Result<()> {
    let missing: Vec<&Path> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.iter().filter_map(|created| created.parent()).try_for_each(sync_folder)
}

fn sync_folder(folder: &Path) -> Result<()> {
    Ok(File::open(folder)?.sync_all()?)
}

fn files_newest_first(folder: &Path, fingerprint: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(fingerprint) {
            paths.push(entry.path());
        }
    }
    // Keys are version 7 UUIDs, which sort by time.
    paths.sort_by(|left, right| right.cmp(left));
    Ok(paths)
}

/// `None` if another run holds the key, or has just finished with it.
fn resume(path: &Path) -> Result<Option<HeldKey>> {
    let mut file = match File::options().read(true).append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    if !path.try_exists()? {
        return Ok(None);
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let mut lines = text.lines();
    let header: Value = serde_json::from_str(lines.next().unwrap_or_default())?;
    if header["version"] != VERSION {
        bail!("its format is version {}, and this sendonce reads version {VERSION}", header["version"]);
    }
    let Header { idempotency_key: key, created_at, .. } = serde_json::from_value(header)?;
    let execution_id = lines.rev().find_map(|line| serde_json::from_str(line).ok());
    Ok(Some(HeldKey { key, resumed_from: Some(created_at), execution_id, file, path: path.to_owned() }))
}

fn create(folder: &Path, fingerprint: &str) -> Result<HeldKey> {
    let key = uuid::Uuid::now_v7().to_string();
    let created_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let header = Header { version: VERSION, idempotency_key: key.clone(), created_at };
    // Locked and complete before it gets the name that other runs look for.
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.as_file().lock()?;
    draft.write_all(&serde_json::to_vec(&header)?)?;
    draft.as_file().sync_all()?;
    let path = folder.join(format!("{fingerprint}.{key}.jsonl"));
    let file = draft.persist(&path)?;
    sync_folder(folder)?;
    Ok(HeldKey { key, resumed_from: None, execution_id: None, file, path })
}
