//! The log's Ed25519 key, and checkpoints in the C2SP `tlog-checkpoint` and `signed-note` formats.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};
use xr_protocol::{Context, Problem, Result, random};

use super::merkle::Hash;

/// The signed-note code for Ed25519.
const ALGORITHM: u8 = 1;

pub(crate) struct Signer(SigningKey);

impl Signer {
    pub fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&random()?)))
    }

    pub fn load(path: &Path) -> Result<Option<Self>> {
        let text = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.cannot(format_args!("read {}", path.display()))?,
        };
        let seed = hex::FromHex::from_hex(text.trim_ascii()).cannot(format_args!("read {}", path.display()));
        let seed = seed.map_err(|problem| problem.hint("Restore it, or remove it to carry on under a new key."))?;
        Ok(Some(Self(SigningKey::from_bytes(&seed))))
    }

    pub fn save(&self, path: &Path) -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file.as_file_mut(), "{}", hex::encode(self.0.as_bytes()))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        fs::File::open(folder)?.sync_all()
    }

    pub fn verifier(&self) -> Verifier {
        Verifier(self.0.verifying_key().to_bytes())
    }

    pub fn sign(&self, text: &str) -> [u8; 64] {
        self.0.sign(text.as_bytes()).to_bytes()
    }
}

/// A public key. Its text is a signed-note verifier key: `NAME+ID+KEY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verifier(pub(crate) [u8; 32]);

impl Verifier {
    /// Also the origin of the log's checkpoints.
    fn name(&self) -> String {
        format!("xr/{}", hex::encode(&self.0[..8]))
    }

    fn typed_key(&self) -> Vec<u8> {
        [&[ALGORITHM], &self.0[..]].concat()
    }

    fn id(&self) -> [u8; 4] {
        let hash = Sha256::new().chain_update(self.name()).chain_update("\n").chain_update(self.typed_key()).finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }

    pub(crate) fn verifies(&self, text: &str, signature: &[u8; 64]) -> bool {
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(text.as_bytes(), &Signature::from_bytes(signature)).is_ok())
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}+{}", self.name(), hex::encode(self.id()), BASE64.encode(self.typed_key()))
    }
}

impl FromStr for Verifier {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |text: &str| {
            let key = decode::<33>(text.splitn(3, '+').nth(2)?)?;
            Some(Self(key[1..].try_into().ok()?)).filter(|verifier| verifier.to_string() == text)
        };
        parse(text.trim())
            .ok_or_else(|| Problem::usage("that is not an xr public key").hint("`xr log key` prints one."))
    }
}

pub(crate) fn decode<const N: usize>(base64: &str) -> Option<[u8; N]> {
    BASE64.decode(base64).ok()?.try_into().ok()
}

/// A signed statement of the log's size and Merkle root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    origin: String,
    pub size: u64,
    pub(crate) root: Hash,
    key_id: [u8; 4],
    signature: [u8; 64],
}

impl Checkpoint {
    pub(crate) fn new(signer: &Verifier, size: u64, root: Hash, signature: [u8; 64]) -> Self {
        Self { origin: signer.name(), size, root, key_id: signer.id(), signature }
    }

    pub(crate) fn body(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, BASE64.encode(self.root))
    }

    pub fn is_signed_by(&self, key: &Verifier) -> bool {
        self.origin == key.name() && self.key_id == key.id() && key.verifies(&self.body(), &self.signature)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature = BASE64.encode([&self.key_id[..], &self.signature].concat());
        write!(f, "{}\n\u{2014} {} {signature}\n", self.body(), self.origin)
    }
}

impl FromStr for Checkpoint {
    type Err = Problem;

    /// Blank lines and line ends are not significant, since checkpoints travel by mail and clipboard.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            let (origin, size, root) = (lines.next()?, lines.next()?.parse().ok()?, decode(lines.next()?)?);
            let signed = decode::<68>(lines.find_map(|line| line.strip_prefix(&format!("\u{2014} {origin} ")))?)?;
            let (key_id, signature) = (signed[..4].try_into().ok()?, signed[4..].try_into().ok()?);
            Some(Self { origin: origin.to_owned(), size, root, key_id, signature })
        };
        parse().ok_or_else(|| Problem::usage("that is not a checkpoint").hint("`xr log checkpoint` prints one."))
    }
}
