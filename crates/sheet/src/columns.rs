//! What each column of a sheet is for, by its header.

use sendonce_client::wire::Chain;

use crate::assets::Asset;
use crate::record::Record;
use crate::{address, status_marks};

/// Headers are compared in lower case, with only their letters and digits.
const RECIPIENT: [&str; 5] = ["recipient", "address", "to", "recipientaddress", "toaddress"];
/// These can also mean the sender, so they count only where no column with a plainer name holds addresses.
const MAYBE_RECIPIENT: [&str; 6] = ["wallet", "walletaddress", "receiver", "payee", "destination", "account"];
/// An asset column that went unread would pay coin in place of a token, so any header that holds one of these counts.
const IN_ASSET: [&str; 6] = ["token", "asset", "currency", "symbol", "ticker", "erc20"];
/// These count only as the whole header, which "Bitcoin address" and "Unit price" are not.
const ASSET: [&str; 10] =
    ["ccy", "paidin", "payin", "payablein", "coin", "coinname", "cointype", "contractaddress", "crypto", "unit"];
/// "Contract" can also mean a legal one, so such a column counts only where it holds addresses.
const MAYBE_ASSET: [&str; 2] = ["contract", "smartcontract"];
const CHAIN: [&str; 7] = ["chain", "chainid", "chainname", "blockchain", "network", "networkid", "networkname"];

/// After "Amount", these are no unit.
const QUALIFIERS: [&str; 6] = ["due", "owed", "topay", "tosend", "net", "total"];
const FREE_TEXT: [&str; 9] =
    ["note", "notes", "memo", "comment", "comments", "description", "name", "label", "message"];

const MAX_OTHER_COLUMNS: usize = 20;
const MAX_HEADER_CHARS: usize = 80;

pub(super) struct Columns {
    pub recipient: usize,
    pub amount: usize,
    /// The unit that the amount's header names, as in "Amount (USDC)".
    pub unit: Option<String>,
    pub assets: Vec<usize>,
    pub chains: Vec<usize>,
    pub reference: Option<usize>,
    /// Those that are shown and kept as they are, with their headers.
    pub others: Vec<(usize, String)>,
    names: Vec<String>,
}

/// The first of the plainest, since a summary above it may have such words too.
pub(super) fn find_header(records: &[Record], chain: &Chain) -> Option<usize> {
    let ranked = records.iter().enumerate().filter(|(_, record)| !recipients(&names(record)).is_empty());
    let ranked = ranked.filter_map(|(index, record)| Some((plainest(record, chain)?, index)));
    ranked.min().map(|(_, index)| index)
}

impl Columns {
    /// `rows` tell a "Recipient" column of names from the "Address" column beside it.
    pub fn find(header: &Record, rows: &[Record], chain: &Chain) -> Result<Self, String> {
        let names = names(header);
        let holds_addresses = |column: &usize| rows.iter().any(|row| address::appears_in(row.cell(*column)));
        let with_addresses: Vec<usize> = recipients(&names).into_iter().filter(holds_addresses).collect();
        let is_plain = |column: &usize| RECIPIENT.contains(&names[*column].as_str());
        let plain: Vec<usize> = with_addresses.iter().copied().filter(is_plain).collect();
        let first_named = recipients(&names).into_iter().take(1).collect();
        let recipients = [plain, with_addresses].into_iter().find(|columns| !columns.is_empty()).unwrap_or(first_named);

        let only = |columns: Vec<usize>, what: &str| match columns[..] {
            [column] => Ok(column),
            _ => {
                let headers: Vec<String> = columns.iter().map(|column| format!("{:?}", header.cell(*column))).collect();
                Err(format!("the {what} could be in column {}: rename all but one", headers.join(" or ")))
            }
        };
        let amount = only(amounts(header, chain), "amount")?;
        let is_asset = |column: &usize| {
            let name = names[*column].as_str();
            ASSET.contains(&name)
                || IN_ASSET.iter().any(|word| name.contains(word))
                || (MAYBE_ASSET.contains(&name) && holds_addresses(column))
        };
        let recipient = only(recipients, "recipient")?;
        let assets: Vec<usize> = (0..names.len()).filter(|column| *column != amount).filter(is_asset).collect();
        Ok(Self {
            others: others(header, |column| column != recipient && column != amount && !assets.contains(&column)),
            recipient,
            amount,
            unit: unit(header.cell(amount)).filter(|unit| !is_no_unit(unit)),
            assets,
            chains: matching(&names, |name| CHAIN.contains(&name)),
            reference: names.iter().position(|name| name == "reference"),
            names,
        })
    }

