//! The tools that the model sees.
//!
//! Each acts only through its [`Scope`](xr_gate::Scope), bounds its result, and says how to get what it left out.
//! The descriptions are terse because every request carries them.

mod access;
mod bash;
mod edit;
mod read;
mod search;
mod web;
mod write;

use serde_json::{Map, Value, json};
use xr_agent_loop::Tool;

pub use self::read::image;

/// About 8,000 tokens.
const MOST_RESULT_BYTES: usize = 32 << 10;

/// Sorted by name, so that the start of a request never changes.
pub fn standard() -> Vec<Tool> {
    let mut tools = vec![
        access::tool(),
        bash::tool(),
        bash::job_tool(),
        edit::tool(),
        read::tool(),
        search::glob_tool(),
        search::grep_tool(),
        search::ls_tool(),
        web::tool(),
        write::tool(),
    ];
    tools.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
    tools
}

/// A JSON Schema from names and types. The first `required` arguments are so, and `a|b` lists a string's values.
fn schema(required: usize, arguments: &[(&str, &str)]) -> Value {
    let property = |&(name, kind): &(&str, &str)| {
        let values: Vec<_> = kind.split('|').collect();
        (
            name.to_owned(),
            if values.len() > 1 { json!({"type": "string", "enum": values}) } else { json!({"type": kind}) },
        )
    };
    let properties: Map<_, _> = arguments.iter().map(property).collect();
    let required: Vec<_> = arguments[..required].iter().map(|(name, _)| name).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// At most `most` bytes of `line`, marked if there was more.
fn shorten(line: &str, most: usize) -> String {
    if line.len() <= most { line.to_owned() } else { format!("{}…", &line[..line.floor_char_boundary(most)]) }
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
