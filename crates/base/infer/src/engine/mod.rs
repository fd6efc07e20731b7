//! Runs a model: a prompt goes in, and a reply that is held to the tools' schemas comes out.

mod attention;
mod chat;
mod grammar;
mod labelled;
mod model;
mod quantise;
mod reply;
mod shape;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod transformer;
mod vector;
mod vocabulary;
mod weights;

pub use model::{Model, ModelInfo};

use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

fn check_cancel(cancel: &AtomicBool) -> Result<()> {
    if cancel.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
}
