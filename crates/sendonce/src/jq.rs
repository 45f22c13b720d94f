//! The `--jq` filter.

use anyhow::{Result, anyhow};
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars, data};
use jaq_json::Val;

/// Refuses a bad filter while the command line is read, which is before anything is sent.
pub fn checked(code: &str) -> Result<String> {
    compile(code).map(|_| code.to_owned())
}

/// Each output of the filter, as JSON.
pub fn apply(code: &str, json: &str) -> Result<Vec<String>> {
    let filter = compile(code)?;
    let input = jaq_json::read::parse_single(json.as_bytes()).map_err(|error| anyhow!("--jq: {error}"))?;
    let outputs = filter.id.run((Ctx::<data::JustLut<Val>>::new(&filter.lut, Vars::new([])), input));
    outputs
        .map(jaq_core::unwrap_valr)
        .map(|output| output.map(|value| value.to_string()).map_err(|error| anyhow!("--jq: {error}")))
        .collect()
}

fn compile(code: &str) -> Result<Filter<data::JustLut<Val>>> {
    let arena = Arena::default();
    let modules = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()))
        .load(&arena, File { code, path: () })
        .map_err(|_| anyhow!("it is not valid jq; an example is '.executionId'"))?;
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    Compiler::default().with_funs(functions).compile(modules).map_err(|files| {
        let names: Vec<&str> = files.iter().flat_map(|(_, errors)| errors).map(|(name, _)| *name).collect();
        anyhow!("jq does not define {}", names.join(", "))
    })
}
