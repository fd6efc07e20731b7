//! Starts every command that xr runs, confined by the kernel, and carries its connections.
//!
//! A [`Sandbox`] is built once for a run, and commands are forked inside it:
//!
//! ```text
//! xr                  the proxy, the planting guard, relays between networks
//! └ warden            owns the namespaces and answers supervised system calls
//!   └ launcher        confined; one for each set of grants, so that widening ends no job
//!     └ shepherd      one for each command; adopts its orphans and ends its tree
//!       └ bash -c
//! ```
//!
//! Invariants:
//! - A tier is enforced in full, or [`Sandbox::start`] fails.
//! - One [`Access`] list feeds the mounts, Landlock, Seatbelt, Docker and xr's own file tools.
//! - The proxy decides nothing. It connects only where the answer to a [`ConnectRequest`] says.
//! - A helper kills only its own unreaped children, whose ids cannot have been reused.
//! - Whatever a command could have written is hostile: unconfined code follows no link in it and runs nothing from it.

#![allow(unsafe_code)]

#[cfg(all(feature = "unprotected", not(debug_assertions)))]
compile_error!("the feature `unprotected` turns guards off, and is only for tests");

mod access;
mod blocked;
mod docker;
mod environment;
mod error;
mod git_config;
mod guard;
mod home;
#[cfg(target_os = "linux")]
mod linux;
mod listeners;
mod network;
mod process;
mod proxy;
mod sandbox;
mod seatbelt;
mod spec;
mod tier;
mod warden;
mod watcher;
mod wire;

pub use access::{Access, Reach, Rule};
pub use blocked::Blocked;
pub use error::{Error, Result};
pub use guard::{Findings, Plant, PlantKind, Quarantine, is_instructions};
pub use process::{Exit, Killer, Output, Process, Stdin};
pub use proxy::{ConnectRequest, Egress, Proxy};
pub use sandbox::Sandbox;
pub use spec::{Grant, Spec};
pub use tier::{Probe, Tier, apparmor_profile, probe};
pub use warden::run_if_warden;
pub use watcher::{Changes, Watcher};
