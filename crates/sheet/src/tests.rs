use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sendonce_client::wire::{BatchRow, Chain, NamedToken, RowResult};

use super::*;

const A: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";
const B: &str = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC";
const T: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";

fn evm() -> Chain {
    Chain { id: "local".into(), chain_id: Some(31337), symbol: "ETH".into(), decimals: Some(18), ..Chain::default() }
}

pub(crate) fn evm_with_usdc() -> Chain {
    Chain { tokens: vec![NamedToken { name: "USDC".into(), address: T.into() }], ..evm() }
}

/// `@A`, `@B` and `@T` stand for the addresses.
pub(crate) fn expand(text: &str) -> String {
    text.replace("@A", A).replace("@B", B).replace("@T", T)
}

fn read(text: &str) -> Sheet {
    parse(expand(text).as_bytes(), &evm(), &Stated::default())
}

#[track_caller]
pub(crate) fn payments(sheet: Sheet) -> String {
    assert_eq!(sheet.faults, []);
    let describe = |row: &Row| format!("{} {} {}", row.recipient, row.amount, row.token.as_deref().unwrap_or("coin"));
    sheet.rows.iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn sheets_saved_in_many_ways_pay_the_same() {
    let clean = "recipient,amount,token\n@A,0.2,\n@B,1250.5,@T\n";
    let expected = expand("@A 0.2 coin, @B 1250.5 @T");
    for sheet in [
        clean,
        "\u{feff}Address;AMOUNT;Token\r\n@A;0,2;\r\n@B;1.250,50;@T",
        "to\tamount\ttoken\r@A\t2E-01\tnative\r@B\t1,2505e+3\t@T\r",
        "sep=;\nPayroll, January\n;;\n\nto;amount;token\n\n'@A;,2;eth\n;;\n@B;1\u{a0}250,5;@T\nTotal;1250,7;\n",
        "Name , Token Address , Symbol , Amount , To \n\"Doe, J\", ,ETH, +.20 , @A \nx,@T,USDC,\"1,250.5\",@B\n",
        "recipient,address,wallet,amount,token,note\nAda,@A,@T,0.2,,\"two\nlines\"\nBo,@B,@T,1'250.5,@T,\n",
        "to,amount,token,chain\n@A,0.2,,31337\nto,amount,token,chain\n@B,1250.5,@T,Local\n",
        "to,amount,Contract,Contract no.,Contractor wallet,,\n@A,0.2,,C-1,@B,,\n@B,1250.5,@T,C-2,@A,,\n",
        &expand(clean).to_lowercase(),
        &expand(clean).to_uppercase(),
    ] {
        assert_eq!(payments(read(sheet)), expected, "{sheet:?}");
    }
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = expand(&format!("\u{feff}{clean}")).encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(payments(parse(&bytes, &evm(), &Stated::default())), expected);
    }
}

#[test]
fn an_amount_with_two_readings_needs_something_to_decide_it() {
    for sheet in ["to,amount\n@A,\"1,000\"", "to;amount\n@A;1.000", "to;amount\n@A;1,000\n@B;0,5\n@T;0.5"] {
        assert!(read(sheet).faults[0].message.contains("--decimal-mark"), "{sheet:?}");
    }
    let first_amount = |sheet: Sheet| sheet.rows[0].amount.to_string();
    assert_eq!(first_amount(read("to;amount\n@A;1,000\n@B;0,5")), "1");
    assert_eq!(first_amount(read("to;amount\n@A;1,000\n@B;0.5")), "1000");
    assert_eq!(first_amount(read("to,amount\n@A,1.000\n@B,\"0,5\"")), "1000");
    assert_eq!(first_amount(read("to,amount\n@A,1.125")), "1.125");
    assert_eq!(first_amount(read("to;amount\n@A;0,125")), "0.125");
    let stated = |sheet: &str, mark| {
        parse(expand(sheet).as_bytes(), &evm(), &Stated { decimal_mark: Some(mark), asset: None, worksheet: None })
    };
    assert_eq!(first_amount(stated("to;amount\n@A;1,000", DecimalMark::Point)), "1000");
    assert_eq!(first_amount(stated("to;amount\n@A;1,000", DecimalMark::Comma)), "1");
    assert_eq!(stated("to;amount\n@A;0,5", DecimalMark::Point).rows, []);
}

