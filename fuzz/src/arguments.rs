//! The input is a line with an ABI or a signature, a line with arguments, and then bytes to decode.

use sendonce_evm::abi::{self, Abi, Item, MAX_CALLDATA_BYTES, Sort, WORD};
use serde_json::Value;
use serde_json::value::RawValue;

pub fn check(input: &[u8]) {
    let mut parts = input.splitn(3, |byte| *byte == b'\n');
    let mut line = || String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (declaration, arguments) = (line(), line());
    let data = parts.next().unwrap_or_default();
    let abi = Abi::parse(&declaration).unwrap_or_default();
    let lone = Item::parse(Sort::Function, &declaration).ok();
    let listed = [Sort::Function, Sort::Event, Sort::Error].into_iter().flat_map(|sort| abi.all(sort));
    for item in listed.map(|item| &**item).chain(&lone).take(4) {
        is_kept_faithfully(item, data);
        encodes_exactly(item, &arguments);
        decodes_to_what_encodes_back(item, data);
    }
}

/// An intent keeps an item's `entry`, and decodes with that later.
fn is_kept_faithfully(item: &Item, data: &[u8]) {
    let abi = Abi::parse(&format!("[{}]", item.entry)).unwrap_or_else(|why| panic!("{}: {why}", item.entry));
    let kept = abi.by_hash(item.sort, item.hash).unwrap_or_else(|| panic!("{} has another hash", item.entry));
    assert_eq!(abi::decode_result(&kept.inputs, data), abi::decode_result(&item.inputs, data));
    match item.sort {
        Sort::Function => assert_eq!(abi::decode_result(&kept.outputs, data), abi::decode_result(&item.outputs, data)),
        Sort::Event => {
            let topics = vec![item.hash; 1 + item.inputs.iter().filter(|param| param.indexed).count()];
            assert_eq!(abi::decode_log(kept, &topics, data), abi::decode_log(item, &topics, data));
        }
        Sort::Error => {}
    }
}

fn encodes_exactly(item: &Item, arguments: &str) {
    let Ok(calldata) = abi::encode_call(item, arguments, None, 1) else { return };
    let words = calldata.bytes.strip_prefix(&item.selector()).expect("it begins with the selector");
    assert!(calldata.bytes.len() <= MAX_CALLDATA_BYTES && words.len() % WORD == 0);
    let values = abi::decode(&item.inputs, words).expect("what was encoded decodes");
    let given: Vec<&RawValue> = serde_json::from_str(arguments).expect("what was encoded is an array");
    assert_eq!(given.len(), values.len());
    for ((param, given), value) in item.inputs.iter().zip(given).zip(&values) {
        let text = serde_json::from_str(given.get()).unwrap_or_else(|_| given.get().to_owned());
        let is_integer = param.type_name.contains("int") && value.is_string();
        if is_integer && !text.contains('x') {
            let (sign, digits) = text.strip_prefix('-').map_or(("", &*text), |digits| ("-", digits));
            let digits = digits.trim_start_matches('0');
            assert_eq!(*value, if digits.is_empty() { "0".into() } else { format!("{sign}{digits}") });
        } else if param.type_name == "string" {
            assert_eq!(*value, text);
        }
    }
    assert_eq!(abi::encode_call(item, &Value::from(values).to_string(), None, 1), Ok(calldata));
}

fn decodes_to_what_encodes_back(item: &Item, data: &[u8]) {
    let Some(values) = abi::decode(&item.inputs, data) else { return };
    match abi::encode_call(item, &Value::from(values.clone()).to_string(), None, 1) {
        Ok(calldata) => assert_eq!(abi::decode(&item.inputs, &calldata.bytes[4..]), Some(values)),
        Err(error) => assert!(error.message.contains("limit") || error.message.contains(abi::WORK_ID), "{error}"),
    }
}
