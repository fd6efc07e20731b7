//! The TypeScript xr kept its database under the same name. It is moved out of the way, whole.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use xr_protocol::{Context, Result};

use crate::database::Outcome;

/// "xrdb", in the header of our own files.
const APPLICATION_ID: i32 = 0x7872_6462;
/// Where the main file waits for its journal. Opened apart from that, it would lose its latest changes.
const IN_TRANSIT: &str = "xr.db.moving";

pub fn is_foreign(connection: &Connection) -> Outcome<bool> {
    let id: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    Ok(id != APPLICATION_ID && connection.query_row("SELECT count(*) > 0 FROM sqlite_schema", [], |row| row.get(0))?)
}

pub fn move_aside(home: &Path) -> Result<Option<PathBuf>> {
    rename(home, "xr.db", IN_TRANSIT)?;
    finish_move(home)
}

/// Completes a move that has begun, also one that a crash cut short. Returns the new path.
pub fn finish_move(home: &Path) -> Result<Option<PathBuf>> {
    if !home.join(IN_TRANSIT).exists() {
        return Ok(None);
    }
    let mut name = "xr-typescript.db".to_owned();
    for number in 2.. {
        if !home.join(&name).exists() {
            break;
        }
        name = format!("xr-typescript-{number}.db");
    }
    for suffix in ["-wal", "-shm", "-journal"] {
        let journal = format!("xr.db{suffix}");
        if home.join(&journal).exists() {
            rename(home, &journal, &format!("{name}{suffix}"))?;
        }
    }
    rename(home, IN_TRANSIT, &name)?;
    Ok(Some(home.join(name)))
}

fn rename(home: &Path, from: &str, to: &str) -> Result<()> {
    let from = home.join(from);
    fs::rename(&from, home.join(to)).cannot(format_args!("move {}", from.display()))
}
