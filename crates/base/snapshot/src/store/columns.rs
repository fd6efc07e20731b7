//! How paths, hashes and states are laid out in columns.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};

use crate::state::Inode;
use crate::{ContentHash, Kind, State};

const NO_HASH: [u8; 32] = [0; 32];

pub(super) fn bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    path.as_ref().as_bytes()
}

pub(super) fn path(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsStr::from_bytes(row.get_ref(column)?.as_blob()?).into())
}

pub(super) fn list(paths: &[PathBuf]) -> Vec<u8> {
    paths.iter().map(bytes).collect::<Vec<_>>().join(&0)
}

pub(super) fn paths(row: &Row, column: usize) -> rusqlite::Result<Vec<PathBuf>> {
    Ok(row.get_ref(column)?.as_blob()?.split(|byte| *byte == 0).map(|path| OsStr::from_bytes(path).into()).collect())
}

/// The bounds between which everything under `folder` sorts: `0` is the byte after `/`.
pub(super) fn under(folder: &Path) -> (Vec<u8>, Vec<u8>) {
    ([bytes(folder), b"/"].concat(), [bytes(folder), b"0"].concat())
}

impl ToSql for ContentHash {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

/// Queries read the hash as `substr(state, 1, 32)` and the kind as `substr(state, 33, 1)`.
impl ToSql for State {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let fields: [&[u8]; 10] = [
            &self.hash.map_or(NO_HASH, |hash| hash.0),
            &[self.kind as u8, self.linked.into()],
            &self.mode.to_le_bytes(),
            &self.user.to_le_bytes(),
            &self.group.to_le_bytes(),
            &self.bytes.to_le_bytes(),
            &self.inode.device.to_le_bytes(),
            &self.inode.number.to_le_bytes(),
            &self.mtime.to_le_bytes(),
            &self.ctime.to_le_bytes(),
        ];
        Ok(fields.concat().into())
    }
}

impl FromSql for State {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        use Kind::*;
        let rest = &mut value.as_blob()?;
        let hash = take(rest)?;
        let [kind, linked] = take(rest)?;
        let kinds = [File, Symlink, Folder, ClosedFolder, Hidden, BuildOutput, Pipe, Special];
        Ok(Self {
            hash: (hash != NO_HASH).then_some(ContentHash(hash)),
            kind: kinds.into_iter().find(|known| *known as u8 == kind).ok_or(FromSqlError::InvalidType)?,
            linked: linked != 0,
            mode: u32::from_le_bytes(take(rest)?),
            user: u32::from_le_bytes(take(rest)?),
            group: u32::from_le_bytes(take(rest)?),
            bytes: u64::from_le_bytes(take(rest)?),
            inode: Inode { device: u64::from_le_bytes(take(rest)?), number: u64::from_le_bytes(take(rest)?) },
            mtime: i64::from_le_bytes(take(rest)?),
            ctime: i64::from_le_bytes(take(rest)?),
        })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> FromSqlResult<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk().ok_or(FromSqlError::InvalidType)?;
    *bytes = rest;
    Ok(*field)
}