#[test]
fn what_could_be_misread_is_a_fault_on_its_line() {
    for (sheet, fault) in [
        ("to,amount\n\n\n@A,1,5", "line 4: the amount may be \"1,5\""),
        ("to,amount,note\n@A,1,000.5,", "line 2: the amount may be"),
        ("to,amount,note\n@A,1,500", "line 2: the amount may be \"1,500\""),
        ("token_type,token_address,receiver,value,id\nnft,@T,@A,1,7", "line 2: the row is for an nft"),
        ("to,amount,note\n@A,5,5USDC", "speaks of USDC"),
        ("All amounts in US dollars\nto,amount\n@A,5", "line 1 speaks of dollars"),
        ("to,amount,Ccy\n@A,5,USD", "line 2: the token \"USD\""),
        ("Paid in Tether\nto,amount\n@A,5", "speaks of tether"),
        ("to,amount,\n@A,1,5", "line 2: the amount may be"),
        ("to,amount\n@A,1,@T", "line 2: the row has more cells"),
        ("to,amount,note\n@A,1,\"oops\n@B,2,\n", "line 2: a quoted cell"),
        ("to,amount,\"note\n@B,2,\"\n@A,1,", "line 1: a quoted cell"),
        ("@A,1\nto,amount\n@B,2", "line 1: this looks like a payment"),
        ("to,amount,currency\n@A,1,USDC", "line 2: the token \"USDC\""),
        ("to,amount,Currency code\n@A,1,USDC", "line 2: the token \"USDC\""),
        ("to,amount,Ticker\n@A,1,USDC", "line 2: the token \"USDC\""),
        ("to,amount,Unit\n@A,1,gwei", "line 2: the token \"gwei\""),
        ("to,amount,\n@A,1,@T", "line 2: the row has more cells"),
        ("to,amount,Blockchain\n@A,1,base", "line 2: the row is for the chain \"base\""),
        ("to,amount,ERC-20 token\n@A,1,0x12", "line 2: the token \"0x12\""),
        ("to,Amount (ETH),token\n@A,1,@T", "line 2: the row names a token"),
        ("to,amount,network\r\n\r\n@A,1,base", "line 3: the row is for the chain \"base\""),
        ("to,address,amount\n@A,@B,1", "line 1: the recipient could be"),
        ("to,amount,amount\n@A,1,2", "line 1: the amount could be"),
        ("to,amount\n0x70997970c51812dc3A010C7d01b50e0d17dc79C8,1", "wrong checksum"),
        ("to,amount\n0x0000000000000000000000000000000000000000,1", "zero address"),
        ("to,amount\n@A,0.0000000000000000001", "more than 18 decimal places"),
        ("to,Amount (USD)\n@A,1", "line 2: the token \"USD\""),
        ("to,Amount ($)\n@A,1", "line 2: the token \"$\""),
        ("to,amount,Paid in\n@A,1,USDC", "It is in column \"Paid in\""),
        ("to,amount,How\n@A,1,in usdc please", "line 2: the row names no asset, but column \"How\" speaks of usdc"),
        ("USDT payroll\nto,amount\n@A,1", "line 3: the row names no asset, but line 1 speaks of USDT"),
        ("token_type,token_address,receiver,value\nerc20,,@A,1", "line 2: the token \"erc20\""),
        ("to,amount\n@A,1.23457E+11", "rounded by the spreadsheet"),
        ("to;amount\n@A;1,23E+05", "rounded by the spreadsheet"),
        ("@A,1\n@B,1,5", "line 2: there is more than an address and an amount"),
        ("@A 1 500", "line 1: there is more than"),
        ("@A 5 USDC", "line 1: there is more than"),
        ("@T,@A,5", "line 1: there is more than"),
        ("@A;1.000", "--decimal-mark"),
        ("PK\u{3}\u{4}", "the workbook cannot be read"),
        ("to,amount\n", "no rows"),
        ("", "no header row"),
    ] {
        let faults = read(sheet).faults;
        assert!(faults.first().is_some_and(|first| first.to_string().contains(fault)), "{sheet:?}: {faults:?}");
    }
    for amount in ["", "0", "-1", "(1)", "1 ETH", "$1", "5%", "1.2.3", "1 5", "1e", "1e99", "0x10", "NaN", "1/2", "."] {
        assert_eq!(read(&format!("to;amount\n@A;{amount}")).faults.len(), 1, "{amount:?}");
    }
}

