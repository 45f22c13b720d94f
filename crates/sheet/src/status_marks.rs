//! The ways in which a sheet says that a row has been paid, or must not be.

/// Headers, in lower case and with only their letters and digits.
const PAID: [&str; 4] = ["paid", "sent", "ispaid", "alreadypaid"];
const PAID_ON: [&str; 7] = ["paidon", "paidat", "paiddate", "datepaid", "senton", "sentat", "datesent"];
const STATUS: [&str; 3] = ["status", "state", "result"];
const IN_HASH: [&str; 5] = ["tx", "hash", "transaction", "explorer", "link"];

const DONE: [&str; 8] = ["paid", "sent", "done", "complete", "completed", "confirmed", "success", "settled"];
const NOT_YET: [&str; 4] = ["not", "be", "never", "yet"];
const WITHHELD: [&str; 8] = ["cancelled", "canceled", "void", "voided", "rejected", "hold", "skip", "dont"];
const YES: [&str; 6] = ["yes", "y", "true", "x", "✓", "✔"];
const HASH_DIGITS: usize = 64;

pub(super) fn rules_out_paying(header: &str, cell: &str) -> bool {
    let (is_paid, is_paid_on) = (PAID.contains(&header), PAID_ON.contains(&header));
    let is_status = is_paid || STATUS.iter().any(|word| header.ends_with(word));
    let has_hash = || cell.split(|letter: char| !letter.is_ascii_hexdigit()).any(|run| run.len() == HASH_DIGITS);
    let is_date = || cell.contains(|letter: char| matches!(letter, '1'..='9'));
    (IN_HASH.iter().any(|word| header.contains(word)) && has_hash())
        || (is_status && is_done_or_withheld(cell))
        || (is_paid && YES.contains(&cell.to_lowercase().as_str()))
        || ((is_paid || is_paid_on) && is_date())
}

fn is_done_or_withheld(status: &str) -> bool {
    let status = status.to_lowercase().replace(['\'', '’'], "").replace("do not", "dont");
    let has = |words: &[&str]| status.split(|letter: char| !letter.is_alphabetic()).any(|word| words.contains(&word));
    has(&WITHHELD) || (has(&DONE) && !has(&NOT_YET))
}
