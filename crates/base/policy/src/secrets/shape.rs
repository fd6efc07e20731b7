//! Tells secrets from settings, by a variable's name and its value's shape.

use super::{MARKER_START, patterns};
use crate::listed;

const SECRET_ENDINGS: [&str; 8] = ["KEY", "KEYS", "SECRET", "TOKEN", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS"];
const SECRET_WORDS: &str = "PASS PWD PW PAT AUTH SALT PEPPER CREDENTIAL";
/// A name that ends in one of these describes a secret without being one, as in `TOKEN_URL`.
const DESCRIBING_WORDS: &str = "URL URI ENDPOINT HOST DOMAIN PORT PATH FILE DIR NAME USER USERNAME EMAIL TYPE MODE \
    METHOD PROVIDER ALGORITHM HEADER PREFIX TTL EXPIRY EXPIRATION LIFETIME IN LENGTH REGION ISSUER AUDIENCE ID \
    SHA COMMIT VERSION";
const PLACEHOLDER_STARTS: [&str; 9] =
    ["your-", "your_", "change-me", "change_me", "not-needed", "lm-studio", "xxxxxx", "${", "$("];
const MIN_SECRET_BYTES: usize = 6;
/// Letters alone, up to this many, are taken for a word.
const MAX_WORD_BYTES: usize = 13;
/// Room for a timestamp or an address. A longer run of digits is a token.
const MAX_NUMBER_BYTES: usize = 15;

/// The part of a value to mask, given that the value is held to be secret.
pub(super) fn maskable_part(value: &str) -> Option<&str> {
    let value = value.trim();
    Some(password_in(value).unwrap_or(value)).filter(|part| !is_harmless(part))
}

/// The part of a variable's value to mask, if its name or its shape says that it is secret.
pub(super) fn secret_part<'v>(name: &str, value: &'v str) -> Option<&'v str> {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let has = |list: &str| words.iter().any(|word| listed(list, word));
    let describes = has("PUBLIC PUBLISHABLE") || words.last().is_some_and(|word| listed(DESCRIBING_WORDS, word));
    // As in `SORT_KEY=created_at`.
    let is_field_name = words.last() == Some(&"KEY")
        && value.len() <= MAX_WORD_BYTES
        && value.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    let describes = describes || is_field_name;
    let is_secret = if password_in(value).is_some() || !patterns::find(value).is_empty() {
        true
    } else if value.contains("://") {
        // Webhooks and the like carry their key in the URL.
        has("WEBHOOK DSN") && value.split(['/', '@', '=']).any(is_random)
    } else {
        let named = words.iter().any(|word| SECRET_ENDINGS.into_iter().any(|ending| word.ends_with(ending)));
        !describes && (named || has(SECRET_WORDS) || (value.len() >= 32 && is_random(value)))
    };
    maskable_part(value).filter(|_| is_secret)
}

/// Whether a value is a word, a number, a path or a stand-in, whatever it is called.
pub(super) fn is_harmless(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_word = value.len() <= MAX_WORD_BYTES
        && value.bytes().all(|b| b.is_ascii_alphabetic())
        && (value.bytes().skip(1).all(|b| b.is_ascii_lowercase()) || value.bytes().all(|b| b.is_ascii_uppercase()));
    let is_number = value.len() <= MAX_NUMBER_BYTES && value.bytes().all(|b| b.is_ascii_digit() || b".-_".contains(&b));
    let is_reference =
        value.strip_prefix('$').is_some_and(|name| name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_'));
    value.len() < MIN_SECRET_BYTES
        || is_word
        || is_number
        || is_reference
        || is_path(value)
        || value.starts_with(MARKER_START)
        || (value.starts_with('<') && value.ends_with('>'))
        || PLACEHOLDER_STARTS.into_iter().any(|start| lower.starts_with(start))
}

fn password_in(value: &str) -> Option<&str> {
    value.get(patterns::url_password(value, value.find("://")?)?)
}

fn is_path(value: &str) -> bool {
    let rooted =
        ["/", "./", "../", "~/"].into_iter().any(|start| value.starts_with(start)) || value.get(1..3) == Some(":\\");
    let names_file = [".pem", ".key", ".json", ".crt", ".p12", ".txt"].into_iter().any(|end| value.ends_with(end));
    // Base64 can start with a slash.
    (rooted || names_file) && !is_random(value)
}

/// Whether text changes between digits, capitals and small letters as often as generated keys do.
fn is_random(value: &str) -> bool {
    let class = |b: u8| (b.is_ascii_digit(), b.is_ascii_uppercase());
    let changes = value.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    value.len() >= 20
        && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=_-".contains(&b))
        && changes * 3 >= value.len()
}