#[test]
fn the_layouts_of_other_tools_are_read() {
    for sheet in [
        "@A,0.25\n@B,1.5",
        "@A 0.25\n\n@B=1.5\n",
        "\"@A\";0,25;\r\n@B\t1,5",
        "@A, 0.25\n@B,\"1,5\"",
        "Name,to,Amount due\nDai,@A,0.25\nBo,@B,1.5",
    ] {
        assert_eq!(payments(read(sheet)), expand("@A 0.25 coin, @B 1.5 coin"), "{sheet:?}");
    }
    let safe = "token_type,token_address,receiver,value,id\nerc20,@T,@A,10.5,\nnative,,@B,4,";
    assert_eq!(payments(read(safe)), expand("@A 10.5 @T, @B 4 coin"));
    assert_eq!(payments(read("to,amount,value,Amount (USD)\n@A,1,2,3")), expand("@A 1 coin"));
    let with_zero = read("to,amount\n@A,0\n@B,2");
    assert_eq!(with_zero.zero_lines, [2]);
    assert_eq!(payments(with_zero), expand("@B 2 coin"));
}

#[test]
fn a_token_is_named_by_a_cell_the_header_or_the_command_line_and_they_must_agree() {
    let chain = evm_with_usdc();
    let read = |sheet: &str, stated: Option<&str>| {
        let asset = stated.map(|text| Asset::named(&expand(text), &chain).unwrap());
        parse(expand(sheet).as_bytes(), &chain, &Stated { asset, decimal_mark: None, worksheet: None })
    };
    for (sheet, stated) in [
        ("to,amount,currency\n@A,5,usdc", None),
        ("to,amount,Paid in\n@A,5,USDC", None),
        ("Name,Wallet,Amount (USDC)\nAda,@A,5", None),
        ("to,USDC amount\n@A,5", None),
        ("to,amount\n@A,5", Some("usdc")),
        ("@A 5", Some("@T")),
        ("to,amount,token\n@A,5,USDC", Some("@T")),
    ] {
        assert_eq!(payments(read(sheet, stated)), expand("@A 5 @T"), "{sheet:?}");
    }
    assert_eq!(payments(read("to,amount,note\n@A,5,worth 9000 USDC", Some("native"))), expand("@A 5 coin"));
    assert!(read("to,amount,token\n@A,5,USDC\n@B,5,", None).faults[0].message.contains("line 2 pays a token"));
    assert_eq!(read("to,Amount (EUR)\n@A,5", Some("USDC")).rows[0].claimed_symbol.as_deref(), Some("EUR"));
    for (sheet, stated) in [
        ("to,amount,token\n@A,5,ETH", Some("USDC")),
        ("to,Amount (USDC)\n@A,5", Some("native")),
        ("to,amount,token,symbol\n@A,5,@B,USDC", None),
        ("to,amount,token,symbol\n@A,5,ETH,USDC", None),
        ("to,amount,via\n@A,5,@T", None),
    ] {
        assert_eq!(read(sheet, stated).rows, [], "{sheet:?}");
    }
}

#[test]
fn each_layout_gives_one_result_whatever_its_separator_encoding_and_decimal_mark() {
    let layouts = [
        "Name|Wallet|Amount (USDC)\nZoë|@A|5·25\nBo|@B|7",
        "Name|Wallet|Amount|Paid in\nZoë|@A|5·25|USDC\nBo|@B|7|USDC",
        "@A|0·25\n@B|1·5",
        "address|amount\n@A|50\n@B|1250·5",
        "token_type|token_address|receiver|value|id\nerc20|@T|@A|10·5|\nerc20|@T|@B|4|",
        "Name|Address|Amount|Status\nZoë|@A|1·5|Paid\nBo|@B|2|Pending",
        "recipient|amount\n@A|0·25\n@T|0·00\n@B|2",
        "recipient|amount|token\n@A|1·23457E+11|@T",
    ];
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.chars().map(|letter| letter as u8).collect(),
    ];
    let outcome = |bytes: &[u8]| {
        let sheet = parse(bytes, &evm_with_usdc(), &Stated::default());
        let rows = sheet.rows.into_iter().map(|row| (row.line, row.recipient, row.amount, row.token, row.marked_paid));
        let faults = sheet.faults.iter().map(|fault| (fault.line, fault.message.contains("rounded")));
        (rows.collect::<Vec<_>>(), faults.collect::<Vec<_>>(), sheet.zero_lines)
    };
    for layout in layouts {
        let saved = |separator: &str, mark: &str| expand(layout).replace('|', separator).replace('·', mark);
        let clean = outcome(saved(",", ".").as_bytes());
        assert!(clean.0.len() == 2 || clean.1 == [(Some(2), true)], "{layout}: {clean:?}");
        for (separator, mark) in [(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")] {
            for encode in encodings {
                assert_eq!(outcome(&encode(&saved(separator, mark))), clean, "{}", saved(separator, mark));
            }
        }
    }
}

