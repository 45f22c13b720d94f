//! Which asset a row pays. Anyone can take any symbol, so only an address or a name that the server knows picks a token.

use sendonce_client::wire::Chain;

use crate::address;
use crate::columns::{Columns, simplified};
use crate::record::{Record, Source, quoted};

/// Where one of these stands in a sheet, the coin is not paid by default.
const WELL_KNOWN: [&str; 12] =
    ["USDC", "USDT", "DAI", "USDS", "USDE", "PYUSD", "EURC", "BUSD", "WETH", "WBTC", "CBBTC", "ERC20"];

/// The same in words, as lower case.
const IN_WORDS: [&str; 4] = ["tether", "usd coin", "stablecoin", "erc-20"];
const CURRENCIES: [&str; 6] = ["USD", "EUR", "GBP", "CHF", "dollars", "euros"];
/// Such a row has an id where others have an amount.
const NOT_FUNGIBLE: [&str; 3] = ["nft", "erc721", "erc1155"];

const SATOSHIS: [&str; 4] = ["sat", "sats", "satoshi", "satoshis"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Asset {
    Coin,
    /// By its canonical address.
    Token(String),
}

impl Asset {
    /// `native`, the coin's symbol, or a token's name or address.
    pub fn named(text: &str, chain: &Chain) -> Result<Self, String> {
        let by_name = chain.tokens.iter().find(|token| token.name.eq_ignore_ascii_case(text));
        match by_name.map(|token| token.address.as_str()).or(address::appears_in(text).then_some(text)) {
            _ if text.eq_ignore_ascii_case("native") || text.eq_ignore_ascii_case(&chain.symbol) => Ok(Self::Coin),
            _ if chain.bitcoin_network.is_some() => Err("cannot be paid, as Bitcoin has no tokens".into()),
            Some(token) => address::canonical(token, chain).map(Self::Token),
            None => {
                let names: String = chain.tokens.iter().map(|token| format!(", {}", token.name)).collect();
                Err(format!("is none of the names that the server knows ({}{names}): give its address", chain.symbol))
            }
        }
    }

    /// A token's name in the server's configuration.
    pub fn name<'a>(&self, chain: &'a Chain) -> Option<&'a str> {
        let Self::Token(address) = self else { return None };
        Some(&chain.tokens.iter().find(|token| token.address.eq_ignore_ascii_case(address))?.name)
    }

    pub fn into_token(self) -> Option<String> {
        match self {
            Self::Coin => None,
            Self::Token(address) => Some(address),
        }
    }
}

pub(super) struct AssetReader<'a> {
    pub chain: &'a Chain,
    pub header: &'a Record,
    pub columns: &'a Columns,
    /// What the payer says.
    pub stated: Option<&'a Asset>,
    /// A token that the file speaks of outside the row, and where.
    pub hint_elsewhere: Option<String>,
}

