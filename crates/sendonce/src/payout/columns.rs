//! What each column of a sheet is for, by its header.

use sendonce_client::wire::Chain;

use super::address;
use super::record::Record;

/// Headers are compared in lower case, with only their letters and digits.
const RECIPIENT: [&str; 5] = ["recipient", "address", "to", "recipientaddress", "toaddress"];
/// These can also mean the sender, so they count only where no column with a plainer name holds addresses.
const MAYBE_RECIPIENT: [&str; 6] = ["wallet", "walletaddress", "receiver", "payee", "destination", "account"];
/// An asset column that went unread would pay coin in place of a token, so any header that holds one of these counts.
const IN_ASSET: [&str; 6] = ["token", "asset", "currency", "symbol", "ticker", "erc20"];
/// These count only as the whole header, which "Bitcoin address" and "Unit price" are not.
const ASSET: [&str; 6] = ["coin", "coinname", "cointype", "contractaddress", "crypto", "unit"];
/// "Contract" can also mean a legal one, so such a column counts only where it holds addresses.
const MAYBE_ASSET: [&str; 2] = ["contract", "smartcontract"];
const CHAIN: [&str; 7] = ["chain", "chainid", "chainname", "blockchain", "network", "networkid", "networkname"];

pub(super) struct Columns {
    pub recipient: usize,
    pub amount: usize,
    /// Whether the header names the chain's coin as the unit, as in "Amount (ETH)".
    pub amount_is_in_coin: bool,
    pub assets: Vec<usize>,
    pub chains: Vec<usize>,
    pub reference: Option<usize>,
}

pub(super) fn is_header(record: &Record, chain: &Chain) -> bool {
    let names = names(record);
    !amounts(&names, chain).is_empty() && !recipients(&names).is_empty()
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
        let amount = only(amounts(&names, chain), "amount")?;
        let is_asset = |column: &usize| {
            let name = names[*column].as_str();
            ASSET.contains(&name)
                || IN_ASSET.iter().any(|word| name.contains(word))
                || (MAYBE_ASSET.contains(&name) && holds_addresses(column))
        };
        Ok(Self {
            recipient: only(recipients, "recipient")?,
            amount,
            amount_is_in_coin: names[amount] != "amount",
            assets: (0..names.len()).filter(is_asset).collect(),
            chains: matching(&names, |name| CHAIN.contains(&name)),
            reference: names.iter().position(|name| name == "reference"),
        })
    }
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

fn amounts(names: &[String], chain: &Chain) -> Vec<usize> {
    let coin = simplified(&chain.symbol);
    matching(names, |name| name.strip_prefix("amount").is_some_and(|unit| unit.is_empty() || unit == coin))
}

fn matching(names: &[String], matches: impl Fn(&str) -> bool) -> Vec<usize> {
    names.iter().enumerate().filter(|(_, name)| matches(name)).map(|(column, _)| column).collect()
}
