//! Reads `.env` files as people save them.

use super::shape;
use crate::listed;

/// Whether a file's name, or the last part of a path, is that of an env file with real values.
pub fn is_env_file(name: &str) -> bool {
    let name = name.rsplit(['/', '\\']).next().unwrap_or(name).to_ascii_lowercase();
    let is_sample =
        name.split(['.', '-', '_']).any(|part| listed("example sample template tmpl dist defaults schema", part));
    let is_env = name.ends_with(".env")
        || [".env.", ".env-", ".env_", ".envrc"].into_iter().any(|start| name.starts_with(start));
    is_env && !is_sample
}

/// The variables in an env file, in order. Other lines are skipped, and `$NAME` is left as it is.
pub fn parse_env_file(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut variables = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let line = first_line(rest);
        if let Some((left, right)) = line.split_once('=')
            && let Some(name) = variable_name(left)
        {
            let value = match quoted(rest[left.len() + 1..].trim_start_matches([' ', '\t'])) {
                Some((value, after)) => {
                    rest = after;
                    value
                }
                None => without_comment(right).to_owned(),
            };
            variables.push((name.to_owned(), value));
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next);
    }
    variables
}

/// The variables of an env file that look secret, each with the part of its value to mask.
pub fn secrets_in_env_file(text: &str) -> Vec<(String, String)> {
    let secret = |(name, value): (String, String)| {
        let part = shape::secret_part(&name, &value)?.to_owned();
        Some((name, part))
    };
    parse_env_file(text).into_iter().filter_map(secret).collect()
}

fn first_line(text: &str) -> &str {
    text.split_once('\n').map_or(text, |(line, _)| line)
}

fn variable_name(left: &str) -> Option<&str> {
    let left = left.trim();
    let name = left.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(left).trim_start();
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-')))
        .then_some(name)
}

/// A `#` starts a comment only after a blank, so it can be part of a password.
fn without_comment(value: &str) -> &str {
    let comment = value.match_indices('#').find(|(at, _)| value[..*at].ends_with([' ', '\t']));
    comment.map_or(value, |(at, _)| &value[..at]).trim()
}

/// A quoted value and the text after it. A quote that is left open does not swallow the variables below it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let quote = chars.next().filter(|c| matches!(*c, '"' | '\'' | '`'))?;
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                same @ ('"' | '\\' | '$') => value.push(same),
                other => value.extend(['\\', other]),
            },
            c => value.push(c),
        }
    }
    let after = chars.as_str();
    let trailing = first_line(after).trim_start();
    (trailing.is_empty() || trailing.starts_with(['#', ';'])).then_some((value, after))
}
