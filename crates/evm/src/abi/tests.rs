use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, I256, U256, hex};
use serde_json::{Value, json};

use super::*;

const SOMEONE: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";

fn function(signature: &str) -> Item {
    Item::parse(Sort::Function, signature).unwrap()
}

fn refusal(signature: &str, arguments: &str) -> String {
    encode_call(&function(signature), arguments, None, 1).unwrap_err().to_string()
}

fn words(numbers: impl IntoIterator<Item = usize>) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| U256::from(number).to_be_bytes::<32>()).collect()
}

#[test]
fn the_built_in_abis_parse() {
    assert_eq!(TOKEN.by_name(Sort::Function, "transfer")[0].selector(), hex!("a9059cbb"));
    assert_eq!(COMMON.by_name(Sort::Error, "Error")[0].selector(), hex!("08c379a0"));
}

#[test]
fn a_bare_json_number_keeps_every_digit() {
    let call = encode_call(&function("f(uint,int256)"), &format!("[{}, {}]", U256::MAX, I256::MIN), None, 1).unwrap();
    assert_eq!(call.bytes[4..], [U256::MAX.to_be_bytes::<32>(), I256::MIN.to_be_bytes::<32>()].concat());
    assert_eq!(call.bytes[..4], alloy_primitives::keccak256("f(uint256,int256)")[..4]);
}

