//! Every test drives the public interface, on real files changed by a real shell.
#![cfg(test)]

mod attribution;
mod coverage;
#[cfg(target_os = "linux")]
mod crashes;
mod git;
mod outside_links;
mod random;
mod store;
mod undo;
mod world;
