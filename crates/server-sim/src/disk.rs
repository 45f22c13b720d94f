//! The journal's files, and the way from a process to them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use sendonce_core::Millis;
use sendonce_journal::{Journal, JournalError, Signal, SimulatedHost};
use sendonce_server::clock;
use tempfile::TempDir;
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::dice::Dice;
use crate::link::Link;

/// It outlasts the journal's second try at a write.
const BRIEF_OUTAGE: Duration = Duration::from_millis(500);

/// A copy of the database and of its write-ahead log.
#[derive(Clone)]
pub struct Image {
    database: Vec<u8>,
    log: Vec<u8>,
}

impl Image {
    /// An empty journal. It is made once and copied, since making the tables would take much of a run's time.
    pub fn empty() -> Result<Self> {
        let folder = scratch_folder()?;
        tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
            Journal::open("sqlite://empty.db", folder.path()).await?.close().await;
            Self::read(&folder.path().join("empty.db"))
        })
    }

    fn read(file: &Path) -> Result<Self> {
        let log = match fs::read(log_of(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            log => log?,
        };
        Ok(Self { database: fs::read(file)?, log })
    }
}

fn log_of(file: &Path) -> PathBuf {
    file.with_extension("db-wal")
}

/// In memory where the system has such a place, because each commit is flushed.
fn scratch_folder() -> Result<TempDir> {
    Ok(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?)
}

pub struct Disk {
    folder: TempDir,
    is_shared: bool,
    dice: Dice,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each restored image is a new file, so that the connections to the last one cannot touch it.
    generation: u32,
    error_percent: u64,
    loses_next_admission_reply: bool,
    down_until: Option<Instant>,
    listeners: Vec<(Arc<Link>, broadcast::Sender<Signal>)>,
}

impl Disk {
    pub fn new(image: &Image, is_shared: bool, dice: Dice) -> Result<Self> {
        let disk = Self { folder: scratch_folder()?, is_shared, dice, state: Mutex::default() };
        disk.restore(image)?;
        Ok(disk)
    }

    /// No transaction is under way while the simulator's own code runs, so the copy is whole.
    pub fn copy(&self) -> Result<Image> {
        Image::read(&self.file())
    }

    pub fn restore(&self, image: &Image) -> Result<()> {
        self.state.lock().generation += 1;
        fs::write(self.file(), &image.database)?;
        Ok(fs::write(log_of(&self.file()), &image.log)?)
    }

    pub fn set_error_percent(&self, percent: u64) {
        self.state.lock().error_percent = percent;
    }

    /// The next commit that gives a lane work is made, and a brief outage then hides that.
    pub fn lose_next_admission_reply(&self) {
        self.state.lock().loses_next_admission_reply = true;
    }

    /// Tells each instance of a shared journal that its connection was lost, as after a failover.
    pub fn announce_reconnection(&self) {
        for (_, listener) in &self.state.lock().listeners {
            let _ = listener.send(Signal::Missed);
        }
    }

    /// The journal as it is now, for the simulator's own reading. No fault touches it.
    pub async fn inspect(&self) -> Result<Journal> {
        Ok(Journal::open_simulated(Arc::new(Inspection(self.file()))).await?)
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join(format!("journal-{}.db", self.state.lock().generation))
    }
}

pub struct Mount {
    pub disk: Arc<Disk>,
    pub link: Arc<Link>,
}

impl Mount {
    async fn travel(&self) -> Result<(), JournalError> {
        let dice = &self.disk.dice;
        dice.sleep(1..=if dice.percent(3) { 150 } else { 4 }).await;
        self.link.journal.pass().await;
        let is_down = self.disk.state.lock().down_until.is_some_and(|until| Instant::now() < until);
        if is_down || self.link.killed.is_cancelled() || dice.percent(self.disk.state.lock().error_percent) {
            return Err(JournalError::Unavailable("the connection was lost".into()));
        }
        Ok(())
    }
}

#[async_trait]
impl SimulatedHost for Mount {
    fn is_shared(&self) -> bool {
        self.disk.is_shared
    }

    fn now(&self) -> Millis {
        clock::now()
    }

    fn listen(&self, signals: broadcast::Sender<Signal>) {
        if self.disk.is_shared {
            self.disk.state.lock().listeners.push((self.link.clone(), signals));
        }
    }

    async fn reach(&self) -> Result<PathBuf, JournalError> {
        self.travel().await?;
        Ok(self.disk.file())
    }

    async fn reply(&self, committed: &[Signal]) -> Result<(), JournalError> {
        for (link, listener) in &self.disk.state.lock().listeners {
            for signal in committed.iter().filter(|_| !Arc::ptr_eq(link, &self.link)) {
                let _ = listener.send(signal.clone());
            }
        }
        let admits = committed.iter().any(|signal| matches!(signal, Signal::Inbox(_)));
        if admits && std::mem::take(&mut self.disk.state.lock().loses_next_admission_reply) {
            self.disk.state.lock().down_until = Some(Instant::now() + BRIEF_OUTAGE);
        }
        self.travel().await
    }
}

struct Inspection(PathBuf);

#[async_trait]
impl SimulatedHost for Inspection {
    fn is_shared(&self) -> bool {
        true
    }

    fn now(&self) -> Millis {
        clock::now()
    }

    fn listen(&self, _: broadcast::Sender<Signal>) {}

    async fn reach(&self) -> Result<PathBuf, JournalError> {
        Ok(self.0.clone())
    }

    async fn reply(&self, _: &[Signal]) -> Result<(), JournalError> {
        Ok(())
    }
}
