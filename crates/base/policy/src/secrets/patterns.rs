//! Finds text with the shape of a well-known kind of key, in one pass and with nothing to build first.

use std::ops::Range;

use super::{Span, shape};

/// A key's prefix, its least length, and the name that it is masked under.
const PREFIXES: [(&str, usize, &str); 21] = [
    ("sk-", 20, "api-key"),
    ("gsk_", 24, "api-key"),
    ("xai-", 32, "api-key"),
    ("hf_", 32, "api-key"),
    ("npm_", 40, "api-key"),
    ("ghp_", 24, "github-token"),
    ("gho_", 24, "github-token"),
    ("ghu_", 24, "github-token"),
    ("ghs_", 24, "github-token"),
    ("ghr_", 24, "github-token"),
    ("github_pat_", 32, "github-token"),
    ("glpat-", 24, "gitlab-token"),
    ("AIza", 35, "google-key"),
    ("GOCSPX-", 24, "google-key"),
    ("xoxb-", 20, "slack-token"),
    ("xoxp-", 20, "slack-token"),
    ("xapp-", 20, "slack-token"),
    ("sk_live_", 20, "stripe-key"),
    ("sk_test_", 20, "stripe-key"),
    ("rk_live_", 20, "stripe-key"),
    ("whsec_", 24, "stripe-key"),
];
const MIN_KEY_BYTES: usize = 20;

/// The length of the JSON escape at `at`, or else 1.
pub(super) fn unit_length(bytes: &[u8], at: usize) -> usize {
    match bytes.get(at..).unwrap_or_default() {
        [b'\\', b'u', rest @ ..] if rest.get(..4).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit)) => 6,
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
        _ => 1,
    }
}

pub(super) fn find(text: &str) -> Vec<Span<'static>> {
    let bytes = text.as_bytes();
    let mut spans = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        if !is_token_byte(bytes[at]) {
            at += unit_length(bytes, at);
            continue;
        }
        let (token, after) = text[at..].split_at(run(&text[at..], ""));
        match secret_at(&text[at..], token, after) {
            Some((range, name)) => {
                spans.push(Span { range: at + range.start..at + range.end, name });
                at += range.end;
            }
            None => at += token.len(),
        }
    }
    spans
}

/// The secret that the first token of `text` is, or introduces.
fn secret_at(text: &str, token: &str, after: &str) -> Option<(Range<usize>, &'static str)> {
    if after.starts_with("://") {
        let range = url_password(text, token.len())?;
        return (!shape::is_harmless(&text[range.clone()])).then_some((range, "url-password"));
    }
    if token.eq_ignore_ascii_case("bearer") {
        let value = after.strip_prefix(' ')?;
        let value = value[..run(value, ".~+/=")].trim_end_matches('.');
        let start = token.len() + 1;
        let is_token = value.len() >= 16 || (value.len() >= 8 && value.contains(|c: char| c.is_ascii_digit()));
        return is_token.then_some((start..start + value.len(), "bearer-token"));
    }
    if token == "-----BEGIN" {
        return Some((0..private_key_length(text)?, "private-key"));
    }
    if token.starts_with("eyJ") || (token == "ya29" && after.starts_with('.')) {
        let whole = text[..run(text, ".")].trim_end_matches('.');
        let (dots, name) = if token == "ya29" { (1, "google-key") } else { (2, "jwt") };
        return (whole.len() >= 30 && whole.matches('.').count() >= dots).then_some((0..whole.len(), name));
    }
    if token.len() < MIN_KEY_BYTES {
        return None;
    }
    if token.len() == 20 && (token.starts_with("AKIA") || token.starts_with("ASIA")) {
        return token.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit()).then_some((0..20, "aws-key"));
    }
    let (prefix, _, name) =
        PREFIXES.iter().find(|(prefix, least, _)| token.len() >= *least && token.starts_with(*prefix))?;
    // Identifiers such as `sk-estimator-label-container` are short lower-case words.
    let is_word = |part: &str| part.len() < 16 && part.bytes().all(|b| b.is_ascii_lowercase());
    (!token[prefix.len()..].split(['-', '_']).all(is_word)).then_some((0..token.len(), *name))
}

/// Where the password is in a URL whose `://` starts at `scheme_end`.
pub(super) fn url_password(text: &str, scheme_end: usize) -> Option<Range<usize>> {
    let start = scheme_end + "://".len();
    let authority = text.get(start..)?.split(|c: char| c.is_whitespace() || "/\\\"'<>".contains(c)).next()?;
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let start = start + user.len() + 1;
    Some(start..start + password.len())
}

/// The length of a PEM private key, which may have been cut off before its last line.
fn private_key_length(text: &str) -> Option<usize> {
    let label_start = "-----BEGIN".len();
    let label_length = text[label_start..].bytes().take_while(|b| b.is_ascii_uppercase() || *b == b' ').count();
    let label = &text[label_start..label_start + label_length];
    if !label.contains("PRIVATE KEY") {
        return None;
    }
    let bytes = text.as_bytes();
    let body_start = label_start + label_length;
    let mut end = body_start;
    loop {
        match &bytes[end..] {
            rest if rest.starts_with(b"-----END") => {
                let footer = format!("-----END{label}-----");
                return Some(if rest.starts_with(footer.as_bytes()) { end + footer.len() } else { end });
            }
            [b'\\', b'n' | b'r' | b't' | b'/', ..] => end += 2,
            [b, ..] if b.is_ascii_alphanumeric() || b.is_ascii_whitespace() || b"+/=:,-".contains(b) => end += 1,
            _ => return (end - body_start >= 40).then_some(end),
        }
    }
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// How many leading bytes are token bytes or among `more`.
fn run(text: &str, more: &str) -> usize {
    text.bytes().take_while(|byte| is_token_byte(*byte) || more.as_bytes().contains(byte)).count()
}
