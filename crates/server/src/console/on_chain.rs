//! Hashes, addresses and fees as their chain writes them.

use std::sync::Arc;

use maud::{Markup, html};
use sendonce_chain::Chain;
use sendonce_client::wire;
use sendonce_core::port::TxId;
use sendonce_core::{Decimal, U256};

use super::show;
use crate::service::Service;

/// Holds nothing for a chain that has left the configuration, whose executions stay readable.
#[derive(Clone, Copy)]
pub struct OnChain<'a>(Option<&'a Arc<dyn Chain>>);

impl<'a> OnChain<'a> {
    pub fn named(service: &'a Service, name: Option<&str>) -> Self {
        Self(service.catalog.chain_named("chain", name).ok())
    }

    fn listing(self) -> Option<&'a wire::Chain> {
        self.0.map(|chain| &chain.info().listing)
    }

    pub fn name(self) -> Option<&'a str> {
        self.listing().map(|listing| listing.id.as_str())
    }

    pub fn symbol(self) -> &'a str {
        self.listing().map_or("", |listing| &listing.symbol)
    }

    pub fn takes_fee_rate(self) -> bool {
        self.0.is_some_and(|chain| chain.info().takes_fee_rate)
    }

    pub fn price_unit(self) -> &'static str {
        self.0.map_or("base units", |chain| chain.info().price_unit)
    }

    pub fn price(self, price: u64) -> Markup {
        let decimals = self.0.map_or(0, |chain| chain.info().price_decimals);
        show::amount(&Decimal::from_units(U256::from(price), decimals).to_string(), self.price_unit())
    }

    pub fn coin(self, units: U256) -> Markup {
        match self.0 {
            Some(chain) => show::amount(&Decimal::from_units(units, chain.info().decimals).to_string(), self.symbol()),
            None => show::amount(&units.to_string(), self.price_unit()),
        }
    }

    pub fn brief_transaction(self, hash: TxId) -> Markup {
        let hash = self.0.map_or(hash.to_string(), |chain| chain.display_hash(hash));
        self.link("tx", &hash, show::brief(&hash))
    }

    pub fn transaction(self, hash: &str) -> Markup {
        self.link("tx", hash, html! { code { (hash) } })
    }

    pub fn address(self, address: &str) -> Markup {
        self.link("address", address, html! { code { (address) } })
    }

    fn link(self, kind: &str, name: &str, text: Markup) -> Markup {
        match self.listing().and_then(|listing| explorer_page(listing.explorer_url.as_deref()?, kind, name)) {
            Some(page) => html! { a href=(page) rel="noreferrer" { (text) } },
            None => text,
        }
    }
}

fn explorer_page(explorer: &str, kind: &str, name: &str) -> Option<url::Url> {
    let mut page = url::Url::parse(explorer).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    page.path_segments_mut().ok()?.pop_if_empty().extend([kind, name]);
    Some(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_web_address_becomes_a_link() {
        let page = |explorer| explorer_page(explorer, "tx", "a/b?c").map(String::from);
        assert_eq!(page("https://example.com/signet/").unwrap(), "https://example.com/signet/tx/a%2Fb%3Fc");
        assert_eq!(
            [page("javascript://x/%0aalert(1)"), page("data:text/html,x"), page("//example.com")],
            [None, None, None]
        );
    }
}
