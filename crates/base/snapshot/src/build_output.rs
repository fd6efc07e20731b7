//! Recognises build output, the one thing that the history leaves out.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::OFlags;

use crate::disk::{self, Folder, Place, reachable};
use crate::error::failed;
use crate::store::{Store, changes, known};
use crate::{Kind, Result};

const CACHE_TAG: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

/// A project can be made a virtual environment itself. It then holds more than these, and stays protected.
const VIRTUAL_ENVIRONMENT: [&str; 10] =
    ["pyvenv.cfg", "bin", "include", "lib", "lib64", "share", "etc", "man", ".gitignore", ".lock"];

/// Whether the folder at `place`, which is open as `inside`, bears evidence of being build output.
pub(crate) fn is_evident(place: &Place, inside: &Folder) -> io::Result<bool> {
    if head_of(&inside.at("CACHEDIR.TAG"))?.starts_with(CACHE_TAG) {
        return Ok(true);
    }
    if place.name == "node_modules" {
        return Ok(place.folder.at("package.json").state()?.is_some_and(|state| state.kind == Kind::File));
    }
    if place.name == "__pycache__" {
        // Python writes `name.pyc.NUMBER`, and then renames it.
        return Ok(inside.names()?.iter().all(|name| name.to_string_lossy().split('.').any(|part| part == "pyc")));
    }
    let settings = head_of(&inside.at("pyvenv.cfg"))?;
    Ok(settings.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"home ="))
        && inside.names()?.iter().all(|name| VIRTUAL_ENVIRONMENT.iter().any(|usual| name == usual)))
}

/// Whether a folder that is new at `path` is protected content under a new name, or back from elsewhere.
pub(crate) fn was_protected(store: &Store, path: &Path) -> Result<bool> {
    const SAMPLE: usize = 256;
    if changes::former_folder(store, path)?.is_some() {
        return Ok(true);
    }
    let mut files = Vec::new();
    let sampled = disk::search(path, |_, _, state| {
        files.extend((state.kind == Kind::File && !state.linked).then_some(*state));
        Ok(files.len() == SAMPLE)
    });
    reachable(sampled).map_err(failed("list", path))?;
    for file in files {
        if known::names_of(store, file.inode)?.iter().any(|(_, known)| known.same_content(&file)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn head_of(place: &Place) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    if place.state()?.is_some_and(|state| state.kind == Kind::File)
        && let Some((file, _)) = reachable(place.open_file(OFlags::RDONLY))?
    {
        file.take(4096).read_to_end(&mut head)?;
    }
    Ok(head)
}