#[test]
fn a_row_that_the_sheet_calls_paid_is_marked() {
    let sheet = format!(
        "to,amount,Status,TxHash,Paid\n@A,1,Paid,,\n@A,2,,0x{},\n@A,3,,,TRUE\n@A,4,Not paid,,no",
        "ab".repeat(32)
    );
    let marked: Vec<bool> = read(&sheet).rows.iter().map(|row| row.marked_paid.is_some()).collect();
    assert_eq!(marked, [true, true, true, false]);

    let link = format!("https://explorer.example/tx/0x{}", "ab".repeat(32));
    for (header, marks, others) in [
        (
            "Status",
            &["Already paid", "paid 3 Jan", "Do not pay", "Cancelled"][..],
            &["To be paid", "Unpaid", "Approved"][..],
        ),
        ("Paid on", &["2027-01-03", "3 Jan"], &["", "-"]),
        ("Paid", &["3/1/2027", "1"], &["0", "not yet"]),
        ("Transaction", &[&link], &["T-1"]),
        ("Due", &[], &["2027-01-03"]),
    ] {
        let is_marked = |cell: &&str| read(&format!("to;amount;{header}\n@A;1;{cell}")).rows[0].marked_paid.is_some();
        assert!(marks.iter().all(is_marked) && !others.iter().any(is_marked), "{header}");
    }
}

#[test]
fn every_fault_is_listed() {
    let lines: Vec<_> = read("to,amount\nnobody,x\n@A,1\n@B,-2").faults.iter().map(|fault| fault.line).collect();
    assert_eq!(lines, [Some(2), Some(2), Some(4)]);
}

#[test]
fn bitcoin_addresses_are_checked_against_the_network_and_made_canonical() {
    let chain = Chain { symbol: "BTC".into(), decimals: Some(8), bitcoin_network: Some("mainnet".into()), ..evm() };
    let read = |row: &str| parse(expand(&format!("to,amount,token\n{row}")).as_bytes(), &chain, &Stated::default());
    let segwit = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4";
    assert_eq!(payments(read(&format!("{},1e-8,btc", segwit.to_uppercase()))), format!("{segwit} 0.00000001 coin"));
    let testnet = "tb1qw508d6qejxtdg4y5r3zarvary0c5xw7kxpjzsx,1";
    for row in [testnet, "@A,1", &format!("{segwit},1e-9"), &format!("{segwit},1,@T")] {
        assert_eq!(read(row).faults.len(), 1, "{row}");
    }
}

type Memory = HashMap<String, BatchRow>;

fn batch(name: &str) -> Batch {
    Batch::new(name, &evm()).unwrap()
}

/// Plans the rows and, unless there is a fault, records the new ones as a server would. Gives the amounts paid.
fn pay(rows: &str, memory: &mut Memory, allow_duplicates: bool) -> Result<Vec<String>, Vec<Fault>> {
    let plan = plan(&read(&format!("to,amount,token\n{rows}")).rows, &batch("b"), memory, allow_duplicates);
    if !plan.faults.is_empty() {
        return Err(plan.faults);
    }
    let record = |planned: PlannedRow| {
        let execution =
            BatchRow { result: RowResult::Paid, amount: planned.row.amount.to_string(), ..BatchRow::default() };
        assert!(memory.insert(planned.key, execution).is_none(), "a key was used twice");
        planned.row.amount.to_string()
    };
    Ok(plan.payees.into_iter().flatten().filter(|planned| planned.execution.is_none()).map(record).collect())
}

