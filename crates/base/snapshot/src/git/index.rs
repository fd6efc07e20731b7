//! Reads git's index, versions 2 to 4, as gitformat-index(5) describes it.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

const HAS_EXTENDED_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
const SUBMODULE: [u8; 4] = 0o160_000_u32.to_be_bytes();
/// The file does not say whether object ids are SHA-1 or SHA-256, but only one reading adds up.
const ID_LENGTHS: [usize; 2] = [20, 32];

/// A digest of what the index stages, without its stat data and its caches. `None` if it is not an index.
pub(super) fn fingerprint(index: &[u8]) -> Option<[u8; 32]> {
    ID_LENGTHS.into_iter().find_map(|id_length| {
        let mut digest = Sha256::new();
        parse(index, id_length, |part| match part {
            Part::Entry { mode, id, flags, name } => [mode, id, flags, name].iter().for_each(|f| digest.update(f)),
            // An extension whose name starts with a capital is optional. The others change what the entries mean.
            Part::Extension { signature, data } if !signature[0].is_ascii_uppercase() => digest.update(data),
            Part::Extension { .. } => {}
        })?;
        Some(digest.finalize().into())
    })
}

#[derive(Default)]
pub(super) struct Listing {
    /// Every folder above an entry, and every submodule.
    pub folders: HashSet<Vec<u8>>,
    /// The file that holds the rest of a split index.
    pub shared_index: Option<String>,
}

/// `None` if it is not an index.
pub(super) fn listing(index: &[u8]) -> Option<Listing> {
    ID_LENGTHS.into_iter().find_map(|id_length| {
        let mut listing = Listing::default();
        parse(index, id_length, |part| match part {
            Part::Entry { mode, name, .. } => {
                let slashes = (0..name.len()).rev().filter(|at| name[*at] == b'/');
                for end in (mode == SUBMODULE).then_some(name.len()).into_iter().chain(slashes) {
                    if !listing.folders.insert(name[..end].to_vec()) {
                        break;
                    }
                }
            }
            Part::Extension { signature: b"link", data } => {
                let id = data.get(..id_length).filter(|id| id.iter().any(|byte| *byte != 0));
                listing.shared_index = id.map(|id| format!("sharedindex.{}", hex::encode(id)));
            }
            Part::Extension { .. } => {}
        })?;
        Some(listing)
    })
}

enum Part<'a> {
    Entry { mode: &'a [u8], id: &'a [u8], flags: &'a [u8], name: &'a [u8] },
    Extension { signature: &'a [u8], data: &'a [u8] },
}

fn parse(index: &[u8], id_length: usize, mut found: impl FnMut(Part)) -> Option<()> {
    let rest = &mut index.get(..index.len().checked_sub(id_length)?)?.strip_prefix(b"DIRC")?;
    let (version, entries) = (number(rest)?, number(rest)?);
    if !(2..=4).contains(&version) {
        return None;
    }
    let mut name = Vec::new();
    for _ in 0..entries {
        let start = rest.len();
        let mode = take(rest, 40)?.get(24..28)?;
        let id = take(rest, id_length)?;
        let flags = u16::from_be_bytes(*rest.first_chunk()?);
        let all_flags = take(rest, if flags & HAS_EXTENDED_FLAGS == 0 { 2 } else { 4 })?;
        // Version 4 says how much of the previous name to drop, and has no padding.
        let shared = if version == 4 { name.len().checked_sub(varint(rest)?)? } else { 0 };
        name.truncate(shared);
        let length = rest.iter().position(|byte| *byte == 0)?;
        name.extend(take(rest, length)?);
        let terminator = if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 };
        take(rest, terminator)?;
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into()) {
            return None;
        }
        found(Part::Entry { mode, id, flags: all_flags, name: &name });
    }
    while !rest.is_empty() {
        let (signature, length) = (take(rest, 4)?, number(rest)?);
        found(Part::Extension { signature, data: take(rest, length)? });
    }
    Some(())
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    rest.split_off(..count)
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    u32::from_be_bytes(take(rest, 4)?.try_into().ok()?).try_into().ok()
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