    /// The column, if any, which says that the row has been paid, or must not be.
    pub fn marked_paid(&self, record: &Record) -> Option<usize> {
        self.names.iter().zip(&record.cells).position(|(name, cell)| status_marks::rules_out_paying(name, cell))
    }

    pub fn is_free_text(&self, column: usize) -> bool {
        self.names.get(column).is_some_and(|name| FREE_TEXT.contains(&name.as_str()))
    }
}

/// Their headers are made fit to name an execution's metadata.
fn others(header: &Record, is_other: impl Fn(usize) -> bool) -> Vec<(usize, String)> {
    let named = header.cells.iter().enumerate().filter(|(column, name)| !name.is_empty() && is_other(*column));
    let mut others: Vec<(usize, String)> = Vec::new();
    for (column, name) in named.take(MAX_OTHER_COLUMNS) {
        let mut name: String = name.replace(char::is_control, " ").chars().take(MAX_HEADER_CHARS).collect();
        while others.iter().any(|(_, taken)| *taken == name) {
            name.push('+');
        }
        others.push((column, name));
    }
    others
}

pub(super) fn names(record: &Record) -> Vec<String> {
    record.cells.iter().map(|cell| simplified(cell)).collect()
}

pub(super) fn simplified(text: &str) -> String {
    text.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn recipients(names: &[String]) -> Vec<usize> {
    matching(names, |name| RECIPIENT.contains(&name) || MAYBE_RECIPIENT.contains(&name))
}

/// What stands beside the word "amount" or "value", without brackets.
fn unit(header: &str) -> Option<String> {
    let lower = header.to_ascii_lowercase();
    let beside = ["amount", "value"].into_iter().find_map(|word| {
        let after = lower.starts_with(word).then(|| header.get(word.len()..));
        after.or_else(|| lower.ends_with(word).then(|| header.get(..header.len() - word.len())))?
    })?;
    let unit = beside.trim_matches(|letter: char| !letter.is_alphanumeric() && !"$€£¥".contains(letter));
    Some(unit.strip_prefix("in ").unwrap_or(unit).into())
}

fn is_no_unit(unit: &str) -> bool {
    unit.is_empty() || QUALIFIERS.contains(&simplified(unit).as_str())
}

/// How plainly a header means the amount. The lowest is the plainest.
fn rank(cell: &str, chain: &Chain) -> Option<u8> {
    let unit = unit(cell)?;
    let is_asset = Asset::named(&unit, chain).is_ok();
    let is_plain = simplified(cell).starts_with("amount") && (unit.is_empty() || is_asset);
    Some(if is_plain {
        0
    } else if is_asset || is_no_unit(&unit) {
        1
    } else {
        2
    })
}

fn plainest(header: &Record, chain: &Chain) -> Option<u8> {
    header.cells.iter().filter_map(|cell| rank(cell, chain)).min()
}

/// "Value" or "Amount (USD)" beside "Amount" is passed over.
fn amounts(header: &Record, chain: &Chain) -> Vec<usize> {
    let best = plainest(header, chain);
    (0..header.cells.len()).filter(|column| best.is_some() && rank(header.cell(*column), chain) == best).collect()
}

fn matching(names: &[String], matches: impl Fn(&str) -> bool) -> Vec<usize> {
    names.iter().enumerate().filter(|(_, name)| matches(name)).map(|(column, _)| column).collect()
}
