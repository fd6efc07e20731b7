//! Runs real commands on the real kernel, against canaries in throwaway folders and listeners on loopback.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod fixture;
mod processes;
