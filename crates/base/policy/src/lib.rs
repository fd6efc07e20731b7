//! The decisions that xr makes without touching the world: what a command does, what a grant covers, which
//! hosts may be reached, what is secret, and what a request may cost.
//!
//! - Nothing here does I/O or reads a clock, so the same input always gets the same answer.
//! - What cannot be understood is never approved.
//! - Reading a command's text decides whether to ask. The kernel, not this crate, confines the command.

pub mod budget;
pub mod grant;
pub mod hosts;
pub mod secrets;
pub mod shell;

/// Whether `word` is in a space-separated list. Such lists are compact and cost nothing at start-up.
fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}
