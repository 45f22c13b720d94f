//! One function, event or error, with its types checked against the limits.

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::parser::{TypeSpecifier, TypeStem, is_valid_identifier};
use alloy_json_abi::{AbiItem, StateMutability};
use alloy_primitives::{B256, keccak256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{MAX_ARRAY_ITEMS, MAX_NAME_CHARS, MAX_SIGNATURE_BYTES, MAX_TYPE_DEPTH, excerpt};

/// In a signature these would not be read as a parameter's name.
const MODIFIERS: [&str; 4] = ["calldata", "indexed", "memory", "storage"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Function,
    Event,
    Error,
}

#[derive(Debug)]
pub struct Item {
    pub sort: Sort,
    pub name: String,
    /// Such as `transfer(address,uint256)`.
    pub signature: String,
    /// Of the signature.
    pub hash: B256,
    pub inputs: Vec<Param>,
    pub outputs: Vec<Param>,
    pub is_view: bool,
    /// Its ABI entry says that it is not payable.
    pub refuses_coin: bool,
    /// A short ABI entry that decodes as this one does.
    pub entry: String,
}

#[derive(Debug)]
pub struct Param {
    pub name: String,
    pub kind: DynSolType,
    /// The type as a signature spells it.
    pub type_name: String,
    pub indexed: bool,
    /// Of a tuple, or of the tuples in an array.
    pub members: Vec<Param>,
}

/// People write ABIs by hand, and leave out what is empty.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
struct Entry {
    #[serde(rename = "type")]
    sort: String,
    name: String,
    inputs: Vec<EntryParam>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<EntryParam>,
    #[serde(skip_serializing)]
    state_mutability: Option<StateMutability>,
    #[serde(skip_serializing)]
    constant: bool,
    #[serde(skip_serializing)]
    anonymous: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct EntryParam {
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    indexed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    components: Vec<EntryParam>,
}

impl Sort {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Event => "event",
            Self::Error => "error",
        }
    }
}

impl Item {
    /// Reads a signature such as `pay(address,uint256)` or `count() view returns (uint256)`.
    pub fn parse(sort: Sort, text: &str) -> Result<Self, String> {
        let keyword = format!("{} ", sort.keyword());
        let text = format!("{keyword}{}", text.strip_prefix(&keyword).unwrap_or(text));
        Self::from_signature(&text)?.ok_or_else(|| "is anonymous, so no log can be told to be it".into())
    }

    /// The constructor of an ABI that has been parsed, as a function of that name.
    pub fn constructor_in(abi: &str) -> Result<Option<Self>, String> {
        const NAME: &str = "constructor";
        for entry in serde_json::from_str::<Vec<&RawValue>>(abi).map_err(|error| error.to_string())? {
            if let Ok(signature) = serde_json::from_str::<String>(entry.get())
                && signature.starts_with(NAME)
            {
                return Self::parse(Sort::Function, &signature).map(Some);
            }
            if let Ok(entry) = serde_json::from_str::<Entry>(entry.get())
                && entry.sort == NAME
            {
                return Self::resolve(&Entry { sort: "function".into(), name: NAME.into(), ..entry });
            }
        }
        Ok(None)
    }

    /// None for what can be neither called nor recognised: a constructor, a fallback or an anonymous event.
    pub(super) fn from_entry(json: &str) -> Result<Option<Self>, String> {
        let misshapen = |error: serde_json::Error| format!("is not an ABI entry ({})", excerpt(&error.to_string()));
        if json.starts_with('"') {
            Self::from_signature(&serde_json::from_str::<String>(json).map_err(misshapen)?)
        } else {
            Self::resolve(&serde_json::from_str(json).map_err(misshapen)?)
        }
    }

    fn from_signature(text: &str) -> Result<Option<Self>, String> {
        if text.len() > MAX_SIGNATURE_BYTES {
            return Err(format!("is over the limit of {MAX_SIGNATURE_BYTES} bytes for a signature"));
        }
        if text.starts_with("receive(") || text.starts_with("fallback(") {
            return Ok(None);
        }
        let item = AbiItem::parse(text).map_err(|_| "is not a signature such as pay(address,uint256)")?;
        let json = serde_json::to_string(&item).map_err(|error| error.to_string())?;
        // A signature seldom says that a function is payable.
        Ok(Self::from_entry(&json)?.map(|item| Self { refuses_coin: false, ..item }))
    }

