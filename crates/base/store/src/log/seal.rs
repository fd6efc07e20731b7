//! JSON documents signed with the log's key: receipts, and the attack report.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde::Serialize;
use serde_json::Value;
use xr_protocol::{Context, Problem, Result};

use super::Verifier;
use super::signing::decode;
use crate::Store;

/// A document whose signature has been made or checked.
pub struct Sealed {
    pub signer: Verifier,
    /// With its `signer` and `signature` members.
    pub document: Value,
}

impl Store {
    /// `document` must serialise as an object.
    pub fn seal(&self, document: &impl Serialize) -> Result<Sealed> {
        let mut document = serde_json::to_value(document).cannot("encode the document")?;
        document["signer"] = self.verifier().to_string().into();
        document["signature"] = BASE64.encode(self.signer.sign(&signed_text(&document))).into();
        Ok(Sealed { signer: self.verifier(), document })
    }
}

impl Sealed {
    pub fn open(text: &str) -> Result<Self> {
        let document: Value = serde_json::from_str(text).cannot("read it as JSON")?;
        if members_in(text) != members_in(&document.to_string()) {
            return Err(Problem::failure("it was altered: it names a member twice"));
        }
        let signer = document["signer"].as_str().and_then(|signer| signer.parse::<Verifier>().ok());
        match (signer, document["signature"].as_str().and_then(decode)) {
            (Some(signer), Some(signature)) if signer.verifies(&signed_text(&document), &signature) => {
                Ok(Self { signer, document })
            }
            _ => Err(Problem::failure("its signature does not match: it was altered, or xr did not sign it")),
        }
    }

    /// Whether the document's member `key` is `value`, however its numbers are spelled.
    pub fn states(&self, key: &str, value: &Value) -> bool {
        canonical(&self.document[key]) == canonical(value)
    }
}

/// The first line keeps such a signature from ever passing for a checkpoint's.
fn signed_text(document: &Value) -> String {
    let mut document = canonical(document);
    document.as_object_mut().map(|members| members.remove("signature"));
    document.sort_all_objects();
    format!("xr signed document\n{document}")
}

/// Many JSON tools rewrite `1.0` as `1`, which must not count as an alteration.
fn canonical(value: &Value) -> Value {
    const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match (value, value.as_f64()) {
        (Value::Array(items), _) => items.iter().map(canonical).collect(),
        (Value::Object(members), _) => members.iter().map(|(key, value)| (key.clone(), canonical(value))).collect(),
        (_, Some(number)) if number.fract() == 0.0 && number.abs() < LARGEST_EXACT => (number as i64).into(),
        _ => value.clone(),
    }
}

/// Parsing keeps only the last of two members with one name, so the first could tell a reader anything.
fn members_in(json: &str) -> usize {
    let (mut bytes, mut in_string, mut members) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b':' if !in_string => members += 1,
            _ => {}
        }
    }
    members
}
