//! Changing settings in place, with the user's comments kept.

use std::str::FromStr;

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;
use xr_protocol::{Problem, Result};

use crate::schema::{ROOT, Shape, nearest};
use crate::settings::FILE;
use crate::{Home, check};

/// The way to one setting, such as `budget.dailyUsd`.
#[derive(Clone, Debug)]
pub struct SettingKey {
    path: Vec<String>,
    shape: Shape,
}

impl FromStr for SettingKey {
    type Err = Problem;

    fn from_str(dotted: &str) -> Result<Self> {
        let (mut rest, mut path, mut shape) = (dotted, Vec::<String>::new(), ROOT);
        while !rest.is_empty() {
            let split = match shape {
                // A model's name may hold dots, so it runs up to a field's name, or to the end.
                Shape::Named(model) if path.len() == 3 => {
                    rest.rsplit_once('.').filter(|(_, field)| nearest(field, model.keys()).is_some_and(|(_, d)| d < 4))
                }
                _ => rest.split_once('.'),
            };
            let (key, after) = split.unwrap_or((rest, ""));
            shape = shape.member(key).ok_or_else(|| {
                let problem = Problem::usage(format_args!("there is no setting \"{dotted}\""));
                match nearest(key, shape.keys()) {
                    Some((name, _)) => problem.hint(format_args!("Did you mean \"{name}\" for \"{key}\"?")),
                    None => problem.hint("`xr config list` shows the settings."),
                }
            })?;
            path.push(key.to_owned());
            rest = after;
        }
        Ok(Self { path, shape })
    }
}

impl SettingKey {
    pub fn find<'a>(&self, settings: &'a Value) -> &'a Value {
        self.path.iter().fold(settings, |value, key| &value[key])
    }

    /// Reads a value as it is typed on a command line: text needs no quotes, and a list no brackets.
    pub fn value_of(&self, typed: &str) -> Value {
        let json = serde_json::from_str::<Value>(typed);
        match (self.shape, json) {
            (Shape::Text | Shape::Url, _) => typed.into(),
            (Shape::List(_), json) => json
                .ok()
                .filter(Value::is_array)
                .unwrap_or_else(|| typed.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()),
            (_, json) => json.unwrap_or_else(|_| typed.into()),
        }
    }
}

impl Home {
    /// Sets each dotted key to its value, or removes it if that is null. Nothing is saved unless all of it is valid.
    pub fn change_settings(&self, changes: &[(&str, Value)]) -> Result<()> {
        let _lock = self.lock()?;
        let file = self.path.join(FILE);
        let root = CstRootNode::parse(&self.settings_text()?, &check::syntax());
        let root = root.map_err(|error| check::syntax_problem(&error, &file))?;
        for (key, value) in changes {
            let key: SettingKey = key.parse()?;
            let (last, parents) = key.path.split_last().ok_or_else(|| Problem::usage("the setting has no name"))?;
            if let Some(expected) = key.shape.misfit(value).filter(|_| !value.is_null()) {
                return Err(Problem::usage(format_args!("{} must be {expected}, not {value}", key.path.join("."))));
            }
            let object = parents.iter().fold(root.object_value_or_set(), |object, key| object.object_value_or_set(key));
            match (object.get(last), value) {
                (Some(member), Value::Null) => member.remove(),
                (Some(member), _) => member.set_value(input(value)),
                (None, Value::Null) => {}
                (None, _) => drop(object.append(last, input(value))),
            }
        }
        let text = root.to_string();
        check::parse(&text, &file).map_err(|problem| problem.hint("Nothing was changed."))?;
        self.replace(FILE, &text)
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