#[test]
fn the_form_of_a_key_is_fixed() {
    let rows = read("to,amount,token\n@A,1,\n@A,1,@T").rows;
    let plan = plan(&rows, &batch(" Jan: 2027 "), &Memory::new(), false);
    let keys: Vec<&str> = plan.payees.iter().flatten().map(|planned| planned.key.as_str()).collect();
    assert_eq!(
        keys,
        [
            "pay:jan%3a%202027:ffe591832cc756392fee4248c6d0be6ddfc24daa:1",
            "pay:jan%3a%202027:1abb5acfeca135bebc9cdde517a367d322ec9561:1"
        ]
    );
    assert!(!batch("jan:x").key_prefix().starts_with(batch("jan").key_prefix()));
    assert!(Batch::new(" ", &evm()).is_err() && Batch::new(&"é".repeat(31), &evm()).is_err());
}

#[test]
fn a_new_batch_cannot_take_a_name_that_only_looks_like_another() {
    let faults = |name| plan(&read("@A,1").rows, &batch(name), &Memory::new(), false).faults.len();
    assert_eq!(["février", "fe\u{301}vrier", "march\u{200b}"].map(faults), [0, 1, 1]);
}

#[test]
fn a_changed_amount_is_refused_and_an_added_row_is_paid() {
    let memory = &mut Memory::new();
    assert_eq!(pay("@A,2\n@A,3\n@B,1", memory, false).unwrap(), ["2", "3", "1"]);
    assert_eq!(pay("@B,1.0\n@A,3\n@A,2", memory, false).unwrap(), [""; 0]);
    assert_eq!(pay("@A,3", memory, false).unwrap(), [""; 0]);
    for changed in ["@B,5", "@A,2\n@A,4", "@A,1\n@A,3"] {
        assert!(pay(changed, memory, true).unwrap_err()[0].message.contains("the amount changed"), "{changed}");
    }
    assert_eq!(pay("@A,1\n@A,2\n@A,3\n@B,5,@T", memory, false).unwrap(), ["1", "5"]);
}

#[test]
fn rows_alike_need_the_flag() {
    let memory = &mut Memory::new();
    assert_eq!(pay("@A,1\n@B,1\n@A,1.00", memory, false).unwrap_err()[0].line, Some(4));
    assert_eq!(pay("@A,1\n@A,1", memory, true).unwrap(), ["1", "1"]);
    assert_eq!(pay("@A,1\n@A,1\n@A,1", memory, true).unwrap(), ["1"]);
}

#[test]
fn a_failed_amount_can_be_changed_only_once_it_is_closed() {
    let memory = &mut Memory::new();
    pay("@A,1", memory, false).unwrap();
    memory.values_mut().for_each(|execution| execution.result = RowResult::Failed);
    assert!(pay("@A,2", memory, false).unwrap_err()[0].message.contains("sendonce close"));
    memory.values_mut().for_each(|execution| execution.closed = true);
    assert_eq!(pay("@A,1", memory, false).unwrap(), [""; 0]);
    assert_eq!(pay("@A,2", memory, false).unwrap(), ["2"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gives_rows_or_faults(text in "(to|amount|token|@A|@T|[,;\t\n\r\" .eE0-9é'-]){0,40}") {
        for sheet in [read(&text), read(&format!("to,amount,token\n{text}")), read(&format!("to;amount\n@A;{text}"))] {
            prop_assert!(!sheet.rows.is_empty() || !sheet.faults.is_empty());
        }
    }

    #[test]
    fn a_sheet_that_grows_and_is_shuffled_pays_each_row_once(
        (rows, shuffled) in prop::collection::vec("@[AB],[123](,@T)?", 1..10)
            .prop_flat_map(|rows| (Just(rows.clone()), Just(rows).prop_shuffle())),
        cut in 0..10_usize,
    ) {
        let memory = &mut Memory::new();
        let first = pay(&rows[..cut.min(rows.len())].join("\n"), memory, true).unwrap();
        let second = pay(&shuffled.join("\n"), memory, true).unwrap();
        prop_assert_eq!(first.len() + second.len(), rows.len());
        prop_assert!(pay(&rows.join("\n"), memory, true).unwrap().is_empty());
    }
}
