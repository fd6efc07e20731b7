//! One SQLite file that every xr process shares: the signed log, the ledger, runs and grants.
//!
//! Invariants:
//! - A change and the log entry that describes it commit together, or not at all.
//! - A hold, and the intent to change anything, reach the disk before the call that wrote them returns.
//! - A database that this version did not write is never altered.
//! - Nothing on a run's path costs more as the history grows.

mod database;
mod foreign;
mod grants;
mod ledger;
mod log;
mod runs;
mod spend;

pub use database::{Durability, Store};
pub use grants::GrantScope;
pub use ledger::{Hold, Reservation, Settled, Settlement};
pub use log::{Checkpoint, LogQuery, Proven, Record, Sealed, Verdict, Verifier};
pub use runs::{LiveRun, NewRun, Run, RunQuery};
pub use spend::{Grouping, Spend, Standing};
