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
        let signer = document["signer"].as_str().and_then(|signer| signer.parse::<Verifier>().ok());
        match (signer, document["signature"].as_str().and_then(decode)) {
            (Some(signer), Some(signature)) if signer.verifies(&signed_text(&document), &signature) => {
                Ok(Self { signer, document })
            }
            _ => Err(Problem::failure("its signature does not match: it was altered, or xr did not sign it")),
        }
    }
}

/// Compact JSON with sorted keys, so that reformatting a document keeps it valid. The first line keeps such a
/// signature from ever passing for a checkpoint's.
fn signed_text(document: &Value) -> String {
    let mut document = document.clone();
    document.as_object_mut().map(|members| members.remove("signature"));
    document.sort_all_objects();
    format!("xr signed document\n{document}")
}
