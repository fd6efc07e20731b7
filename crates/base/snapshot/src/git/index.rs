//! Reads git's index, versions 2 to 4, as gitformat-index(5) describes it.

use sha2::{Digest, Sha256};

const HAS_EXTENDED_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

/// A digest of what the index stages, without its stat data and its caches. `None` if it is not an index.
pub(super) fn fingerprint(index: &[u8]) -> Option<[u8; 32]> {
    // The file does not say whether object ids are SHA-1 or SHA-256, but only one reading adds up.
    [20, 32].into_iter().find_map(|id_length| fingerprint_with(index, id_length))
}

fn fingerprint_with(index: &[u8], id_length: usize) -> Option<[u8; 32]> {
    let rest = &mut index.get(..index.len().checked_sub(id_length)?)?.strip_prefix(b"DIRC")?;
    let (version, entries) = (number(rest)?, number(rest)?);
    if !(2..=4).contains(&version) {
        return None;
    }
    let (mut digest, mut name) = (Sha256::new(), Vec::new());
    for _ in 0..entries {
        let start = rest.len();
        let mode = take(rest, 40)?.get(24..28)?;
        let id = take(rest, id_length)?;
        let flags = u16::from_be_bytes(take(rest, 2)?.try_into().ok()?);
        let extended_flags = take(rest, if flags & HAS_EXTENDED_FLAGS == 0 { 0 } else { 2 })?;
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
        for field in [mode, id, &flags.to_be_bytes(), extended_flags, &name] {
            digest.update(field);
        }
    }
    while !rest.is_empty() {
        let (signature, length) = (take(rest, 4)?, number(rest)?);
        let extension = take(rest, length)?;
        // An extension whose name starts with a capital is optional. The others change what the entries mean.
        if !signature[0].is_ascii_uppercase() {
            digest.update(extension);
        }
    }
    Some(digest.finalize().into())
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
