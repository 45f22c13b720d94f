//! A server's wall clock, which a test can make jump while its monotonic one runs on.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::ServerBuilder;

pub struct WallClock(TempDir);

impl WallClock {
    /// Gives the server a clock of its own, through libfaketime.
    pub fn of(server: ServerBuilder) -> (Self, ServerBuilder) {
        let clock = Self(TempDir::new().expect("a temporary folder"));
        clock.set_hours_ahead(0);
        let folders = fs::read_dir("/usr/lib").expect("the system's libraries").flatten();
        let library =
            folders.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
        let server = server
            .env("LD_PRELOAD", &library.expect("libfaketime is installed").to_string_lossy())
            .env("FAKETIME_TIMESTAMP_FILE", &clock.file().to_string_lossy())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        (clock, server)
    }

    pub fn set_hours_ahead(&self, hours: u64) {
        self.set_minutes_ahead(hours * 60);
    }

    pub fn set_minutes_ahead(&self, minutes: u64) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("+{minutes}m\n"))
            .and_then(|()| fs::rename(draft, self.file()))
            .expect("the clock is set");
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("offset")
    }
}
