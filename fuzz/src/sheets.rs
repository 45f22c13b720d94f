//! The input is a sheet. No payment is made up or dropped without a word, however the sheet was saved.

use sendonce_client::wire::Chain;
use sendonce_sheet::{DecimalMark, Row, Sheet, Stated};

pub fn ethereum() -> Chain {
    Chain { id: "ethereum".into(), chain_id: Some(1), symbol: "ETH".into(), decimals: Some(18), ..Chain::default() }
}

fn bitcoin() -> Chain {
    Chain { symbol: "BTC".into(), decimals: Some(8), bitcoin_network: Some("mainnet".into()), ..Chain::default() }
}

pub fn check(input: &[u8]) {
    let chain = if input.windows(3).any(|word| word == b"BTC") { bitcoin() } else { ethereum() };
    let sheet = sendonce_sheet::parse(input, &chain, &Stated::default());
    assert!(!sheet.rows.is_empty() || !sheet.faults.is_empty());
    assert!(sheet.rows.is_sorted_by(|above, below| above.line < below.line));
    if sheet.rows.is_empty() {
        return;
    }
    pays_the_same_when_written_plainly(&sheet.rows, &chain);
    let Ok(text) = std::str::from_utf8(input) else { return };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if !text.contains('"') {
        matches_its_lines(&sheet, &text);
        let for_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = for_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(sendonce_sheet::parse(&utf16, &chain, &Stated::default()).rows, sheet.rows);
    }
}

pub fn pays_the_same_when_written_plainly(rows: &[Row], chain: &Chain) {
    let line = |row: &Row| format!("{},{},{}\n", row.recipient, row.amount, row.token.as_deref().unwrap_or_default());
    let plain: String = rows.iter().map(line).collect();
    let again = sendonce_sheet::parse(
        format!("to,amount,token\n{plain}").as_bytes(),
        chain,
        &Stated { decimal_mark: Some(DecimalMark::Point), ..Default::default() },
    );
    assert_eq!(again.faults, []);
    assert_eq!(again.rows.iter().map(line).collect::<String>(), plain);
}

/// With no quotes, a row is a line.
fn matches_its_lines(sheet: &Sheet, text: &str) {
    let text = text.to_ascii_lowercase();
    let lines: Vec<&str> = text.split('\n').collect();
    for row in &sheet.rows {
        for address in row.token.iter().chain([&row.recipient]) {
            assert!(lines[row.line - 1].contains(&address.to_ascii_lowercase()), "{row:?}");
        }
    }
    let first = sheet.rows[0].line;
    let is_address = |word: &str| word.len() == 42 && word.starts_with("0x");
    let has_address = |line: &str| line.split(|c: char| !c.is_ascii_alphanumeric()).any(is_address);
    // A header that is repeated further down is skipped, whatever it holds.
    if !lines[..first - 1].iter().any(|line| line.contains("0x")) {
        for (number, _) in (1..).zip(&lines).skip(first).filter(|(_, line)| has_address(line)) {
            let is_faulty = sheet.faults.iter().any(|fault| fault.line == Some(number));
            assert!(is_faulty || sheet.rows.iter().any(|row| row.line == number), "line {number} was dropped");
        }
    }
}
