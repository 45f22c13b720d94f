use std::path::Path;

use super::Config;

const KEY: &str = "0x1111111111111111111111111111111111111111111111111111111111111111";
const SMALLEST: &str = r#"[chains.local]
chain_id = 31337
rpc = ["http://127.0.0.1:1/hush"]

[wallets.main]
private_key_env = "HOT"
"#;

fn lanes(text: &str) -> Result<usize, String> {
    let environment = Box::new(|name: &str| (name == "HOT").then(|| KEY.into()));
    let catalog =
        Config::parse(text.into(), Path::new("sendonce.toml"), environment).and_then(|config| config.catalog(true));
    catalog.map(|catalog| catalog.lanes().len()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_smallest_configuration_gives_one_lane() {
    assert_eq!(lanes(SMALLEST), Ok(1));
}

#[tokio::test]
async fn a_fault_names_its_line_and_repeats_no_secret() {
    for (from, to, line) in [
        ("chain_id = 31337", "chain_id = 31337\nconfirmatoins = 3", 3),
        ("chain_id = 31337", "chain_id = 31337\nconfirmations = 0", 3),
        ("chain_id = 31337", "chain_id = 31337\nmax_fee_gwei = 0.5", 3),
        ("chain_id = 31337", "chain_id = 31337\nbatch_interval = '1m'", 3),
        (r#"["http://127.0.0.1:1/hush"]"#, r#""http://127.0.0.1:1/hush""#, 3),
        ("chain_id = 31337", "chain_id = 31337\nmax_calls_per_second = 0", 3),
        ("chain_id = 31337", "chain_id = 31337\nmax_calls_per_second = 2.5", 3),
        ("http://", "ftp://", 3),
        (r#""HOT""#, r#""hush""#, 6),
        (r#""HOT""#, "\"HOT\"\nchains = ['base']", 7),
        (r#""HOT""#, "\"HOT\"\n[wallets.twin]\nprivate_key_env = 'HOT'", 7),
    ] {
        let error = lanes(&SMALLEST.replace(from, to)).unwrap_err();
        assert!(error.contains(&format!("line {line}:")) && !error.contains("hush"), "{to}: {error}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_by_its_number() {
    assert!(lanes(&format!("version = 2\nnew_key = 1\n{SMALLEST}")).unwrap_err().contains("version 2"));
}

#[tokio::test]
async fn a_rate_reaches_every_provider_of_either_kind_of_chain() {
    for kind in ["chain_id = 31337", "bitcoin = 'regtest'"] {
        let rpc = "['http://127.0.0.1:1', 'http://127.0.0.1:2']";
        let text = format!("[chains.one]\n{kind}\nrpc = {rpc}\nmax_calls_per_second = 7");
        let config = Config::parse(text, Path::new("sendonce.toml"), Box::new(|_| None)).unwrap();
        let health = config.catalog(false).unwrap().chains()[0].providers().health();
        assert_eq!(health.iter().map(|health| health.calls_per_second).collect::<Vec<_>>(), [Some(7); 2], "{kind}");
    }
}