    fn resolve(entry: &Entry) -> Result<Option<Self>, String> {
        let sort = match entry.sort.as_str() {
            "function" | "" => Sort::Function,
            "event" if !entry.anonymous => Sort::Event,
            "error" => Sort::Error,
            "event" | "constructor" | "fallback" | "receive" => return Ok(None),
            other => return Err(format!("has the unknown type \"{}\"", excerpt(other))),
        };
        let name = identifier(&entry.name)?;
        // The signature of an event or an error could not be read back with outputs.
        let outputs = if sort == Sort::Function { &entry.outputs[..] } else { &[] };
        let (inputs, outputs) = (params(&entry.inputs, 0)?, params(outputs, 0)?);
        let signature = format!("{name}{}", list(&inputs, |param| param.type_name.clone()));
        let is_plain = |param: &Param| param.members.is_empty() && !MODIFIERS.contains(&param.name.as_str());
        let short = if inputs.iter().chain(&outputs).all(is_plain) {
            let returns =
                if outputs.is_empty() { String::new() } else { format!(" returns {}", list(&outputs, declare)) };
            format!("\"{} {name}{}{returns}\"", sort.keyword(), list(&inputs, declare))
        } else {
            String::new()
        };
        // A signature has no room for the names of a tuple's members.
        let fits = (1..=MAX_SIGNATURE_BYTES).contains(&short.len());
        Ok(Some(Self {
            sort,
            hash: keccak256(&signature),
            is_view: entry
                .state_mutability
                .map_or(entry.constant, |state| matches!(state, StateMutability::View | StateMutability::Pure)),
            refuses_coin: entry.state_mutability == Some(StateMutability::NonPayable),
            entry: if fits { short } else { serde_json::to_string(entry).map_err(|error| error.to_string())? },
            name,
            signature,
            inputs,
            outputs,
        }))
    }

    pub fn selector(&self) -> [u8; 4] {
        [self.hash[0], self.hash[1], self.hash[2], self.hash[3]]
    }
}

fn list(params: &[Param], format_param: impl Fn(&Param) -> String) -> String {
    format!("({})", params.iter().map(format_param).collect::<Vec<_>>().join(","))
}

fn declare(param: &Param) -> String {
    format!("{}{} {}", param.type_name, if param.indexed { " indexed" } else { "" }, param.name).trim_end().into()
}

fn identifier(name: &str) -> Result<String, String> {
    if name.len() > MAX_NAME_CHARS || !is_valid_identifier(name) {
        return Err(format!(
            "has the name \"{}\", which is no identifier of up to {MAX_NAME_CHARS} characters",
            excerpt(name)
        ));
    }
    Ok(name.into())
}

fn params(entries: &[EntryParam], depth: usize) -> Result<Vec<Param>, String> {
    entries.iter().map(|entry| param(entry, depth)).collect()
}

fn param(entry: &EntryParam, depth: usize) -> Result<Param, String> {
    let unknown = || format!("has the unknown type \"{}\"", excerpt(&entry.kind));
    let specifier = TypeSpecifier::parse(&entry.kind).map_err(|_| unknown())?;
    let TypeStem::Root(root) = specifier.stem else { return Err(unknown()) };
    let is_tuple = root.span() == "tuple";
    let depth = depth + specifier.sizes.len() + usize::from(is_tuple);
    if depth > MAX_TYPE_DEPTH {
        return Err(format!("nests its types past the limit of {MAX_TYPE_DEPTH} levels"));
    }
    let members = if is_tuple { params(&entry.components, depth)? } else { Vec::new() };
    // An empty tuple is no type, so every value takes up at least one word.
    let (mut kind, mut type_name) = if members.is_empty() {
        let kind: DynSolType = root.resolve().map_err(|_| unknown())?;
        (kind.clone(), kind.sol_type_name().into_owned())
    } else {
        let kinds = members.iter().map(|member| member.kind.clone()).collect();
        (DynSolType::Tuple(kinds), list(&members, |member| member.type_name.clone()))
    };
    for size in specifier.sizes {
        (kind, type_name) = match size.map(usize::from) {
            None => (DynSolType::Array(Box::new(kind)), format!("{type_name}[]")),
            Some(size @ ..=MAX_ARRAY_ITEMS) => {
                (DynSolType::FixedArray(Box::new(kind), size), format!("{type_name}[{size}]"))
            }
            Some(_) => return Err(format!("has an array over the limit of {MAX_ARRAY_ITEMS} items")),
        };
    }
    let name = if entry.name.is_empty() { String::new() } else { identifier(&entry.name)? };
    Ok(Param { name, kind, type_name, indexed: entry.indexed, members })
}
