//! What only a journal in a file has: its lock, its mode, its disk and its backups.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sendonce_core::{Commit, Summary};
use sendonce_journal::{Admitted, Journal, JournalError};

use crate::fixture::{Database, LONG, Writer, compared, open};
use crate::records::*;

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_second_server_is_refused_by_any_name_until_the_first_closes() {
    let database = Database::sqlite();
    let journal = database.open().await;
    Writer::start(&journal).await;
    std::os::unix::fs::symlink(database.file(), database.folder.path().join("alias.db")).unwrap();
    for url in ["sqlite://journal.db", "sqlite://alias.db"] {
        let refusal = Journal::open(url, database.folder.path()).await.unwrap_err();
        assert!(refusal.to_string().starts_with("another sendonce process is using"), "{refusal}");
    }
    assert_eq!(journal.admit(admission(intent("first"))).await, Ok(Admitted::New));
    journal.close().await;
    assert_eq!(database.open().await.admit(admission(intent("second"))).await, Ok(Admitted::NotCompared));
}

#[tokio::test]
async fn only_its_owner_can_read_it() {
    let database = Database::sqlite();
    for _ in 0..2 {
        let journal = database.open().await;
        Writer::start(&journal).await;
        for name in ["journal.db", "journal.db-wal", "journal.db-shm"] {
            assert_eq!(mode(database.folder.path().join(name)), 0o600, "{name}");
        }
        journal.close().await;
        fs::set_permissions(database.file(), fs::Permissions::from_mode(0o644)).unwrap();
    }
}

#[tokio::test]
async fn a_file_that_is_something_else_is_refused_and_left_alone() {
    let (text, other) = (Database::sqlite(), Database::sqlite());
    fs::write(text.file(), "recipient,amount\n".repeat(50)).unwrap();
    other.sql("CREATE TABLE customers (name TEXT)").await.unwrap();
    for database in [text, other] {
        let before = (fs::read(database.file()).unwrap(), mode(database.file()));
        for refusal in [database.try_open().await.unwrap_err(), database.read_only().await.unwrap_err()] {
            assert!(refusal.to_string().contains("journal.db is not a sendonce journal"), "{refusal}");
        }
        assert_eq!((fs::read(database.file()).unwrap(), mode(database.file())), before);
    }
}

#[tokio::test]
async fn a_read_does_not_wait_for_a_writer() {
    use sqlx::Connection;

    let database = Database::sqlite();
    let journal = database.open().await;
    let first = Writer::start(&journal).await.admit("first").await;
    let mut writer = sqlx::SqliteConnection::connect(&format!("sqlite://{}", database.file().display())).await.unwrap();
    sqlx::raw_sql("BEGIN EXCLUSIVE").execute(&mut writer).await.unwrap();
    assert_eq!(journal.find_key(ORG, "first").await, Ok(Some(first.id)));
    assert!(journal.record(ORG, first.id).await.unwrap().is_some());
}

/// Runs itself again as a process that may not make a file of more than 1 MiB, and that ends without closing.
#[tokio::test]
async fn a_full_disk_loses_nothing_that_was_acknowledged() {
    const URL: &str = "FULL_DISK_JOURNAL";
    if let Ok(url) = std::env::var(URL) {
        let journal = open(&url).await;
        let mut writer = Writer::start(&journal).await;
        let mut acknowledged = 0;
        let failure = loop {
            match journal.admit(admission(intent(&acknowledged.to_string()))).await {
                Ok(outcome) => assert_eq!(outcome, Admitted::New),
                Err(failure) => break failure,
            }
            acknowledged += 1;
        };
        assert!(failure.is_unavailable(), "{failure}");
        let large = vec![delivery(&"x".repeat(100_000))];
        assert!(journal.commit(&mut writer.lease, &compared(), &large).await.unwrap_err().is_unavailable());
        assert!(journal.find_key(ORG, "0").await.unwrap().is_some());
        println!("acknowledged {acknowledged}");
        std::process::exit(0);
    }
    let database = Database::sqlite();
    database.open().await.close().await;
    let mut child = tokio::process::Command::new("sh");
    child.args(["-c", "trap '' XFSZ; ulimit -f 2048; exec \"$@\"", "sh"]).arg(std::env::current_exe().unwrap());
    child.args(["--exact", "file::a_full_disk_loses_nothing_that_was_acknowledged", "--nocapture"]);
    let output = child.env(URL, format!("sqlite://{}", database.file().display())).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let acknowledged: usize =
        String::from_utf8_lossy(&output.stdout).split_whitespace().last().unwrap().parse().unwrap();

    let journal = database.open().await;
    assert!(acknowledged > 0);
    assert_eq!(journal.scan(None, 10_000).await.unwrap().records.len(), acknowledged);
    Writer::start(&journal).await.admit(&acknowledged.to_string()).await;
    assert_eq!(journal.verify().await, Ok(vec![]));
}

#[tokio::test]
async fn a_backup_is_whole_and_suspect_until_its_lane_has_acted() {
    let (database, restored) = (Database::sqlite(), Database::sqlite());
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let before = writer.pay("before", 0).await;
    let reader = database.read_only().await.unwrap();
    reader.backup(&restored.file()).await.unwrap();
    writer.pay("after", 1).await;
    assert!(reader.backup(&restored.file()).await.unwrap_err().to_string().contains("already exists"));
    assert_eq!((mode(restored.file()), fs::read_dir(&restored.folder).unwrap().count()), (0o600, 1));
    assert_eq!(journal.recover(&writer.lease, None).await.unwrap().suspect, None);
    assert_eq!(restored.read_only().await.unwrap().verify().await, Ok(vec![]));

    let copy = restored.open().await;
    assert_eq!(
        (copy.find_key(ORG, "before").await, copy.find_key(ORG, "after").await),
        (Ok(Some(before.id)), Ok(None))
    );
    let idle = Commit { summary: Some(Summary::default()), ..Commit::default() };
    for (suspect, commit) in [(true, idle), (true, compared()), (false, compared())] {
        let mut lease = copy.acquire(&lane("main"), "a", LONG).await.unwrap().unwrap();
        assert_eq!(copy.recover(&lease, None).await.unwrap().suspect.is_some(), suspect);
        copy.commit(&mut lease, &commit, &[]).await.unwrap();
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_without_being_repeated() {
    for url in [
        "mysql://me:hunter2@127.0.0.1/db",
        "postgres://me:hunter2@127.0.0.1:port/db",
        "postgres://me@127.0.0.1:1/db?sslmode=hunter2",
        "postgres://me@127.0.0.1:1/db?passwd=hunter2",
        "journal.db",
    ] {
        let refusal = Journal::open(url, Path::new("/")).await.unwrap_err();
        assert!(
            matches!(refusal, JournalError::Invalid(_)) && !format!("{refusal:?}").contains("hunter2"),
            "{refusal}"
        );
    }
}
