//! New files that get their names all together or not at all.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{TempDir, TempPath};

pub struct Staging {
    /// Inside `folder`, so that a file moves without being copied.
    temporary: TempDir,
    folder: PathBuf,
    _made: MadeFolders,
}

/// Innermost first. Those that are still empty in the end are removed.
struct MadeFolders(Vec<PathBuf>);

impl Drop for MadeFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            drop(fs::remove_dir(folder));
        }
    }
}

impl Staging {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(Path::new(".").join(folder))?;
        let made = MadeFolders(folder.ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect());
        fs::create_dir_all(&folder)?;
        Ok(Self { temporary: TempDir::with_prefix_in(".sendonce-init-", &folder)?, folder, _made: made })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.temporary.path().join(name)
    }

    /// Only its owner can read it.
    pub fn write(&self, name: impl AsRef<Path>, text: &str) -> io::Result<()> {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(self.path(name))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    }

    /// Moves those of these files that were made. A name that has been taken meanwhile is never overwritten.
    pub fn publish<'a>(self, names: impl Iterator<Item = &'a OsStr>) -> Result<()> {
        // Each removes its file unless it is kept.
        let mut published: Vec<TempPath> = Vec::new();
        for name in names.filter(|name| self.path(name).exists()) {
            let target = self.folder.join(name);
            let moved = TempPath::try_from_path(self.path(name))?.persist_noclobber(&target);
            moved.map_err(|failed| failed.error).with_context(|| format!("cannot write {}", target.display()))?;
            published.push(TempPath::try_from_path(target)?);
        }
        File::open(&self.folder)?.sync_all()?;
        for file in &mut published {
            file.disable_cleanup(true);
        }
        Ok(())
    }
}
