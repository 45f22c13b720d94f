use sendonce_testkit::{Forwarder, Postgres};

async fn cluster_with_one_row() -> (Postgres, String) {
    let postgres = Postgres::start().await;
    let url = postgres.new_database().await;
    Postgres::sql(&url, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    (postgres, url)
}

async fn rows(url: &str) -> String {
    Postgres::sql(url, "SELECT count(*) FROM t").await
}

#[tokio::test]
async fn a_restart_keeps_rows_and_a_restore_loses_the_later_ones() {
    let (postgres, url) = cluster_with_one_row().await;
    let backup = postgres.backup().await;
    Postgres::sql(&url, "INSERT INTO t VALUES (2)").await;
    postgres.restart().await;
    assert_eq!(rows(&url).await, "2");
    postgres.restore(&backup).await;
    assert_eq!(rows(&url).await, "1");
}

#[tokio::test]
async fn a_failover_keeps_one_url_and_loses_only_what_a_standby_missed() {
    for (synchronous, surviving) in [(true, "3"), (false, "2")] {
        let (primary, url) = cluster_with_one_row().await;
        let standby = primary.standby(synchronous).await;
        let forwarder = Forwarder::start(primary.address()).await;
        let url = forwarder.url(&url);
        Postgres::sql(&url, "INSERT INTO t VALUES (2)").await;
        if !synchronous {
            standby.catch_up_with(&primary).await;
            standby.cut_off_replication().await;
        }
        Postgres::sql(&url, "INSERT INTO t VALUES (3)").await;

        primary.crash().await;
        standby.promote().await;
        forwarder.switch_to(standby.address());
        assert_eq!(rows(&url).await, surviving);
        Postgres::sql(&url, "INSERT INTO t VALUES (4)").await;
    }
}

#[tokio::test]
async fn tls_verifies_against_the_certificate() {
    let postgres = Postgres::start_with_tls().await;
    let (url, certificate) = (postgres.new_database().await, postgres.certificate());
    let url = format!("{url}?sslmode=verify-full&sslrootcert={}", certificate.display());
    assert_eq!(Postgres::sql(&url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await, "t");
}
