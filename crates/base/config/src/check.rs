//! Reading `config.json`, and naming the line of each fault in it.

use std::collections::HashSet;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use serde_json::{Map, Value};
use xr_protocol::{Problem, Result};

use crate::schema::{LIMITS, ROOT, Shape, nearest};
use crate::{Settings, VERSION};

/// The loose forms are off: with them, `1,000` or a lost comma could be read as something else.
pub fn syntax() -> ParseOptions {
    ParseOptions { allow_missing_commas: false, allow_loose_object_property_names: false, ..ParseOptions::default() }
}

pub fn syntax_problem(error: &jsonc_parser::errors::ParseError, file: &Path) -> Problem {
    Problem::usage(format_args!("{}, line {}: {}", file.display(), error.line_display(), error.kind()))
        .hint("Mend that line. The file is JSON, with comments and trailing commas allowed.")
}

pub fn parse(text: &str, file: &Path) -> Result<Settings> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &syntax());
    let Some(root) = parsed.map_err(|error| syntax_problem(&error, file))?.value else {
        return Ok(Settings::default());
    };
    let version = root.as_object().and_then(|root| root.get_number("version")?.value.parse::<u64>().ok());
    if let Some(version) = version.filter(|version| *version > VERSION) {
        let message = format!("{} was written by a newer xr (version {version})", file.display());
        return Err(Problem::usage(message).hint("Upgrade xr, or set XR_HOME to another folder."));
    }
    let mut check = Check { text, file, warnings: Vec::new() };
    let known = check.value(&root, ROOT, "")?;
    let caps_chosen = known["budget"].as_object().is_some_and(|budget| !budget.is_empty());
    let settings = serde_json::from_value(known);
    let settings = settings.map_err(|error| Problem::usage(format_args!("{}: {error}", file.display())))?;
    Ok(Settings { caps_chosen, warnings: check.warnings, ..settings })
}

struct Check<'a> {
    text: &'a str,
    file: &'a Path,
    warnings: Vec<String>,
}

impl Check<'_> {
    fn at(&self, node: &impl Ranged, what: std::fmt::Arguments) -> String {
        let line = 1 + self.text[..node.start()].matches('\n').count();
        format!("{}, line {line}: {what}", self.file.display())
    }

    /// The part of `node` that xr knows.
    fn value(&mut self, node: &ast::Value, shape: Shape, path: &str) -> Result<Value> {
        match (node, shape) {
            (ast::Value::Object(object), Shape::Object(_) | Shape::Named(_)) => self.object(object, shape, path),
            (ast::Value::Array(list), Shape::List(item)) => {
                list.elements.iter().map(|element| self.value(element, *item, path)).collect()
            }
            _ => {
                let mut value = Value::from(node.clone());
                if let (Value::String(word), Shape::OneOf(_)) = (&mut value, shape) {
                    word.make_ascii_lowercase();
                }
                let Some(expected) = shape.misfit(&value) else { return Ok(value) };
                let name = if path.is_empty() { "the file" } else { path };
                Err(Problem::usage(self.at(node, format_args!("{name} must be {expected}, not {value}"))))
            }
        }
    }

    fn object(&mut self, object: &ast::Object, shape: Shape, path: &str) -> Result<Value> {
        let strict = LIMITS.iter().any(|(section, _)| path == *section);
        let (mut known, mut seen) = (Map::new(), HashSet::new());
        for member in &object.properties {
            let key = member.name.as_str();
            let name = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            if !seen.insert(key) {
                return Err(Problem::usage(self.at(member, format_args!("{name} is set twice"))).hint("Remove one."));
            }
            let unset = !strict && member.value.as_null_keyword().is_some();
            match shape.member(key) {
                Some(Shape::Unread) => {}
                Some(_) if unset => {}
                Some(shape) => drop(known.insert(key.to_owned(), self.value(&member.value, shape, &name)?)),
                None => {
                    let limit = if strict { None } else { meant_as_limit(member) };
                    let guess = limit.as_deref().or(nearest(key, shape.keys()).map(|(name, _)| name));
                    let guess = guess.unwrap_or_default();
                    let fault = self.at(member, format_args!("unknown key \"{name}\"; did you mean \"{guess}\"?"));
                    if strict || limit.is_some() || (guess.ends_with("PerMTok") && path.starts_with("providers.")) {
                        return Err(Problem::usage(fault).hint("xr does not guess at a limit. Mend or remove the key."));
                    }
                    self.warnings.push(fault);
                }
            }
        }
        Ok(known.into())
    }
}

