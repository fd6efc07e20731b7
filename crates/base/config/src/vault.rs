//! Named secrets, in one AES-256-GCM file. Its key is in the OS keychain or, where there is none, in a file beside it.

use std::collections::BTreeMap;

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit};
use serde::{Deserialize, Serialize};
use xr_protocol::{Context, Problem, Result, random};

use crate::{Home, keychain};

const FILE: &str = "vault.enc";
const KEY_FILE: &str = "vault.key";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The key's account in the keychain. Without one, the key is in the key file.
    keychain: Option<String>,
    #[serde(with = "hex")]
    nonce: [u8; 12],
    #[serde(with = "hex")]
    ciphertext: Vec<u8>,
}

struct Key {
    bytes: [u8; 32],
    keychain: Option<String>,
}

#[derive(Default)]
pub struct Vault {
    pub secrets: BTreeMap<String, String>,
    key: Option<Key>,
}

impl Vault {
    /// Where the key is, in words.
    pub fn protection(&self) -> &'static str {
        match self.key.as_ref().and_then(|key| key.keychain.as_ref()) {
            Some(_) => "its key is in the OS keychain",
            None => "no OS keychain answered, so its key is in vault.key, readable only by you",
        }
    }
}

impl Home {
    pub fn vault(&self) -> Result<Vault> {
        let Some(text) = self.read(FILE)? else { return Ok(Vault::default()) };
        let unreadable = |why: &str, hint: &str| {
            Problem::failure(format_args!("cannot open {}: {why}", self.path.join(FILE).display())).hint(hint)
        };
        let damaged =
            || unreadable("it or its key is damaged", "Restore it, or move it away and set the secrets again.");
        let stored: Stored = serde_json::from_str(&text).map_err(|_| damaged())?;
        if stored.version > FORMAT {
            return Err(unreadable("a newer xr wrote it", "Upgrade xr."));
        }
        let key = match &stored.keychain {
            Some(account) => keychain::load(self, account).ok_or_else(|| {
                let hint = "Unlock the keychain. Where there is none, as under cron, put the key in the environment.";
                unreadable("the OS keychain did not give its key", hint)
            })?,
            None => self.read(KEY_FILE)?.ok_or_else(damaged)?,
        };
        let bytes: [u8; 32] = hex::FromHex::from_hex(key.trim()).map_err(|_| damaged())?;
        let plain = Aes256Gcm::new(&bytes.into()).decrypt(&stored.nonce.into(), &stored.ciphertext[..]);
        let secrets = plain.ok().and_then(|plain| serde_json::from_slice(&plain).ok()).ok_or_else(damaged)?;
        Ok(Vault { secrets, key: Some(Key { bytes, keychain: stored.keychain }) })
    }

    /// Sets a secret or, with `None`, removes it.
    pub fn store_secret(&self, name: &str, value: Option<&str>) -> Result<Vault> {
        let _lock = self.lock()?;
        let Vault { mut secrets, key } = self.vault()?;
        match value {
            Some(value) => drop(secrets.insert(name.to_owned(), value.to_owned())),
            None => drop(secrets.remove(name).ok_or_else(|| Self::no_secret(name))?),
        }
        let key = key.map_or_else(|| self.new_key(), Ok)?;
        let (nonce, plain) = (random::<12>()?, serde_json::to_vec(&secrets).cannot("encode the vault")?);
        let ciphertext = Aes256Gcm::new(&key.bytes.into()).encrypt(&nonce.into(), &plain[..]);
        let ciphertext = ciphertext.map_err(|_| Problem::failure("cannot encrypt the vault"))?;
        let stored = Stored { version: FORMAT, keychain: key.keychain.clone(), nonce, ciphertext };
        self.replace(FILE, &serde_json::to_string(&stored).cannot("encode the vault")?)?;
        Ok(Vault { secrets, key: Some(key) })
    }

    pub fn no_secret(name: &str) -> Problem {
        Problem::usage(format_args!("the vault has no secret \"{name}\"")).hint("`xr vault list` shows the names.")
    }

    fn new_key(&self) -> Result<Key> {
        // A key file that is already there may open a vault that the user has moved away for now.
        if let Some(bytes) = self.read(KEY_FILE)?.and_then(|key| hex::FromHex::from_hex(key.trim()).ok()) {
            return Ok(Key { bytes, keychain: None });
        }
        let (bytes, account) = (random::<32>()?, hex::encode(random::<8>()?));
        if keychain::store(self, &account, &hex::encode(bytes)) {
            return Ok(Key { bytes, keychain: Some(account) });
        }
        self.replace(KEY_FILE, &hex::encode(bytes))?;
        Ok(Key { bytes, keychain: None })
    }
}
