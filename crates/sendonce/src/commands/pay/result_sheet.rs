//! The file of `--out`. It is found to be writable before anything is sent, and appears whole or not at all.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sendonce_client::spreadsheet::batch_to_csv;
use sendonce_client::wire::Batch;
use tempfile::NamedTempFile;

use crate::exit::Exit;

pub struct ResultSheet {
    folder: PathBuf,
    path: PathBuf,
}

impl ResultSheet {
    pub fn prepare(path: &Path, sheet: &Path) -> Result<Self, Exit> {
        let unusable = |why: &dyn std::fmt::Display| Exit::Usage(format!("--out {}: {why}", path.display()));
        if path.is_dir() || path.canonicalize().is_ok_and(|out| sheet.canonicalize().is_ok_and(|sheet| sheet == out)) {
            return Err(unusable(&"name a file other than the sheet itself"));
        }
        // This one is removed at once: kept until the end, it would be left behind by a run that is killed.
        let folder = path.parent().unwrap_or(path);
        NamedTempFile::new_in(folder).map_err(|error| unusable(&error))?;
        Ok(Self { folder: folder.to_owned(), path: path.to_owned() })
    }

    pub fn write(self, batch: &Batch) -> Result<()> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        let csv = batch_to_csv(batch)?;
        let mut draft = NamedTempFile::new_in(&self.folder).with_context(cannot_write)?;
        draft.write_all(&csv).with_context(cannot_write)?;
        draft.persist(&self.path).map(drop).with_context(cannot_write)
    }
}