/// The limit that an unknown key looks like: a misspelt section, a limit outside its section, or an object of them.
fn meant_as_limit(member: &ast::ObjectProp) -> Option<String> {
    let key = member.name.as_str();
    let close = |word: &str, shape: Shape| nearest(word, shape.keys()).filter(|(_, distance)| *distance <= 2);
    LIMITS.into_iter().find_map(|(section, shape)| {
        let holds_limits = member
            .value
            .as_object()
            .is_some_and(|object| object.properties.iter().any(|inner| close(inner.name.as_str(), shape).is_some()));
        if holds_limits || nearest(key, [section]).is_some_and(|(_, distance)| distance <= 2) {
            return Some(section.to_owned());
        }
        close(key.rsplit('.').next()?, shape).map(|(name, _)| format!("{name}\" inside \"{section}"))
    })
}

#[cfg(test)]
mod tests {
    use xr_protocol::{Limit, Mode, Usd};

    use super::*;

    fn load(text: &str) -> Result<Settings> {
        parse(text, Path::new("config.json"))
    }

    #[test]
    fn a_mistake_in_a_limit_is_an_error_with_its_line() {
        for (member, fault) in [
            (r#""budget": {"perTaskUSD": 0.1}"#, r#"did you mean "perTaskUsd""#),
            (r#""budget": {"dailyUsd": "5"}"#, "must be a number of dollars"),
            (r#""budget": {"dailyUsd": -1}"#, "must be a number of dollars"),
            (r#""budget": {"dailyUsd": null}"#, "must be a number of dollars"),
            (r#""budget": {"perTaskTokens": 1,000}"#, ""),
            (r#""budget": {"dailyUsd": 1, "dailyUsd": 9}"#, "set twice"),
            (r#""budgte": {}"#, r#"did you mean "budget""#),
            (r#""limits": {"dailyUsd": 1}"#, r#"did you mean "budget""#),
            (r#""budget.dailyUsd": 1"#, r#""dailyUsd" inside "budget""#),
            (r#""defaults": {"monthlyUsd": 1}"#, r#""monthlyUsd" inside "budget""#),
            (r#""security": {"requireApproval": ["shel"]}"#, "one of write_file"),
            (r#""security": {"egressAllowlist": ["https://example.com/a"]}"#, "a host"),
        ] {
            let problem = load(&format!("{{\n// comment\n{member}\n}}")).unwrap_err();
            assert!(problem.message.contains("line 3") && problem.message.contains(fault), "{member}: {problem}");
            assert_eq!(problem.exit_code(), 2);
        }
    }

    #[test]
    fn another_unknown_key_only_warns() {
        let settings = load(r#"{"defaults": {"modle": "m", "mode": "Plan", "provider": null,},}"#).unwrap();
        assert_eq!(settings.warnings, [r#"config.json, line 1: unknown key "defaults.modle"; did you mean "model"?"#]);
        assert_eq!(settings.defaults.mode, Mode::Plan);
    }

    #[test]
    fn the_typescript_format_loads_quietly_and_a_newer_one_does_not() {
        let old = r#"{"version": 8, "budget": {"perTaskUsd": 0}, "memory": {"enabled": true}, "control": {}}"#;
        let settings = load(old).unwrap();
        assert!(settings.warnings.is_empty() && settings.caps_chosen);
        assert_eq!(settings.budget.per_task_usd, Limit::At(Usd::ZERO));
        assert!(load(r#"{"version": 22}"#).unwrap_err().message.contains("newer xr"));
    }

    #[test]
    fn an_empty_file_gives_the_defaults() {
        let settings = load("\n").unwrap();
        assert_eq!((settings.budget.monthly_usd, settings.caps_chosen), (Limit::At(Usd::whole(10)), false));
    }
}