impl AssetReader<'_> {
    /// With the symbol that the sheet gives the stated token, which only the chain can bear out.
    pub fn read(&self, record: &Record) -> Result<(Asset, Option<String>), String> {
        let words: Vec<(&str, usize)> = self.words(record).collect();
        if self.is_in_satoshis(record) {
            return Ok((Asset::Coin, None));
        }
        if let Some((word, _)) = words.iter().find(|(word, _)| NOT_FUNGIBLE.contains(&simplified(word).as_str())) {
            return Err(format!("the row is for an {word}, and a sheet pays only coin and tokens: remove it"));
        }
        let has_address = words.iter().any(|(word, _)| address::appears_in(word));
        let (mut named, mut claimed) = (Vec::new(), None);
        for (word, column) in words {
            let is_label = !address::appears_in(word);
            let is_unit = column == self.columns.amount;
            match Asset::named(word, self.chain) {
                // Beside an address, a word in a cell may be a token's own symbol, or its standard.
                Ok(Asset::Coin) | Err(_) if is_label && has_address && !is_unit => {}
                Ok(asset) => named.push(asset),
                Err(_) if is_label && (has_address || matches!(self.stated, Some(Asset::Token(_)))) => {
                    claimed = Some(word.to_owned());
                }
                Err(why) => {
                    return Err(format!(
                        "the token {} {why}. It is in column {}",
                        quoted(word),
                        quoted(self.header.cell(column))
                    ));
                }
            }
        }
        named.dedup();
        match (named.as_slice(), self.stated) {
            ([], Some(stated)) => Ok((stated.clone(), claimed)),
            ([], None) => match self.hint_in(record).or_else(|| self.hint_elsewhere.clone()) {
                Some(hint) => Err(format!(
                    "the row names no asset, but {hint}: say which to pay with --token, or in a column `token`"
                )),
                None => Ok((Asset::Coin, None)),
            },
            ([asset], stated) if stated.is_none_or(|stated| stated == asset) => Ok((asset.clone(), claimed)),
            ([_], _) => Err("the row names another asset than was asked for".into()),
            _ => {
                Err("the row names a token and another asset, in its cells or in the amount's header: leave one out"
                    .into())
            }
        }
    }

    /// What the row's cells and the amount's header say of its asset, with their columns.
    fn words<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a str, usize)> {
        let in_cells = self.columns.assets.iter().map(|column| (record.cell(*column), *column));
        let in_header = self.columns.unit.as_deref().map(|unit| (unit, self.columns.amount));
        in_cells.chain(in_header).filter(|(word, _)| !word.is_empty())
    }

    /// With another unit beside it, "sats" is left to be a fault.
    pub fn is_in_satoshis(&self, record: &Record) -> bool {
        let mut words = self.words(record).peekable();
        self.chain.bitcoin_network.is_some()
            && words.peek().is_some()
            && words.all(|(word, _)| SATOSHIS.iter().any(|unit| unit.eq_ignore_ascii_case(word)))
    }

    /// People write a token once and leave the cells below it empty, or merge them. Only in a text file that gives each
    /// token's address does an empty cell mean the coin.
    pub fn hint_from(&self, record: &Record, source: Source) -> Option<String> {
        let is_by_address = self.words(record).any(|(word, _)| address::appears_in(word));
        let pays_a_token = matches!(self.read(record), Ok((Asset::Token(_), _)));
        (pays_a_token && (source == Source::Workbook || !is_by_address))
            .then(|| format!("line {} pays a token", record.line))
    }

    fn hint_in(&self, record: &Record) -> Option<String> {
        let others = (0..record.cells.len()).filter(|column| *column != self.columns.recipient);
        others.into_iter().find_map(|column| {
            let token = token_spoken_of(record.cell(column), self.chain)?;
            Some(format!("column {} speaks of {token}", quoted(self.header.cell(column))))
        })
    }
}

/// Only for titles: a column of values in dollars is usual beside amounts of the coin.
pub(super) fn currency_spoken_of(cell: &str) -> Option<&str> {
    let is_currency = |word: &&str| CURRENCIES.iter().any(|currency| currency.eq_ignore_ascii_case(word));
    cell.split(|letter: char| !letter.is_alphabetic()).find(is_currency)
}

/// A short symbol counts only in capitals, since Dai is also a person.
pub(super) fn token_spoken_of<'a>(cell: &'a str, chain: &Chain) -> Option<&'a str> {
    let is_token = |word: &&str| {
        let is_named = chain.tokens.iter().any(|token| token.name == *word || token.address.eq_ignore_ascii_case(word));
        let is_known =
            WELL_KNOWN.iter().any(|symbol| symbol == word || (word.len() > 3 && symbol.eq_ignore_ascii_case(word)));
        (is_named || is_known) && !word.eq_ignore_ascii_case(&chain.symbol)
    };
    let words = cell.split(|letter: char| !letter.is_alphanumeric());
    let after_numbers = words.clone().map(|word| word.trim_start_matches(|letter: char| letter.is_ascii_digit()));
    let in_words = || IN_WORDS.into_iter().find(|words| cell.to_lowercase().contains(words));
    std::iter::once(cell).chain(words).chain(after_numbers).find(is_token).or_else(in_words)
}
