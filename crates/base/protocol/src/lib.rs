//! The words that every part of xr shares.

mod message;
mod money;

pub use message::*;
pub use money::*;
