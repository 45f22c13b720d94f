//! Uploading a payout sheet, reading its preview, and submitting it.
//!
//! The preview's form carries the sheet back, so the server keeps nothing in between.

use std::convert::Infallible;

use alloy_primitives::Bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{Markup, html};
use sendonce_client::wire::{Batch, DecimalMark, RowResult, SheetQuery};
use sendonce_sheet::MAX_SHEET_BYTES;

use super::form::{Form, in_plain_words};
use super::guard::header;
use super::page::Page;
use super::session::Viewer;
use super::{batch, show};
use crate::http::extract::read_body;
use crate::http::status_of;
use crate::refusal::Refusal;

/// The largest sheet in Base64, with room for the other fields.
const MAX_FORM_BYTES: usize = MAX_SHEET_BYTES / 2 * 3;
const MAX_FIELDS: usize = 20;
const FAULTS_SHOWN: usize = 200;
const PREVIEW: &str = "/batches/preview";
const SUBMIT: &str = "/batches";
const SETTINGS: [&str; 8] =
    ["batch", "chain", "wallet", "token", "worksheet", "decimalMark", "allowDuplicates", "feeRate"];

struct Upload {
    form: Form,
    file: Bytes,
}

impl Upload {
    async fn read(request: Request) -> Result<Self, Refusal> {
        let malformed = |_| Refusal::invalid("sheet", "did not arrive whole: upload it again");
        let boundary = multer::parse_boundary(header(request.headers(), "content-type").unwrap_or_default());
        let body = read_body(request, MAX_FORM_BYTES).await?;
        let body = futures_util::stream::iter([Ok::<_, Infallible>(body)]);
        let mut parts = multer::Multipart::new(body, boundary.map_err(malformed)?);
        let (mut values, mut file) = (Vec::new(), Bytes::new());
        for _ in 0..MAX_FIELDS {
            let Some(part) = parts.next_field().await.map_err(malformed)? else { break };
            let name = part.name().unwrap_or_default().to_owned();
            let bytes = part.bytes().await.map_err(malformed)?;
            match name.as_str() {
                "sheet" => file = bytes.into(),
                "previewed" => file = BASE64_STANDARD.decode(bytes).unwrap_or_default().into(),
                _ => values.push((name, String::from_utf8_lossy(&bytes).into_owned())),
            }
        }
        Ok(Self { form: Form::of(values), file })
    }

    fn query(&self) -> SheetQuery {
        let given = |name| self.form.optional(name);
        SheetQuery {
            batch: given("batch").unwrap_or_default(),
            chain: given("chain").unwrap_or_default(),
            wallet: given("wallet"),
            token: given("token"),
            worksheet: given("worksheet"),
            decimal_mark: given("decimalMark")
                .map(|mark| if mark == "comma" { DecimalMark::Comma } else { DecimalMark::Point }),
            allow_duplicates: given("allowDuplicates").is_some(),
            fee_rate: given("feeRate"),
            seen: given("seen"),
        }
    }

    /// A form that sends the same sheet again.
    fn again(&self, action: &str, seen: Option<&str>, button: &str) -> Markup {
        html! {
            form.more method="post" action=(action) enctype="multipart/form-data" {
                @for name in SETTINGS { input type="hidden" name=(name) value=[self.form.optional(name)]; }
                input type="hidden" name="seen" value=[seen];
                input type="hidden" name="previewed" value=(BASE64_STANDARD.encode(&self.file));
                button.primary { (button) }
            }
        }
    }

    fn refused(&self, viewer: &Viewer, refusal: &Refusal, action: &str) -> Response {
        let faults = &refusal.body.faults;
        let body = html! {
            div #refusal .notice.bad role="alert" {
                p { bdi { (in_plain_words(refusal)) } }
                ul { @for fault in faults.iter().take(FAULTS_SHOWN) { li { bdi { (show::sentence(&fault.to_string())) } } } }
                @if faults.len() > FAULTS_SHOWN { p { "These are the first " (FAULTS_SHOWN) "." } }
            }
            @if refusal.retry_after_seconds.is_some() {
                section.card { (self.again(action, self.form.optional("seen").as_deref(), "Go on with the same sheet")) }
            }
            (form(viewer, &self.form))
        };
        Page::still("Refused", body).render(Some(&viewer.caller), status_of(refusal.kind))
    }
}

