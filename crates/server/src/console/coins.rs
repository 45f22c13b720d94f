//! A Bitcoin wallet's coins. It asks a node for much, so it is not kept current.

use axum::response::Response;
use maud::html;
use serde::Deserialize;

use super::page::Page;
use super::session::Viewer;
use super::show;
use crate::http::extract::Query;
use crate::refusal::Refusal;

#[derive(Deserialize)]
pub struct Whose {
    wallet: String,
}

pub async fn page(viewer: Viewer, whose: Result<Query<Whose>, Refusal>) -> Response {
    viewer.show(async { render(&viewer, &whose?.0.wallet).await }.await)
}

async fn render(viewer: &Viewer, wallet: &str) -> Result<Page, Refusal> {
    let list = viewer.service.coins(&viewer.caller, wallet).await?;
    let body = html! {
        header #heading .heading {
            h1 { "Coins of " bdi { (wallet) } }
            @if !list.complete { p.hint { "Not all of the mempool or of the newest blocks has been read. Reload for more." } }
        }
        section #coins .card {
            table.sums {
                thead { tr { @for name in ["Output", "State", "Confirmations", "Amount"] { th scope="col" { (name) } } } }
                tbody {
                    @for coin in &list.coins {
                        tr {
                            td { (show::brief(&coin.transaction_hash)) ":" (coin.output_index) }
                            td { (coin.state.in_words()) }
                            td { (show::number(coin.confirmations)) }
                            td { (show::amount(&coin.amount, "BTC")) }
                        }
                    }
                }
            }
            @if list.coins.is_empty() { p.empty { "It has no coins." } }
        }
    };
    Ok(Page::still("Coins", body))
}