#[test]
fn a_value_that_does_not_fit_is_refused() {
    let mangled = format!("\"{}\"", SOMEONE.replace("C5", "c5"));
    let cases: [(&str, &[&str]); 8] = [
        ("uint8", &["256", "-1", "1.0", "1e2", r#""""#, r#""1_0""#, r#""0x""#, r#""1 ether""#, "null", "true", "[1]"]),
        ("int8", &["128", "-129", r#""--1""#]),
        ("uint256", &[&"9".repeat(78)]),
        ("bool", &["1", r#""yes""#]),
        ("address", &[r#""0x12""#, &mangled, &format!("\"{}\"", &SOMEONE[2..])]),
        ("bytes2", &[r#""0x01""#, r#""0x010203""#]),
        ("bytes", &[r#""0x1""#, r#""abcd""#, r#""0x0x12""#]),
        ("string", &["1", "null"]),
    ];
    for (kind, values) in cases {
        for value in values {
            let error = refusal(&format!("f({kind} wanted)"), &format!("[{value}]"));
            assert!(error.starts_with("argument wanted "), "{kind} {value}: {error}");
        }
    }
    assert!(encode_call(&function("f(int8,int8,uint8)"), r#"[-128, "127", "0xff"]"#, None, 1).is_ok());
}

#[test]
fn an_error_names_the_member_at_fault() {
    let abi = json!([{ "name": "f", "inputs": [{ "name": "orders", "type": "tuple[]", "components": [
        { "name": "to", "type": "address" }, { "name": "amount", "type": "uint8" }] }] }]);
    let abi = Abi::parse(&abi.to_string()).unwrap();
    let encode = |order: &str| {
        let arguments = format!(r#"[[["{SOMEONE}", 1], {}]]"#, order.replace("TO", &format!(r#""to":"{SOMEONE}""#)));
        encode_call(abi.by_name(Sort::Function, "f")[0], &arguments, None, 1).map_err(|error| error.path)
    };
    assert_eq!(encode(r#"{"amount":2,TO}"#).unwrap(), encode(&format!(r#"["{SOMEONE}",2]"#)).unwrap());
    assert_eq!(encode(r#"{TO,"amount":300}"#).unwrap_err(), "orders[1].amount");
    for order in ["{TO}", r#"{TO,"amout":1}"#, r#"{TO,"amount":1,"amount":2}"#, "[]"] {
        assert_eq!(encode(order).unwrap_err(), "orders[1]", "{order}");
    }
}

#[test]
fn types_past_the_limits_are_refused() {
    let entry = |kind: &str| json!([{ "name": "f", "inputs": [{ "type": kind }] }]).to_string();
    let mut nested = json!({ "type": "bool" });
    for _ in 0..=MAX_TYPE_DEPTH {
        nested = json!({ "type": "tuple", "components": [nested] });
    }
    for abi in [
        entry("uint256[4294967295]"),
        entry(&format!("bool{}", "[]".repeat(100_000))),
        json!([{ "name": "f", "inputs": [nested] }]).to_string(),
        json!([format!("function f{}", "(".repeat(100_000))]).to_string(),
        " ".repeat(MAX_ABI_BYTES) + "[]",
    ] {
        assert!(Abi::parse(&abi).unwrap_err().contains("limit"));
    }
    for abi in [entry("tuple[]"), entry("uint7"), entry("bool[0]"), "[".repeat(100_000), "{}".into()] {
        assert!(Abi::parse(&abi).is_err());
    }
}

#[test]
fn arguments_past_the_limits_are_refused() {
    let row = |count| format!("[{}]", vec!["0"; count].join(","));
    for (signature, arguments) in [
        ("f(uint8[])", row(MAX_ARRAY_ITEMS + 1)),
        ("f(uint8[][])", format!("[{}]", vec![row(100); 100].join(","))),
        ("f(bytes)", format!("\"0x{}\"", "00".repeat(MAX_CALLDATA_BYTES))),
        ("f(string)", format!("\"{}\"", "a".repeat(MAX_ARGUMENTS_BYTES))),
    ] {
        assert!(refusal(signature, &format!("[{arguments}]")).contains("limit"), "{signature}");
    }
    assert!(refusal("f(uint8[])", &("[".repeat(100_000) + &"]".repeat(100_000))).contains("whole number"));
}

#[test]
fn return_data_cannot_expand() {
    // Each of 100 rows points at the same 100 numbers.
    let aliased = words([32, 100].into_iter().chain([3_200; 100]).chain([100]).chain([7; 100]));
    assert_eq!(decode(&function("f(uint256[][])").inputs, &aliased), None);
    assert_eq!(decode(&function("f(uint256[])").inputs, &words([32, usize::MAX])), None);
    assert_eq!(decode(&function("f(bytes)").inputs, &words([32, usize::MAX])), None);
    assert_eq!(decode(&function("f(uint256[4096][4096][4096][])").inputs, &words([32, 1, 0])), None);
    assert_eq!(decode(&function("f(uint8)").inputs, &words([256])), None);
}

#[test]
fn a_cached_abi_is_parsed_once() {
    let json = r#"["function cachedOnce()"]"#;
    assert!(Arc::ptr_eq(&Abi::cached(json).unwrap(), &Abi::cached(json).unwrap()));
}

/// A random type, and a way to draw values of it as JSON and as alloy's own.
enum Shape {
    Scalar(u8, usize),
    Array(Box<Shape>, Option<usize>),
    Tuple(Vec<Shape>),
}

impl Shape {
    fn random(rng: &mut fastrand::Rng, depth: usize) -> Self {
        match rng.u8(..if depth == 0 { 7 } else { 12 }) {
            kind @ ..7 => Self::Scalar(kind, rng.usize(1..=32)),
            7..10 => Self::Array(Box::new(Self::random(rng, depth - 1)), rng.bool().then(|| rng.usize(1..4))),
            _ => Self::Tuple((0..rng.usize(1..4)).map(|_| Self::random(rng, depth - 1)).collect()),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Scalar(0, size) => format!("uint{}", size * 8),
            Self::Scalar(1, size) => format!("int{}", size * 8),
            Self::Scalar(2, size) => format!("bytes{size}"),
            Self::Scalar(kind, _) => ["address", "bool", "bytes", "string"][usize::from(kind - 3)].into(),
            Self::Array(inner, size) => {
                format!("{}[{}]", inner.name(), size.map(|size| size.to_string()).unwrap_or_default())
            }
            Self::Tuple(members) => format!("({})", members.iter().map(Self::name).collect::<Vec<_>>().join(",")),
        }
    }

    fn draw(&self, rng: &mut fastrand::Rng) -> (Value, DynSolValue) {
        let bytes: Vec<u8> = (0..70).map(|_| rng.u8(..)).collect();
        let number = U256::from_be_slice(&bytes[..32]);
        match *self {
            Self::Scalar(0, size) => {
                let number = number >> (256 - size * 8);
                (number.to_string().into(), DynSolValue::Uint(number, size * 8))
            }
            Self::Scalar(1, size) => {
                let number = I256::from_raw(number).asr(256 - size * 8);
                (number.to_string().into(), DynSolValue::Int(number, size * 8))
            }
            Self::Scalar(2, size) => (
                hex::encode_prefixed(&bytes[..size]).into(),
                DynSolValue::FixedBytes(B256::right_padding_from(&bytes[..size]), size),
            ),
            Self::Scalar(3, _) => {
                (Address::from_slice(&bytes[..20]).to_string().into(), Address::from_slice(&bytes[..20]).into())
            }
            Self::Scalar(4, _) => (number.bit(0).into(), number.bit(0).into()),
            Self::Scalar(5, _) => {
                let bytes = bytes[..rng.usize(..70)].to_vec();
                (hex::encode_prefixed(&bytes).into(), bytes.into())
            }
            Self::Scalar(..) => {
                let text: String = (0..rng.usize(..40)).map(|_| rng.char('\0'..'\u{400}')).collect();
                (text.clone().into(), text.into())
            }
            Self::Array(ref inner, size) => {
                let (json, values): (Vec<_>, _) = (0..size.unwrap_or(rng.usize(..4))).map(|_| inner.draw(rng)).unzip();
                (json.into(), if size.is_some() { DynSolValue::FixedArray(values) } else { DynSolValue::Array(values) })
            }
            Self::Tuple(ref members) => {
                let (json, values): (Vec<_>, _) = members.iter().map(|member| member.draw(rng)).unzip();
                (json.into(), DynSolValue::Tuple(values))
            }
        }
    }
}

fn random_call(seed: u64) -> (fastrand::Rng, Item, Value, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let shape = Shape::Tuple((0..rng.usize(..4)).map(|_| Shape::random(&mut rng, 3)).collect());
    let (json, value) = shape.draw(&mut rng);
    (rng, function(&format!("f{}", shape.name())), json, value.abi_encode_params())
}

#[test]
fn encoding_agrees_with_alloy_and_decoding_undoes_it() {
    for seed in 0..400 {
        let (_, function, json, encoded) = random_call(seed);
        assert_eq!(encode_call(&function, &json.to_string(), None, 1).unwrap().bytes[4..], encoded, "seed {seed}");
        assert_eq!(Value::from(decode(&function.inputs, &encoded).unwrap()), json, "seed {seed}");
        assert_eq!(Item::from_entry(&function.entry).unwrap().unwrap().hash, function.hash, "seed {seed}");
    }
}

#[test]
fn damaged_input_is_refused_or_gives_a_value_of_the_type() {
    for seed in 0..400 {
        let (mut rng, function, json, mut encoded) = random_call(seed);
        let mut text: Vec<char> = json.to_string().chars().collect();
        let at = rng.usize(..text.len());
        text[at] = rng.choice("[]{}\",-.e0x9\\ é".chars().collect::<Vec<_>>()).unwrap();
        if let Ok(call) = encode_call(&function, &String::from_iter(text), None, 1) {
            assert!(decode(&function.inputs, &call.bytes[4..]).is_some(), "seed {seed}");
        }
        encoded.chunks_exact_mut(32).filter(|_| rng.u8(..8) == 0).for_each(|word| word[31] ^= 0x60);
        if let Some(values) = decode(&function.inputs, &encoded) {
            assert!(encode_call(&function, &Value::from(values).to_string(), None, 1).is_ok(), "seed {seed}");
        }
    }
}
