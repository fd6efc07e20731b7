//! The store on real SQLite files.

#![allow(clippy::unwrap_used)]

mod erasure;
mod fixture;
mod ledger;
mod opening;
mod oracle;
mod simulation;
mod tampering;
