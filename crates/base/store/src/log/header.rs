//! The part of an entry that is hashed, and can never be erased.

use sha2::{Digest, Sha256};

use super::merkle::{Hash, leaf_hash};

#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub seq: u64,
    /// Unix milliseconds.
    pub at: i64,
    pub previous: &'a Hash,
    pub digest: &'a Hash,
    pub kind: &'a str,
    /// Empty for an entry that belongs to no run.
    pub run: &'a str,
}

impl Header<'_> {
    /// The entry's leaf in the tree. `buffer` is reused, since verifying hashes millions of these.
    pub(crate) fn hash(&self, buffer: &mut Vec<u8>) -> Hash {
        buffer.clear();
        buffer.extend(self.seq.to_be_bytes());
        buffer.extend(self.at.to_be_bytes());
        buffer.extend(self.previous);
        buffer.extend(self.digest);
        buffer.extend((self.kind.len() as u32).to_be_bytes());
        buffer.extend(self.kind.as_bytes());
        buffer.extend(self.run.as_bytes());
        leaf_hash(buffer)
    }
}

/// The salt has a fixed length, so that no byte can move between it and the content.
pub type Salt = [u8; 16];

pub fn content_digest(salt: &Salt, content: &[u8]) -> Hash {
    Sha256::new().chain_update(salt).chain_update(content).finalize().into()
}
