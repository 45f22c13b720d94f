//! A write tool's arguments are the fields of its route's body, under KeeperHub's snake_case names. Both the schema
//! and the renaming come from the wire type, so a field that is added to a route is added to its tool.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::refusal::Refusal;

pub const KEY: &str = "idempotency_key";
/// Fields whose argument is not simply their name in snake_case.
const RENAMED: [(&str, &str); 2] = [("recipientAddress", "to_address"), ("Idempotency-Key", KEY)];
/// These are accepted but not listed. Another argument says the same, and a shorter list is easier for an agent.
const UNLISTED: [&str; 5] = ["network", "abiFunction", "memo", "note", "reason"];

/// The argument for a field, or for a path such as `action.functionArgs`.
pub fn argument_name(field: &str) -> String {
    if let Some((_, argument)) = RENAMED.iter().find(|(renamed, _)| *renamed == field) {
        return (*argument).into();
    }
    field.chars().fold(String::new(), |mut name, letter| {
        name.extend(letter.is_ascii_uppercase().then_some('_'));
        name.push(letter.to_ascii_lowercase());
        name
    })
}

/// A value's JSON Schema as a tool lists it, and the fields of the objects in it, by argument name.
#[derive(Default)]
pub struct Shape {
    pub schema: Value,
    fields: BTreeMap<String, (String, Shape)>,
}

impl Shape {
    pub fn of<T: ToSchema>() -> Self {
        let mut named = Vec::new();
        T::schemas(&mut named);
        let named = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
        Self::read(&json!(T::schema()), &named)
    }

    /// Leaves out references and unions, which several models' tool interfaces refuse. A value that may be a string
    /// is listed as one, since an agent's own JSON library would round a number.
    fn read(source: &Value, named: &Map<String, Value>) -> Self {
        let choices = source["oneOf"].as_array().or(source["anyOf"].as_array());
        let chosen = choices.and_then(|choices| choices.iter().find(|choice| choice["type"] != "null"));
        let referred = source["$ref"].as_str().and_then(|path| named.get(path.rsplit('/').next()?));
        let mut shape = match (chosen.or(referred), source["properties"].as_object()) {
            (Some(inner), _) => Self::read(inner, named),
            (None, Some(properties)) => Self::object(properties, &source["required"], named),
            (None, None) if source["items"].is_object() => {
                let item = Self::read(&source["items"], named);
                Self { schema: json!({ "type": "array", "items": item.schema }), fields: item.fields }
            }
            (None, None) => {
                let mut schema = json!({ "type": source["type"].get(0).unwrap_or(&source["type"]) });
                for detail in ["enum", "additionalProperties"] {
                    if let Some(value) = source.get(detail) {
                        schema[detail] = value.clone();
                    }
                }
                Self { schema, ..Self::default() }
            }
        };
        if let Some(about) = source["description"].as_str() {
            // Names stand in backticks, and so are every second piece.
            let pieces = about.split('`').enumerate().map(|(index, piece)| {
                let is_name = index % 2 == 1 && piece.chars().all(char::is_alphabetic);
                if is_name { argument_name(piece) } else { piece.replace('\n', " ") }
            });
            shape.schema["description"] = pieces.collect::<Vec<_>>().join("`").into();
        }
        shape
    }

    fn object(properties: &Map<String, Value>, required: &Value, named: &Map<String, Value>) -> Self {
        let read = |(field, source): (&String, _)| (argument_name(field), (field.clone(), Self::read(source, named)));
        let fields: BTreeMap<String, (String, Self)> = properties.iter().map(read).collect();
        let listed = fields.iter().filter(|(_, (field, _))| !UNLISTED.contains(&field.as_str()));
        let listed: Map<_, _> = listed.map(|(argument, (_, shape))| (argument.clone(), shape.schema.clone())).collect();
        let required = required.as_array().into_iter().flatten().filter_map(Value::as_str).map(argument_name);
        Self { schema: object_schema(listed.into(), required.collect()), fields }
    }

    /// The route's body and the idempotency key. Values are copied as text, and the wire type judges them.
    pub fn to_body(&self, arguments: &str) -> Result<(String, Option<String>), Refusal> {
        let Members(members) = serde_json::from_str(arguments).map_err(|_| not_an_object("arguments"))?;
        let (keys, members): (Vec<_>, Vec<_>) = members.into_iter().partition(|(name, _)| name == KEY);
        let key = match keys.as_slice() {
            [] => Some(None),
            [(_, key)] => serde_json::from_str(key.get()).ok(),
            _ => None,
        };
        let key = key.ok_or_else(|| Refusal::invalid(KEY, "must be given once, as a string"))?;
        Ok((self.rename_members(members, "")?, key))
    }

    fn rename_members(&self, members: Vec<(String, &RawValue)>, parent: &str) -> Result<String, Refusal> {
        let rename = |(argument, value): (String, &RawValue)| {
            let path = format!("{parent}{argument}");
            let Some((field, shape)) = self.fields.get(&argument) else {
                let known: Vec<&str> = self.fields.keys().map(String::as_str).collect();
                return Err(Refusal::invalid(&path, format!("unknown argument, expected one of {}", known.join(", "))));
            };
            Ok(format!("\"{field}\":{}", shape.rename(value, &path)?))
        };
        Ok(format!("{{{}}}", members.into_iter().map(rename).collect::<Result<Vec<_>, _>>()?.join(",")))
    }

    fn rename(&self, value: &RawValue, path: &str) -> Result<String, Refusal> {
        let object = |value: &RawValue, path: &str| {
            let Members(members) = serde_json::from_str(value.get()).map_err(|_| not_an_object(path))?;
            self.rename_members(members, &format!("{path}."))
        };
        if self.fields.is_empty() {
            return Ok(value.get().into());
        }
        if self.schema["type"] != "array" {
            return object(value, path);
        }
        let items: Vec<&RawValue> =
            serde_json::from_str(value.get()).map_err(|_| Refusal::invalid(path, "must be an array"))?;
        let items = items.into_iter().enumerate().map(|(index, item)| object(item, &format!("{path}[{index}]")));
        Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(",")))
    }
}

pub fn object_schema(properties: Value, required: Vec<String>) -> Value {
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn not_an_object(path: &str) -> Refusal {
    Refusal::invalid(path, "must be an object")
}

/// An object's members as they were written. A map would silently keep only the second of two amounts.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
