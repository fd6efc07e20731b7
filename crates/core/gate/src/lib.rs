//! The one path that every effect takes: resolve, classify, ask, record the intent, perform, record the outcome.
//!
//! A tool holds only a [`Scope`]. Invariants:
//! - What was approved is what happens: a permit is private, cannot be cloned, and owns the resolved effect.
//! - If the log cannot be written, or a check fails, nothing happens.
//! - No model request is sent before its worst case is held. The gate sets its limit, adds its key and reads its usage.
//! - Known secrets are masked in everything that leaves: to a model, the log or a person.
//! - Grants, and the mark of untrusted text, change only by a person's answer or a flag.

mod changes;
mod commands;
mod confinement;
mod fault;
mod files;
mod grants;
mod model;
mod network;
mod permit;
mod person;
mod scope;
mod secrets;

pub use changes::{file_changes, open_history, unified_diff};
pub use commands::{CommandOutput, Ending, Explanation, Wait, explain};
pub use confinement::{Place, recover, scratch_folder};
pub use fault::{Fault, Stop};
pub use files::{OpenFile, Original, Tree};
pub use grants::normalise_grant;
pub use model::{Key, Model, Remote};
pub use network::{Page, Service};
pub use person::Person;
pub use scope::{Closing, Scope, Terms};

/// Always false in a build for users. A test build can turn the guards off, to show that the attacks do succeed then.
fn unprotected() -> bool {
    cfg!(feature = "unprotected") && std::env::var_os("XR_UNPROTECTED").is_some()
}
