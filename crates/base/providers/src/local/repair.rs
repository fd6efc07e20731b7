//! Reads sloppy JSON. It never supplies a closing quote or bracket, so what was cut short stays unreadable.

use std::str::Chars;

use serde_json::Value;

use crate::Fields;

pub(crate) fn is_object(text: &str) -> bool {
    serde_json::from_str::<Fields>(text).is_ok()
}

/// A call's arguments as a JSON object, or as they were when their meaning is in doubt.
pub(crate) fn arguments(written: String) -> String {
    if is_object(&written) {
        return written;
    }
    let unquoted = serde_json::from_str::<String>(&written).ok();
    let text = unfenced(unquoted.as_deref().unwrap_or(&written));
    if matches!(text, "" | "null") {
        return "{}".to_owned();
    }
    let repaired = leading_value(text).filter(|(value, rest)| value.is_object() && rest.trim().is_empty());
    repaired.map(|(value, _)| value.to_string()).unwrap_or(written)
}

/// `text` without the code fence around it, if it has one.
pub(crate) fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inner = text.strip_prefix("```").and_then(|inner| inner.strip_suffix("```"));
    inner.map_or(text, |inner| inner.trim_start_matches("json").trim())
}

/// The object or list that `text` starts with, and what follows it.
///
/// Forgives single quotes, bare keys, trailing commas, Python's constants, and raw line ends and unknown escapes in
/// strings.
pub(crate) fn leading_value(text: &str) -> Option<(Value, &str)> {
    if !text.starts_with(['{', '[']) {
        return None;
    }
    let mut strict = String::new();
    let mut chars = text.chars();
    let mut depth = 0_usize;
    loop {
        let rest = chars.as_str();
        match chars.next()? {
            quote @ ('"' | '\'') => copy_string(quote, &mut chars, &mut strict)?,
            open @ ('{' | '[') => {
                depth += 1;
                strict.push(open);
            }
            close @ ('}' | ']') => {
                if strict.ends_with(',') {
                    strict.pop();
                }
                strict.push(close);
                depth -= 1;
                if depth == 0 {
                    return Some((serde_json::from_str(&strict).ok()?, chars.as_str()));
                }
            }
            mark @ (',' | ':') => strict.push(mark),
            space if space.is_whitespace() => {}
            _ => {
                let (word, after) = rest.split_at(rest.find(|c: char| c.is_whitespace() || ",:{}[]\"'".contains(c))?);
                copy_word(word, after.trim_start().starts_with(':'), &mut strict);
                chars = after.chars();
            }
        }
    }
}

fn copy_word(word: &str, is_key: bool, strict: &mut String) {
    // Two numbers with only a space between them must not become one.
    strict.push(' ');
    match word {
        _ if is_key => strict.push_str(&Value::from(word).to_string()),
        "True" => strict.push_str("true"),
        "False" => strict.push_str("false"),
        "None" => strict.push_str("null"),
        _ => strict.push_str(word),
    }
}

fn copy_string(quote: char, chars: &mut Chars<'_>, strict: &mut String) -> Option<()> {
    strict.push('"');
    loop {
        match chars.next()? {
            c if c == quote => break,
            '"' => strict.push_str("\\\""),
            '\\' => match chars.clone().next()? {
                escaped @ ('"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't' | 'u') => {
                    chars.next();
                    strict.extend(['\\', escaped]);
                }
                '\'' if quote == '\'' => strict.push(chars.next()?),
                _ => strict.push_str("\\\\"),
            },
            c if c < ' ' => strict.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => strict.push(c),
        }
    }
    strict.push('"');
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sloppy_arguments_become_the_object_that_was_meant() {
        for (written, meant) in [
            ("", "{}"),
            ("null", "{}"),
            (r#"{"path": "a.txt"}"#, r#"{"path": "a.txt"}"#),
            (r#"{path: 'it\'s "a"', all: True, n: [1, -2.5,],}"#, r#"{"path":"it's \"a\"","all":true,"n":[1,-2.5]}"#),
            ("{\"content\": \"a,}\n\tb\"}", r#"{"content":"a,}\n\tb"}"#),
            (r#"{"pattern": "\d+\.rs"}"#, r#"{"pattern":"\\d+\\.rs"}"#),
            (r#""{\"path\": \"a\"}""#, r#"{"path":"a"}"#),
            ("```json\n{\"path\": \"a\"}\n```", r#"{"path":"a"}"#),
        ] {
            assert_eq!(arguments(written.to_owned()), meant);
        }
    }

    #[test]
    fn nothing_cut_short_or_doubtful_is_repaired() {
        let whole = r#"{command: 'rm -r build/tmp', "env": {"a": [1, 2]},}"#;
        assert!(is_object(&arguments(whole.to_owned())));
        let cuts = (1..whole.len()).map(|end| &whole[..end]);
        for written in cuts.chain([r#"{"a": 1}{"a": 2}"#, r#"{"n": 1 2}"#, r#"{"path": a.txt}"#, "[1]"]) {
            assert_eq!(arguments(written.to_owned()), written);
        }
    }
}
