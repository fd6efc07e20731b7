//! Workspace history and undo: whatever a run changes in its folders, it can put back.
//!
//! A [`Tracker`] brackets each effect of a run and records what changed in a [`History`], which answers queries and
//! makes a [`Plan`] to undo or redo. Every call blocks, except where it says otherwise.
//!
//! Invariants:
//!
//! - Before an effect starts, every entry under the run's roots is in the store, is build output, or has been reported
//!   as [`Unprotected`].
//! - All runs share one index of the last state seen of each path. A change is a difference from it, and commits with
//!   the index row, so each change is recorded once and has one author.
//! - Recording only reads the project. It opens nothing but files and folders, runs no program, and follows no link
//!   except to find git's index. The one trace that it leaves is the link count of a file with a name outside the roots.
//! - Only the holder of a folder's turn records or restores there, and it first finishes what a dead process left.
//! - Undo replaces only what the run left behind, and spares a file that it sees and has no copy of. It is journalled
//!   before its first write, and can be repeated from any point.

mod batch;
mod build_output;
mod disk;
mod error;
mod git;
mod history;
mod prune;
mod recorder;
mod recovery;
mod scan;
mod state;
mod store;
mod survey;
mod tracker;
mod turn;
mod undo;
mod watch;

pub use error::{Error, Result};
pub use history::{History, Limits, Undo};
pub use state::{Change, ChangeKind, ContentHash, Kind, State};
pub use tracker::{Tracker, Turn, Unprotected};
pub use undo::{Applied, Conflict, Plan, Reason};
