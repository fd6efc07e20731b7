//! Chooses each token: the likeliest among those that keep the reply well formed.

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::TokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use xr_protocol::ToolSpec;

use super::chat::{Chat, Dialect};
use super::labelled::{ANSWER_LABEL, CALL_LABEL, parameters};
use crate::{Error, Result};

pub struct Grammars {
    factory: ParserFactory,
    dialect: Dialect,
}

impl Grammars {
    pub fn new(chat: &Chat) -> Result<Self> {
        let mut factory = ParserFactory::new_simple(&(chat.vocabulary.clone() as TokEnv)).map_err(Error::inference)?;
        factory.quiet();
        Ok(Self { factory, dialect: chat.dialect })
    }

    pub fn constrain(&self, tools: &[ToolSpec]) -> Result<Constraint> {
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(lark(self.dialect, tools)));
        let parser =
            parser.map_err(|error| Error::inference(format!("a tool's schema cannot be enforced: {error}")))?;
        Ok(Constraint(Matcher::new(Ok(parser))))
    }
}

pub struct Constraint(Matcher);

impl Constraint {
    /// The best allowed token, then any that the grammar forces after it, which the model can read in one pass.
    pub fn advance(&mut self, logits: &[f32]) -> Result<Vec<u32>> {
        let mask = self.0.compute_mask_or_eos().map_err(Error::inference)?;
        let mut best = (None, f32::NEG_INFINITY);
        for (token, logit) in (0..mask.len() as u32).zip(logits) {
            if *logit > best.1 && mask.is_allowed(token) {
                best = (Some(token), *logit);
            }
        }
        let token = best.0.ok_or_else(|| Error::inference("its scores are not numbers, so its weights are damaged"))?;
        self.0.consume_token(token).map_err(Error::inference)?;
        let forced = if self.is_complete() { Vec::new() } else { self.0.consume_ff_tokens() };
        match self.0.get_error() {
            Some(error) => Err(Error::inference(error)),
            None => Ok([token].into_iter().chain(forced).collect()),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.0.is_stopped()
    }
}

/// The grammar of a reply, in llguidance's form of Lark.
fn lark(dialect: Dialect, tools: &[ToolSpec]) -> String {
    let either = |call: fn(&ToolSpec) -> String| tools.iter().map(call).collect::<Vec<_>>().join(" | ");
    let rules = match dialect {
        _ if tools.is_empty() => "start: TEXT".into(),
        // These models often say what they are about to do. Forbidding that would end the turn before the call.
        Dialect::Tagged { open, close } => format!(
            "start: TEXT | TEXT? call (\"\\n\" call)*\ncall: <[{open}]> \"\\n\" ({}) \"\\n\" <[{close}]>",
            either(tagged_call)
        ),
        Dialect::Labelled => format!("start: \"{ANSWER_LABEL}\" TEXT | \"{CALL_LABEL}\" ({})", either(labelled_call)),
    };
    format!("{rules}\nTEXT: /(?s:.+)/")
}

fn tagged_call(tool: &ToolSpec) -> String {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    if schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    let head = format!("{{\"name\": {}, \"arguments\": ", literal(&tool.name));
    format!("{} {} \"}}\"", literal(&head), json_value(&schema.into(), tool))
}

fn labelled_call(tool: &ToolSpec) -> String {
    // Built from the last argument back. `opening` starts the list, and `following` comes after another argument.
    let (mut opening, mut following) = ("\")\"".to_owned(), "\")\"".to_owned());
    for parameter in parameters(tool).collect::<Vec<_>>().into_iter().rev() {
        let argument = format!("{} \"=\" {}", literal(parameter.name), json_value(parameter.schema, tool));
        (opening, following) = if parameter.is_required {
            (format!("{argument} {following}"), format!("\", \" {argument} {following}"))
        } else {
            (format!("({argument} {following} | {opening})"), format!("(\", \" {argument})? {following}"))
        };
    }
    format!("{} \"(\" {opening}", literal(&tool.name))
}

fn json_value(schema: &Value, tool: &ToolSpec) -> String {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    for key in ["$defs", "definitions"] {
        schema.extend(tool.parameters.get(key).map(|definitions| (key.into(), definitions.clone())));
    }
    // Fixed spacing is what the history shows, so the cached tokens of a reply stay valid at the next step.
    let options = json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false, "lenient": true});
    schema.insert("x-guidance".into(), options);
    format!("%json {}", Value::from(schema))
}

fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