pub fn form(viewer: &Viewer, draft: &Form) -> Markup {
    let text = |name: &str, label: &str, hint: &str| {
        html! { label { (label) span.hint { (hint) } input name=(name) value=[draft.optional(name)]; } }
    };
    let choice = |name: &str, value: &str, label: &str| {
        html! { option value=(value) selected[draft.optional(name).as_deref() == Some(value)] { (label) } }
    };
    html! {
        section #upload .card {
            header { h2 { "Pay a sheet" } p.hint { "Nothing is sent until you have read the preview." } }
            form.upload method="post" action=(PREVIEW) enctype="multipart/form-data" {
                label {
                    "Sheet" span.hint { "CSV or .xlsx, with columns for the recipient and the amount." }
                    input type="file" name="sheet" required;
                }
                label {
                    "Batch" span.hint { "Names this round of payments. Under another name, everybody is paid again." }
                    input name="batch" required value=[draft.optional("batch")];
                }
                label {
                    "Chain"
                    select name="chain" { @for chain in viewer.service.chains() { (choice("chain", &chain.id, &chain.id)) } }
                }
                details #settings open[SETTINGS.iter().skip(2).any(|name| draft.optional(name).is_some())] {
                    summary { "Token, wallet and more" }
                    (text("token", "Token", "For a sheet that names none: a name, an address, or native. It is --token in messages."))
                    (text("wallet", "Wallet", "Where several serve the chain."))
                    (text("worksheet", "Worksheet", "Where several of a workbook's sheets look like payments."))
                    (text("feeRate", "Fee rate", "On Bitcoin, in sat/vB. Leave it empty for the going rate."))
                    label {
                        "Decimal mark"
                        select name="decimalMark" {
                            option value="" { "As the sheet shows" }
                            (choice("decimalMark", "point", "Point: 1,000.5"))
                            (choice("decimalMark", "comma", "Comma: 1.000,5"))
                        }
                    }
                    label.tick {
                        input type="checkbox" name="allowDuplicates" value="true" checked[draft.optional("allowDuplicates").is_some()];
                        span { "Allow duplicates: pay each of several rows with the same recipient, amount and token." }
                    }
                }
                button.primary { "Preview" }
            }
        }
    }
}

pub async fn preview(viewer: Viewer, request: Request) -> Response {
    let upload = match Upload::read(request).await {
        Ok(upload) => upload,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    match viewer.service.preview_sheet(&viewer.caller, &upload.query(), upload.file.clone()).await {
        Ok(batch) => preview_page(&viewer, &upload, &batch).render(Some(&viewer.caller), StatusCode::OK),
        Err(refusal) => upload.refused(&viewer, &refusal, PREVIEW),
    }
}

fn preview_page(viewer: &Viewer, upload: &Upload, batch: &Batch) -> Page {
    let new = batch.count(RowResult::Unsent);
    let rows = format!("{} new {}", show::number(new as u64), if new == 1 { "row" } else { "rows" });
    let offer = html! {
        @match &batch.seen {
            None => p #nothing-new .more { "The sheet has no new rows, so there is nothing to pay. " a href=(batch::path(batch)) { "See the batch" } },
            Some(_) if !viewer.caller.scope.may_pay() => p.more { "Your key may not pay. Sign in with a write key to submit this sheet." },
            Some(seen) if batch.needs_approval => (upload.again(SUBMIT, Some(seen), &format!("Submit {rows} for approval"))),
            Some(seen) => (upload.again(SUBMIT, Some(seen), &format!("Pay {rows}"))),
        }
    };
    let body = html! {
        header #heading .heading { h1 { "Preview of " bdi { (batch.batch) } } p.hint { "A preview sends nothing." } }
        (batch::summary(viewer, batch, offer))
        (batch::rows(viewer, batch))
    };
    Page::still("Preview", body)
}

pub async fn submit(viewer: Viewer, request: Request) -> Response {
    let upload = match Upload::read(request).await {
        Ok(upload) => upload,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    let submitted = async {
        upload.form.required("seen")?;
        viewer.service.submit_sheet(&viewer.caller, &upload.query(), upload.file.clone()).await
    };
    match submitted.await {
        Ok(batch) => Redirect::to(&batch::path(&batch)).into_response(),
        Err(refusal) => upload.refused(&viewer, &refusal, SUBMIT),
    }
}
