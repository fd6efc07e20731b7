//! A model's own chat template, rendered as the Python library that it was written for would.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};

use crate::{Error, Result};

const NAME: &str = "chat template";
/// A template arrives with a download, so it may not run for ever.
const FUEL: u64 = 20_000_000;

pub struct Template {
    environment: Environment<'static>,
    pub writes_tool_calls: bool,
}

impl Template {
    pub fn new(source: String, bos: String, eos: String) -> Result<Self, String> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(|error| error.to_string())?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_global("bos_token", bos);
        environment.add_global("eos_token", eos);
        environment.add_filter("tojson", |Serde(value): Serde<Value>, _: Kwargs| spaced_json(&value));
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        // Some templates put XML between the same tags, where xr's grammar has JSON.
        let writes_tool_calls =
            source.contains("<tool_call>") && source.contains("tool_calls") && !source.contains("<function=");
        environment.add_template_owned(NAME, source).map_err(|error| error.to_string())?;
        Ok(Self { environment, writes_tool_calls })
    }

    /// Thinking is turned off: on a CPU it would cost minutes at every step.
    pub fn render(&self, messages: Vec<Value>, tools: Vec<Value>) -> Result<String> {
        let tools = Some(tools).filter(|tools| !tools.is_empty());
        let context =
            json!({"messages": messages, "tools": tools, "add_generation_prompt": true, "enable_thinking": false});
        let template = self.environment.get_template(NAME);
        template.and_then(|template| template.render(Serde(&context))).map_err(Error::inference)
    }
}

/// JSON with a space after each comma and colon, as models see it in training.
pub fn spaced_json(value: &Value) -> String {
    let mut bytes = Vec::new();
    match value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced)) {
        Ok(()) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => value.to_string(),
    }
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
