use std::io::{Cursor, Write};

use sendonce_testkit::{workbook, zipped};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::tests::{evm_with_usdc, expand, payments};
use crate::{Sheet, Stated, parse};

const PAYROLL: &str =
    "January payroll\n\nName|Wallet|Amount (USDC)\nAda|@A|#1250.5\nBo|@B|=2*4=8\nTotal||=SUM(C4:C5)=1258.5";

fn read_with(worksheets: &[(&str, &str)], worksheet: Option<&str>) -> Sheet {
    let rows: Vec<String> = worksheets.iter().map(|(_, rows)| expand(rows)).collect();
    let worksheets: Vec<_> = worksheets.iter().zip(&rows).map(|((name, _), rows)| (*name, rows.as_str())).collect();
    parse(
        &workbook(&worksheets),
        &evm_with_usdc(),
        &Stated { worksheet: worksheet.map(Into::into), ..Stated::default() },
    )
}

#[track_caller]
fn assert_fault(sheet: &Sheet, words: &str) {
    assert!(sheet.faults.iter().any(|fault| fault.message.contains(words)), "{sheet:?}");
}

#[test]
fn the_one_worksheet_with_payments_is_read_with_its_names() {
    let sheet = read_with(&[("Notes", "Ask finance"), ("January", PAYROLL)], None);
    assert_eq!(
        (&sheet.columns[..], &sheet.rows[1].cells[..], sheet.rows[1].line),
        (&["Name".into()][..], &["Bo".into()][..], 5)
    );
    assert_eq!(payments(sheet), expand("@A 1250.5 @T, @B 8 @T"));
}

#[test]
fn a_number_is_never_read_by_the_marks_of_the_text_beside_it() {
    assert_eq!(
        payments(read_with(&[("A", "to|amount\n@A|#1.125\n@B|0,5")], None)),
        expand("@A 1.125 coin, @B 0.5 coin")
    );
}

#[test]
fn several_likely_worksheets_are_a_fault_until_one_is_named() {
    let both = [("January", PAYROLL), ("February", "to|Amount (ETH)\n@A|#3")];
    assert_fault(&read_with(&both, None), r#""January" (from cell B4) and "February" (from cell A2)"#);
    assert_eq!(payments(read_with(&both, Some("february"))), expand("@A 3 coin"));
    assert_fault(&read_with(&both, Some("March")), "no visible sheet");
}

#[test]
fn the_coin_is_not_paid_by_default_where_any_part_of_a_workbook_suggests_a_token() {
    let plain = "to|amount\n@A|#5";
    assert_fault(&read_with(&[("A", "to|amount|token\n@A|#5|@T\n@B|#5")], None), "line 2 pays a token");
    assert_fault(&read_with(&[("USDC payroll", plain)], None), "the name of its sheet speaks of USDC");
    assert_fault(&read_with(&[("Cover", "All in USDC"), ("A", plain)], None), r#"the sheet "Cover" speaks of USDC"#);

    let with_styles = |styles: &str| {
        let mut archive = ZipWriter::new_append(Cursor::new(workbook(&[("A", &expand(plain))]))).unwrap();
        archive.start_file("xl/styles.xml", SimpleFileOptions::default()).unwrap();
        write!(archive, "<styleSheet>{styles}</styleSheet>").unwrap();
        parse(&archive.finish().unwrap().into_inner(), &evm_with_usdc(), &Stated::default())
    };
    let with_format =
        |code: &str| with_styles(&format!(r#"<numFmts><numFmt numFmtId="164" formatCode="{code}"/></numFmts>"#));
    for code in ["0.00 &quot;USDC&quot;", r"0\ \U\S\D\C", "&quot;$&quot;0.00", "[$$-409]0.00"] {
        assert_fault(&with_format(code), "a number format shows");
    }
    assert_fault(&with_styles(r#"<cellXfs><xf numFmtId="44"/></cellXfs>"#), "a number format shows");
    assert_eq!(payments(with_format("[$-409]d mmm")), expand("@A 5 coin"));
}

#[test]
fn a_formula_with_no_value_or_a_rounded_number_is_a_fault_that_names_its_cell() {
    assert_fault(&read_with(&[("A", "to|amount\n@A|#1\n@B|=B2*2")], None), "cell B3 is a formula with no stored value");
    for rounded in ["0.33333333333333331", "1.2345678901234568E+17"] {
        let sheet = read_with(&[("A", &format!("to|amount\n@A|#{rounded}"))], None);
        assert_fault(&sheet, "in cell B2 may have been rounded");
    }
}

#[test]
fn an_open_document_is_read_unless_its_repeats_would_fill_the_memory() {
    let read = |repeats: u64| {
        let text = |text: &str| {
            format!(r#"<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>"#)
        };
        let (header, to) = (text("to") + &text("amount"), text(&expand("@A")));
        let content = format!(
            r#"<office:document-content><office:body><office:spreadsheet><table:table table:name="A"><table:table-row>{header}</table:table-row><table:table-row table:number-rows-repeated="{repeats}">{to}<table:table-cell office:value-type="float" office:value="0.25"/></table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"#
        );
        let parts = [
            ("mimetype".into(), "application/vnd.oasis.opendocument.spreadsheet".into()),
            ("META-INF/manifest.xml".into(), "<manifest:manifest/>".into()),
            ("content.xml".into(), content),
        ];
        parse(&zipped(&parts), &evm_with_usdc(), &Stated::default())
    };
    assert_eq!(payments(read(1)), expand("@A 0.25 coin"));
    assert_fault(&read(1 << 40), "unpacks past the limit");
}

#[test]
fn a_workbook_that_unpacks_too_far_or_is_cut_short_is_refused() {
    let read = |bytes: &[u8]| parse(bytes, &evm_with_usdc(), &Stated::default());
    assert_fault(&read(&zipped(&[("xl/sharedStrings.xml".into(), " ".repeat(33 << 20))])), "unpacks past the limit");
    let whole = workbook(&[("January", &expand(PAYROLL))]);
    assert_fault(&read(&whole[..whole.len() / 2]), "cannot be read");
}
